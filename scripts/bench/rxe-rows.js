// Whole operations on Soft-RoCE, kernel included.
const { againstC, measure } = require('./programs');

const BATCHES = { depth: 32, operations: 960, warmUp: 12_000 };
const SINGLY = { depth: 1, operations: 1000, warmUp: 12_000 };
const PROMISES = { style: 'promise', signalInterval: 16 };

async function* batches() {
  const sizes = [
    ['64 B', { size: 64 }],
    ['4 KiB', { size: 4096, operations: 320, warmUp: 2000 }],
    ['64 KiB', { size: 65536, operations: 32, warmUp: 500 }],
    ['1 MiB', { size: 2 ** 20, operations: 32, warmUp: 500, rounds: 3 }],
  ];
  for (const [size, settings] of sizes) {
    yield { ...(await againstC(`${size} writes, batches of 32`, { ...BATCHES, ...settings })), atMost: 1.05 };
  }
  yield { ...(await againstC('64 B writes, 32 promises in flight', { ...BATCHES, ...PROMISES })), atMost: 1.15 };
  const blocks = { work: 'blocks', style: 'promise', depth: 1, sendDepth: 64, size: 4096, operations: 4096, rounds: 3 };
  yield { ...(await againstC('4,096 scattered blocks of 4 KiB', { ...blocks, warmUp: 16 })), atMost: 1.02 };
}

async function* latency() {
  const batch = await againstC('A write, in a batch of 1', SINGLY);
  yield batch;
  yield { ...(await againstC('A write, by promise', { ...SINGLY, ...PROMISES })), atMost: 1.3 };
  yield { name: 'A write, by pyverbs', value: (await measure('pyverbs', SINGLY)).cost, baseline: batch.baseline };
  const trip = { ...SINGLY, work: 'roundTrip', operations: 500, warmUp: 8000 };
  yield { ...(await againstC('A round trip of sends, in batches of 1', trip)), atMost: 1.2 };
  const promised = await againstC('A round trip of sends, by promises', { ...trip, ...PROMISES });
  yield { ...promised, atMost: 1.2 };
  const yielding = await measure('c', { ...trip, ...PROMISES, yields: 1 });
  yield { name: 'The same, against C that also yields', value: promised.value, baseline: yielding.cost };
}

/** With no warm-up at all, so the compiler's work is in it. */
async function* firstOperations() {
  const cold = { operations: 10_016, warmUp: 0, rounds: 1 };
  yield await againstC('Batches of 32', { ...BATCHES, ...cold });
  yield await againstC('32 promises in flight', { ...BATCHES, ...PROMISES, ...cold });
  yield await againstC('One promise at a time', { ...SINGLY, ...PROMISES, ...cold });
}

async function* polling() {
  const microsecondsAt = async (busyPoll) =>
    (await measure('node', { ...SINGLY, ...PROMISES, warmUp: 4000, operations: 500, busyPoll })).cost / 1000;
  const baseline = await microsecondsAt(0);
  for (const busyPoll of [0.02, 0.2, 2]) {
    yield { name: `busyPoll ${busyPoll}`, value: await microsecondsAt(busyPoll), baseline };
  }
}

module.exports = { batches, firstOperations, latency, polling };
