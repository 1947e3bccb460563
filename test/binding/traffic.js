// Ends a process or its workers in mid-traffic, in the way that the argument names.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const { setTimeout: delay } = require('node:timers/promises');
const { isMainThread, parentPort, Worker } = require('node:worker_threads');
const { connect, listen } = require('rdma-verbs');
const { connections } = require('../helpers/device');
const { ADDRESS } = require('../helpers/drivers');

const BYTES = 100_000;

/** Reads and checks without end, beside a pending receive and a registration. */
async function startTraffic() {
  const [client, server] = await connections();
  const source = server.protectionDomain.register(Buffer.alloc(BYTES, 'traffic'), { remoteRead: true });
  const traffic = {
    rounds: 0,
    reach: async (rounds) => {
      while (traffic.rounds < rounds) await delay(5);
    },
  };
  server.queuePair.receive(source);
  for (let lane = 0; lane < 3; lane++) {
    (async () => {
      for (const sink = client.protectionDomain.allocate(BYTES); ; traffic.rounds++) {
        await client.queuePair.read(sink, source.remote());
        assert.ok(sink.buffer.equals(source.buffer));
        sink.buffer.fill(0);
      }
    })();
  }
  await traffic.reach(5);
  client.protectionDomain.allocateAsync(2 ** 23);
  return traffic;
}

async function startWorkers(count) {
  const workers = Array.from({ length: count }, () => new Worker(__filename));
  await Promise.all(workers.map((worker) => once(worker, 'message')));
  return workers;
}

const ENDINGS = {
  exit: () => startTraffic().then(() => process.exit(7)),
  async throw() {
    await startTraffic();
    (await listen({ host: ADDRESS })).on('close', () => assert.fail('thrown on purpose')).close();
  },
  async workers() {
    const [workers, traffic] = await Promise.all([startWorkers(2), startTraffic()]);
    const listener = await listen({ host: ADDRESS });
    workers[0].postMessage({ port: listener.address().port });
    // The worker goes while its connect waits for an answer.
    const { value: request } = await listener[Symbol.asyncIterator]().next();
    await workers[0].terminate();
    request.reject();
    workers[1].postMessage('exit');
    await once(workers[1], 'exit');
    await traffic.reach(traffic.rounds + 10);
    process.exit(7);
  },
  async children() {
    const traffic = await startTraffic();
    for (let count = 0; count < 3; count++) {
      assert.doesNotMatch(execFileSync('ls', ['-l', '/proc/self/fd'], { encoding: 'utf8' }), /infiniband/);
      await traffic.reach(traffic.rounds + 5);
    }
    process.exit(7);
  },
  async abort() {
    const [, server] = (await connections()).map((end) => end.unref());
    server.queuePair.removeAllListeners('failure').ref();
    await server.queuePair.receive([], { signal: AbortSignal.timeout(100) }).catch(() => (process.exitCode = 7));
  },
  async unref() {
    const [client, server] = await connections();
    (await listen({ host: ADDRESS })).unref();
    client.unref().queuePair.receive();
    // Only this receive keeps the process alive, until the timer's send ends it.
    server
      .unref()
      .queuePair.ref()
      .receive()
      .then(() => (process.exitCode = 7));
    setTimeout(() => client.queuePair.send([]), 300).unref();
  },
};

if (isMainThread) {
  ENDINGS[process.argv[2]]();
} else {
  parentPort.on('message', (order) => (order === 'exit' ? process.exit() : connect({ host: ADDRESS, ...order })));
  startTraffic().then(() => parentPort.postMessage('running'));
}
