// Runs in: simulated
// The stand-in itself: what it checks, and the faults that other tests ask it for.
const { once } = require('node:events');
const { setTimeout: delay } = require('node:timers/promises');
const { Worker } = require('node:worker_threads');
const { connect, listen, RemoteMemory } = require('rdma-verbs');
const { standIn } = require('./control');
const { connections, eventually, failure, nextRequest, useDevice } = require('../helpers/device');
const { ADDRESS } = require('../helpers/drivers');

const lab = useDevice();
const opened = [];
const keep = (...closables) => (opened.push(...closables), closables);
afterEach(() => {
  standIn.restore();
  opened.splice(0).forEach((closable) => closable.close());
});

const stateOf = (promise) => Promise.race([promise.then(() => 'done'), delay(20, 'waiting')]);

test('a held queue pair moves nothing, is overtaken by another, and goes on when it is released', async () => {
  const [[held], [free]] = [await lab.pair(), await lab.pair()];
  const [source, target] = [lab.random(200), lab.target(200)];
  standIn.hold(held);
  const writing = held.write(source.slice(0, 100), target.remote());
  await free.write(source.slice(100), target.remote(100));
  expect([await stateOf(writing), target.buffer.subarray(0, 100)]).toEqual(['waiting', Buffer.alloc(100)]);
  standIn.release(held);
  await writing;
  expect(target.buffer).toEqual(source.buffer);
});

test('holding everything includes later queue pairs', async () => {
  standIn.hold();
  const [a] = await lab.pair();
  const writing = a.write(lab.random(8), lab.target(8).remote());
  expect(await stateOf(writing)).toBe('waiting');
  standIn.release();
  await writing;
});

test("random delays reorder queue pairs, and keep each one's own order", async () => {
  const lanes = await Promise.all(Array.from({ length: 8 }, () => lab.pair()));
  const [source, remote] = [lab.random(8), lab.target(8).remote()];
  const order = [];
  const began = performance.now();
  standIn.delay(10, 200);
  await Promise.all(
    lanes.flatMap(([a], lane) =>
      [0, 1, 2].map((step) => a.write(source, remote).then(() => order.push({ lane, step }))),
    ),
  );
  expect(performance.now() - began).toBeGreaterThanOrEqual(10);
  const lanesInOrder = order.map(({ lane }) => lane);
  expect(lanesInOrder).not.toEqual(lanesInOrder.toSorted());
  for (const lane of lanes.keys()) {
    expect(order.filter((each) => each.lane === lane).map(({ step }) => step)).toEqual([0, 1, 2]);
  }
});

test('the chosen request of the chosen queue pair fails, and moves nothing', async () => {
  const [[chosen], [other]] = [await lab.pair(), await lab.pair()];
  const [source, target] = [lab.domain.register(Uint8Array.of(7)), lab.target(4)];
  standIn.failRequest({ queuePair: chosen, after: 1, status: 'remoteOperationError' });
  const settled = await Promise.allSettled(
    [other, chosen, chosen, chosen].map((end, at) => end.write(source, target.remote(at))),
  );
  expect(settled.map(({ reason }) => reason?.status)).toEqual([
    undefined,
    undefined,
    'remoteOperationError',
    'flushed',
  ]);
  expect([...target.buffer]).toEqual([7, 7, 0, 0]);
});

test('a cut that is mended in time only delays, and one that is not runs out of retries', async () => {
  const [a] = await lab.pair({}, {}, { ackTimeout: 100, retryCount: 5 });
  const [source, target] = [lab.random(8), lab.target(8)];
  standIn.cut(a);
  const writing = a.write(source, target.remote());
  expect(await stateOf(writing)).toBe('waiting');
  standIn.mend(a);
  await writing;
  expect(target.buffer).toEqual(source.buffer);
  standIn.cut(standIn.peerOf(a));
  expect((await failure(a.write(source, target.remote()))).status).toBe('retryExceeded');
});

test('no disconnect crosses a cut', async () => {
  const [client, server] = keep(...(await connections()));
  const closed = once(client, 'close');
  standIn.cut(client.queuePair);
  await client.disconnect({ timeout: 30 });
  expect([(await closed)[0].code, server.closed]).toEqual(['ETIMEDOUT', false]);
});

test.each(['request', 'reply'])('a lost %s leaves the connection waiting, and the next one works', async (message) => {
  const [listener] = keep(await listen({ host: ADDRESS }));
  const to = { host: ADDRESS, port: listener.address().port };
  (async () => {
    for await (const request of listener) request.accept().then(keep, () => {});
  })();
  const sent = standIn.calls(message);
  standIn.lose(message);
  const givingUp = new AbortController();
  const failed = failure(connect({ ...to, signal: givingUp.signal }));
  // A time limit could pass before the message has left, and the next connection would then lose its own.
  await eventually(() => expect(standIn.calls(message)).toBe(sent + 1));
  await delay(50);
  givingUp.abort();
  expect((await failed).name).toBe('AbortError');
  expect(keep(await connect(to))[0].remoteAddress.port).toBe(to.port);
});

test('a call fails after the given number, as often as asked, and is counted', async () => {
  const before = standIn.calls('ibv_alloc_pd');
  standIn.failCall('ibv_alloc_pd', 'EIO', { after: 1, times: 2 });
  const attempt = async () => lab.device.createProtectionDomain();
  const settled = await Promise.allSettled([attempt(), attempt(), attempt(), attempt()]);
  expect(settled.map(({ reason }) => reason?.code)).toEqual([undefined, 'EIO', 'EIO', undefined]);
  expect(standIn.calls('ibv_alloc_pd') - before).toBe(4);
  expect(() => standIn.failCall('ibv_alloc_pd', 'EWHAT')).toThrow("received 'EWHAT'");
  expect(() => standIn.hold(1)).toThrow('queue pair 1');
});

test('a connection crosses threads', async () => {
  const [listener] = keep(await listen({ host: ADDRESS }));
  async function greet({ connect }, to) {
    const connection = await connect(to);
    await connection.queuePair.send(connection.protectionDomain.register(Buffer.from('hello')));
    await connection.disconnect();
  }
  const to = { host: ADDRESS, port: listener.address().port };
  const script = `(${greet})(require(${JSON.stringify(require.resolve('rdma-verbs'))}), ${JSON.stringify(to)})`;
  const ended = once(new Worker(script, { eval: true }), 'exit');
  const [connection] = keep(await (await nextRequest(listener)).accept({ protectionDomain: lab.domain }));
  const inbox = lab.target(5);
  await connection.queuePair.receive(inbox);
  expect([String(inbox.buffer), await ended]).toEqual(['hello', [0]]);
});

test("a closed region's key fails although another region has its place", async () => {
  const [a] = await lab.pair();
  const [source, old] = [lab.random(8), lab.target(8)];
  const { key } = old.remote();
  old.close();
  const stale = new RemoteMemory({ ...lab.target(8).remote(), key });
  expect((await failure(a.write(source, stale))).status).toBe('remoteAccessError');
});

const COUNT = process.env.RDMA_VERBS_WHOLE ? 1000 : 200;

test(`${COUNT} connections and ${20 * COUNT} regions work, and are counted until they close`, async () => {
  const before = standIn.counts();
  const options = {
    protectionDomain: lab.domain,
    completionQueue: lab.device.createCompletionQueue({ depth: 4 * COUNT }),
  };
  const small = { ...options, sendDepth: 1, receiveDepth: 1 };
  const [source, whole] = [lab.random(COUNT), Buffer.from(new SharedArrayBuffer(20 * COUNT))];
  const regions = Array.from(whole, (_, at) => lab.domain.register(whole.subarray(at, at + 1), { remoteWrite: true }));
  const [listener] = keep(await listen({ host: ADDRESS }));
  const to = { host: ADDRESS, port: listener.address().port, ...small };
  for (let at = 0; at < COUNT; at++) {
    const [client] = keep(
      ...(await Promise.all([connect(to), nextRequest(listener).then((request) => request.accept(small))])),
    );
    await client.queuePair.write(source.slice(at, at + 1), regions[at].remote());
  }
  expect(whole.subarray(0, COUNT)).toEqual(source.buffer);
  expect(standIn.queuePairs()).toHaveLength(before.queuePairs + 2 * COUNT);
  expect(standIn.counts()).toMatchObject({ requests: before.requests + COUNT, bytes: before.bytes + COUNT });
  lab.domain.close();
  expect(standIn.counts()).toMatchObject({ queuePairs: before.queuePairs, regions: before.regions });
});
