// The binding's own cost, over the provider that completes work at once.
const { join } = require('node:path');
const { variablesFor } = require('../../test/stand-in/profiles');
const { PATHS, standInEnvironment } = require('./build');
const { againstC, measure, output } = require('./programs');

const COUNTED = { standIn: true, operations: 12_800, warmUp: 24_000 };
const TIMED = { standIn: true, operations: 640_000, warmUp: 100_000, rounds: 9 };
const PROMISES = { style: 'promise', signalInterval: 16 };
const SENDS = { work: 'send', requests: 2, signalInterval: 1 };

const WORK = [
  ['Writes, batches of 32', { depth: 32 }, 300],
  ['Sends and receives, batches of 32', { depth: 32, ...SENDS }, 300],
  ['Writes, batches of 1', { depth: 1 }, 900],
  ['Writes, 32 promises in flight', { depth: 32, ...PROMISES }, 1200],
  ['Sends and receives, 32 promises of each', { depth: 32, ...PROMISES, ...SENDS }, 1500],
  ['Writes, one promise at a time', { depth: 1, ...PROMISES, operations: 6400 }, 2500],
];

async function* instructions() {
  for (const [name, settings, atMost] of WORK) {
    yield { ...(await againstC(name, { ...COUNTED, ...settings })), by: 'difference', atMost };
  }
}

async function* blocks() {
  const settings = {
    standIn: true,
    work: 'blocks',
    style: 'promise',
    depth: 1,
    operations: 16 * 4096,
    warmUp: 6_000_000,
  };
  for (const sendDepth of [256, 64]) {
    const row = await againstC(`4,096 scattered blocks, sendDepth ${sendDepth}`, { ...settings, sendDepth });
    yield { ...row, by: 'difference', atMost: 60 };
  }
}

async function* nanoseconds() {
  for (const [name, settings] of WORK) yield { ...(await againstC(name, { ...settings, ...TIMED })), by: 'difference' };
}

/** What Node adds to C at each count, against what it adds at the first. */
async function* growth(what, setting, counts, settings) {
  let first;
  for (const count of counts) {
    const { value, baseline } = await againstC('', { ...COUNTED, ...settings, [setting]: count });
    const name = `${count.toLocaleString('en')} ${what}, against ${counts[0]}`;
    if (first === undefined) first = value - baseline;
    else yield { name, value: value - baseline, baseline: first, atMost: 1.2 };
  }
}

async function* scaling() {
  yield* growth('queue pairs on one queue', 'queuePairs', [10, 100, 1000], { depth: 1 });
  yield* growth('regions', 'regions', [10, 10_000], { depth: 32 });
}

async function* signaling() {
  const costAt = async (signalInterval) =>
    (await measure('node', { ...COUNTED, ...PROMISES, depth: 32, signalInterval })).cost;
  const baseline = await costAt(1);
  for (const interval of [4, 16]) yield { name: `signalInterval ${interval}`, value: await costAt(interval), baseline };
}

async function* workers() {
  const [oneWorker, twoWorkers, oneNode, twoNodes, oneProcess, twoProcesses] = JSON.parse(
    await output([process.execPath, join(__dirname, 'workers.js')], standInEnvironment()),
  );
  yield { name: 'Two worker threads, against one', value: twoWorkers, baseline: oneWorker, atLeast: 1.6 };
  yield { name: 'Two Node processes, against one', value: twoNodes, baseline: oneNode };
  yield { name: 'Two C processes, against one', value: twoProcesses, baseline: oneProcess };
  const twoCards = {
    ...process.env,
    ...variablesFor('mlx5-roce,mlx5-roce'),
    LD_PRELOAD: `${PATHS.instant}:${PATHS.standIn}`,
  };
  const [one, two] = JSON.parse(await output([process.execPath, join(__dirname, 'shared-pool.js')], twoCards));
  yield {
    name: 'Instant: blocks of one SharedArrayBuffer, by two workers with a card each',
    value: two,
    baseline: one,
  };
}

module.exports = { blocks, instructions, nanoseconds, scaling, signaling, workers };
