// What it costs to have many things, or much memory, and to be rid of them.
const { spawnSync } = require('node:child_process');
const { join } = require('node:path');
const { openDevice } = require('../..');
const { variablesFor } = require('../../test/stand-in/profiles');
const { median, NODE, output } = require('./programs');

async function* closing() {
  const command = [...NODE, '--expose-gc', join(__dirname, 'closing.js'), 400, 4000];
  const results = JSON.parse(await output(command, { ...process.env, ...variablesFor('roce') }));
  for (const [name, [few, more]] of Object.entries(results)) {
    yield { name, value: more / 1000, baseline: few / 1000, atMost: 12 };
  }
}

function spawnCost() {
  const costs = Array.from({ length: 5 }, () => {
    const start = process.hrtime.bigint();
    spawnSync('/bin/true');
    return Number(process.hrtime.bigint() - start) / 1000;
  });
  return median(costs);
}

async function* spawning() {
  const device = openDevice();
  const domain = device.createProtectionDomain();
  const baseline = spawnCost();
  const allocated = domain.allocate(2 ** 30);
  yield { name: 'With 1 GiB from allocate', value: spawnCost(), baseline, atMost: 1.1 };
  allocated.close();
  const registered = domain.register(new SharedArrayBuffer(2 ** 26));
  yield { name: 'With 64 MiB given to register', value: spawnCost(), baseline };
  registered.close();
  device.close();
}

module.exports = { closing, spawning };
