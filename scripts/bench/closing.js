// Closes, aborts or fails many things on the stand-in. It prints the nanoseconds that each way took for each count given.
const { setImmediate: turn } = require('node:timers/promises');
const { connect, listen, openDevice } = require('../..');

const SMALL = { sendDepth: 1, receiveDepth: 1 };
const many = (count, make) => Array.from({ length: count }, make);
const closeEach = (things) => () => things.forEach((thing) => thing.close());

function abortable(count, start) {
  const controllers = many(count, () => new AbortController());
  for (const { signal } of controllers) start({ signal }).catch(() => {});
  return () => controllers.reverse().forEach((controller) => controller.abort());
}

/** Each sets `count` things up, and returns what ends them. */
const WAYS = {
  'Closing regions that have a receive on one queue pair'({ domain }, count) {
    const queuePair = domain.createQueuePair({ receiveDepth: count });
    const regions = many(count, () => domain.allocate(8));
    for (const region of regions) void queuePair.receive(region);
    return closeEach(regions);
  },
  'Closing regions that have a receive on a queue pair each'({ device, domain }, count) {
    const completionQueue = device.createCompletionQueue({ depth: 2 * count });
    const regions = many(count, () => domain.allocate(8));
    for (const region of regions) void domain.createQueuePair({ ...SMALL, completionQueue }).receive(region);
    return closeEach(regions);
  },
  'Failing, then closing, queue pairs whose completions nobody polls'({ device, domain, region }, count) {
    const completionQueue = device.createCompletionQueue({ depth: 2 * count, mode: 'manual' });
    const queuePairs = many(count, () => domain.createQueuePair({ ...SMALL, completionQueue }));
    for (const { batch } of queuePairs) batch.post(batch.receive(0, region));
    return () => closeEach(queuePairs.map((each) => (each.modify({ state: 'error' }), each)))();
  },
  'Closing the queue pairs of a shared receive queue'({ domain, region }, count) {
    const sharedReceiveQueue = domain.createSharedReceiveQueue({ depth: 1 });
    void sharedReceiveQueue.receive(region);
    return closeEach(many(count, () => domain.createQueuePair({ sendDepth: 1, sharedReceiveQueue })));
  },
  'Closing a domain with pending receives'({ domain }, count) {
    const queuePair = domain.createQueuePair({ receiveDepth: count / 2 });
    many(count, () => queuePair.receive(domain.allocate(8)));
    return () => domain.close();
  },
  'Aborting receives, half of them posted'({ domain, region }, count) {
    const queuePair = domain.createQueuePair({ receiveDepth: count / 2 });
    return abortable(count, (options) => queuePair.receive(region, options));
  },
  'Aborting waits for a completion queue'({ device }, count) {
    const completionQueue = device.createCompletionQueue({ mode: 'manual' });
    return abortable(count, (options) => completionQueue.ready(options));
  },
  async 'Closing connections'({ domain: protectionDomain }, count) {
    const host = process.env.RDMA_VERBS_ADDRESS;
    const listener = await listen({ host });
    const requests = listener[Symbol.asyncIterator]();
    const options = { ...SMALL, protectionDomain };
    const ends = [];
    while (ends.length < count) {
      const accepting = requests.next().then(({ value }) => value.accept(options));
      ends.push(...(await Promise.all([connect({ host, port: listener.address().port, ...options }), accepting])));
    }
    listener.close();
    return closeEach(ends);
  },
};

async function costOf(prepare, count) {
  const device = openDevice();
  const domain = device.createProtectionDomain();
  const end = await prepare({ device, domain, region: domain.allocate(8) }, count);
  await turn();
  global.gc();
  const start = process.hrtime.bigint();
  end();
  await turn();
  await turn();
  const cost = Number(process.hrtime.bigint() - start);
  device.close();
  return cost;
}

async function main(counts) {
  const results = {};
  for (const [name, prepare] of Object.entries(WAYS)) {
    // Once for the compiler, whose work would make the small count look dear.
    await costOf(prepare, counts.at(-1));
    results[name] = [];
    for (const count of counts) results[name].push(await costOf(prepare, count));
  }
  console.log(JSON.stringify(results));
}

void main(process.argv.slice(2).map(Number));
