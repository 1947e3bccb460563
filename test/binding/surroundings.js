// What needs a process of its own to show: `node surroundings.js NAME...` prints each one's result as JSON.
const { mock } = require('node:test');
const { setImmediate: turn } = require('node:timers/promises');
const { openDevice } = require('rdma-verbs');
const { pairIn } = require('../helpers/device');
const { DEVICE, has } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');

const MIB = 2 ** 20;
const EVERYTHING = { remoteRead: true, remoteWrite: true, remoteAtomic: true, windowBinding: has('memoryWindowType2') };

async function createLab(options) {
  const device = openDevice(DEVICE);
  const domain = device.createProtectionDomain();
  const completionQueue = device.createCompletionQueue({ busyPoll: 10 });
  const [queuePair, peer] = await pairIn(domain, { completionQueue, ...options });
  const region = domain.allocate(4096, EVERYTHING);
  return { device, domain, completionQueue, queuePair, peer, region, remote: region.remote(2048) };
}

async function growthOf(action) {
  await collectGarbage();
  const before = process.memoryUsage.rss();
  let most = before;
  await action(() => (most = Math.max(most, process.memoryUsage.rss())));
  return Math.round((most - before) / MIB);
}

/** One of each operation that can be pending. The first takes the only place in the send queue, and stays there. */
function startEverything({ device, domain, queuePair, region, remote }, window) {
  const part = region.slice(0, 8);
  const blocks = { blockBytes: 8, localBlocks: [3, 1] };
  const manual = device.createCompletionQueue({ mode: 'manual' });
  return [
    queuePair.send(part),
    queuePair.receive(part),
    queuePair.write(part, remote),
    queuePair.read(part, remote, { signal: new AbortController().signal }),
    queuePair.writeBlocks(region, remote, blocks),
    queuePair.readBlocks(region, remote, blocks),
    ...(has('fetchAdd') ? [queuePair.fetchAdd(remote, 1n), queuePair.compareSwap(remote, 0n, 1n)] : []),
    ...(has('atomicWrite') ? [queuePair.atomicWrite(remote, 1n)] : []),
    ...(window ? [queuePair.bind(domain.createMemoryWindow(), part), queuePair.invalidate(window)] : []),
    domain.createSharedReceiveQueue().receive(part),
    domain.allocateAsync(4096),
    domain.registerAsync(new Uint8Array(8)),
    manual.ready(),
    manual.ready({ signal: new AbortController().signal }),
  ];
}

const SCENARIOS = {
  async signals() {
    const { device, queuePair, region, remote } = await createLab();
    const signals = [];
    for (let count = 0; count < 300; count++) {
      const signal = AbortSignal.timeout(600_000);
      signals.push(new WeakRef(signal));
      await queuePair.write(region.slice(0, 8), remote, { signal });
    }
    await collectGarbage();
    const held = signals.filter((signal) => signal.deref()).length;
    device.close();
    // The last can still be on this function's own frame.
    return Math.max(held - 1, 0);
  },

  /** Receives that were aborted while they waited behind one that never completes. */
  async aborted() {
    const { device, queuePair, region } = await createLab({ receiveDepth: 1 });
    for (let count = 0; count < 2; count++) void queuePair.receive(region);
    const promises = Array.from({ length: 100 }, () => {
      const controller = new AbortController();
      const receiving = queuePair.receive(region, { signal: controller.signal });
      receiving.catch(() => {});
      controller.abort();
      return new WeakRef(receiving);
    });
    await collectGarbage();
    const held = promises.filter((promise) => promise.deref()).length;
    device.close();
    return held;
  },

  /** In MiB, for 800 that are allocated and closed. */
  async memory() {
    const { device, domain } = await createLab();
    const untouched = await growthOf((look) => {
      for (let count = 0; count < 100; count++) look(domain.allocate(8 * MIB).close());
    });
    const handedOut = await growthOf(async (look) => {
      for (let count = 0; count < 100; count++) {
        const region = domain.allocate(8 * MIB);
        for (let at = 0; at < region.length; at += 4096) region.buffer[at] = 1;
        look(region.close());
        await turn();
      }
    });
    device.close();
    return { untouched, handedOut };
  },

  async fakeTimers() {
    const { device, domain, queuePair, region, remote } = await createLab();
    const completionQueue = device.createCompletionQueue({ mode: 'manual', busyPoll: 10 });
    const [{ batch }] = await pairIn(domain, { completionQueue }, {});
    mock.timers.enable();
    let done = 0;
    for (; done < 200; done++) await queuePair.write(region.slice(0, 8), remote);
    while (done < 400) {
      batch.write(0, region, 0, 8, remote);
      batch.post();
      await completionQueue.ready();
      done += completionQueue.poll().count;
    }
    const closed = new Promise((resolve) => device.once('close', resolve));
    device.close();
    await closed;
    mock.timers.reset();
    return done;
  },

  /** For each way of closing: the rejections that were not handled, and the promises that were not rejected. */
  async closing() {
    const unhandled = [];
    process.on('unhandledRejection', ({ message }) => unhandled.push(message));
    const unsettled = [];
    for (const first of ['queuePair', 'completionQueue', 'failure', 'domain', 'device']) {
      const lab = await createLab({ sendDepth: 1 });
      const window = has('memoryWindowType2') ? lab.domain.createMemoryWindow() : undefined;
      if (window) await lab.queuePair.bind(window, lab.region.slice(0, 8));
      const promises = startEverything(lab, window);
      if (first === 'failure') lab.queuePair.modify({ state: 'error' });
      else lab[first].close();
      lab.device.close();
      await new Promise((resolve) => setTimeout(resolve, 100));
      const outcomes = await Promise.allSettled(promises);
      unsettled.push(
        ...outcomes.flatMap(({ status }, index) => (status === 'rejected' || index === 0 ? [] : `${first} ${index}`)),
      );
    }
    return { unhandled, unsettled };
  },
};

(async () => {
  const results = {};
  for (const name of process.argv.slice(2)) results[name] = await SCENARIOS[name]();
  console.log(JSON.stringify(results));
})();
