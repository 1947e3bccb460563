// Long runs, in a guest: `connections N`, `operations N` or `misuse N [SEED]`. The first two fail unless memory, pinned
// pages, descriptors and kernel objects are flat between the first tenth and the end.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const { setTimeout: delay } = require('node:timers/promises');
const { connect, listen, openDevice } = require('rdma-verbs');
const { pairIn } = require('../helpers/device');
const { ADDRESS, DEVICE } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');
const { misuse } = require('./misuse');
const { holdings } = require('../helpers/processes');

/** Compiled code and malloc's free lists still grow a little after the first tenth. */
const SLACK = { heapBytes: 2 ** 20, anonymousBytes: 8 * 2 ** 20 };
const CONNECTION_LANES = 4;
const OPERATION_LANES = 32;

async function measure() {
  await delay(500);
  await collectGarbage(4);
  const status = readFileSync('/proc/self/status', 'utf8');
  const bytes = (field) => 1024 * new RegExp(`${field}:\\s+(\\d+)`).exec(status)[1];
  const { heapUsed, heapTotal } = process.memoryUsage();
  // V8 sizes its own heap as it likes, so that is counted by what is used.
  return {
    heapBytes: heapUsed,
    anonymousBytes: bytes('RssAnon') - heapTotal,
    pinnedBytes: bytes('VmPin'),
    ...holdings(DEVICE),
  };
}

async function connectionCycle() {
  const listener = (await listen({ host: ADDRESS })).unref();
  const echo = ({ protectionDomain, queuePair }) => {
    const region = protectionDomain.allocate(4096);
    queuePair
      .receive(region)
      .then(() => queuePair.send(region))
      .catch(() => {});
  };
  (async () => {
    for await (const request of listener) request.accept({ prepare: echo });
  })();
  const cycle = async (number) => {
    const connection = await connect({ host: ADDRESS, port: listener.address().port });
    const region = connection.protectionDomain.allocate(8192);
    region.buffer.fill(number, 0, 4096);
    await Promise.all([
      connection.queuePair.receive(region.slice(4096)),
      connection.queuePair.send(region.slice(0, 4096)),
    ]);
    assert.deepEqual(region.slice(4096).buffer, region.slice(0, 4096).buffer);
    await Promise.all([once(connection, 'close'), number % 2 ? connection.disconnect() : connection.close()]);
  };
  return { lanes: CONNECTION_LANES, perStep: 1, step: cycle };
}

async function operationCycle() {
  const domain = openDevice(DEVICE).createProtectionDomain();
  const [a, b] = await pairIn(domain, { sendDepth: 128 });
  const lanes = Array.from({ length: OPERATION_LANES }, () =>
    domain.allocate(16, { remoteRead: true, remoteWrite: true }),
  );
  const step = async (number, lane) => {
    const region = lanes[lane];
    const [source, middle, copy, inbox] = [0, 4, 8, 12].map((at) => region.slice(at, at + 4));
    region.buffer.writeUInt32LE(number);
    await Promise.all([
      a.write(source, middle.remote()),
      a.read(copy, middle.remote()),
      b.receive(inbox),
      a.send(source),
    ]);
    assert.deepEqual([region.buffer.readUInt32LE(8), region.buffer.readUInt32LE(12)], [number, number]);
  };
  return { lanes: OPERATION_LANES, perStep: 4, step };
}

async function soak(name, total, { lanes, perStep, step }) {
  let next = 0;
  const runTo = (fraction) =>
    Promise.all(
      Array.from({ length: lanes }, async (_, lane) => {
        while (next * perStep < total * fraction) await step(next++, lane);
      }),
    );
  const early = await runTo(0.1).then(measure);
  for (let tenths = 2; tenths <= 10; tenths++) {
    await runTo(tenths / 10);
    console.error(`${DEVICE}: ${tenths}0% after ${Math.round(process.uptime())} s`);
  }
  const late = await measure();
  console.log(`${total} ${name} on ${DEVICE}`);
  console.table({ 'first tenth': early, end: late });
  for (const [key, value] of Object.entries(late)) {
    assert.ok(key in SLACK ? value <= early[key] + SLACK[key] : value === early[key], `${key} has grown`);
  }
}

async function main(name, count, seed = Date.now() % 2 ** 31) {
  if (name === 'misuse') {
    console.log(`${count} sequences on ${DEVICE}, seed ${seed}`);
    console.log(`${await misuse({ seed: Number(seed), runs: Number(count) })} operations succeeded in them`);
  } else {
    await soak(name, Number(count), await { connections: connectionCycle, operations: operationCycle }[name]());
  }
  process.exit();
}

main(...process.argv.slice(2));
