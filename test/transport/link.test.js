// Runs in: simulated
// The link under faults and delays that only the stand-in can make.
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { setImmediate: nextTurn, setTimeout: delay } = require('node:timers/promises');
const { listen } = require('rdma-verbs');
const net = require('rdma-verbs/net');
const { timeLimits } = require('../../dist/transport/link');
const { VerbsLink } = require('../../dist/transport/link/verbs-link');
const { encodeRefusal } = require('../../dist/transport/protocol/hello');
const { standIn } = require('../stand-in/control');
const { eventually, nextRequest } = require('../helpers/device');
const { ADDRESS } = require('../helpers/drivers');
const { exchangeRandom } = require('../helpers/random-stream');
const { next, outcomeOf, readAll, useSockets } = require('../helpers/sockets');
const { seedsWith } = require('../helpers/seeds');

const lab = useSockets(net);
const usualLimits = { ...timeLimits };
afterEach(() => {
  standIn.restore();
  Object.assign(timeLimits, usualLimits);
});

const HALF_OPEN = { allowHalfOpen: true };
const queuePairOf = (socket) => socket.adapter.link.queuePair;
const openQueuePairs = (count) => eventually(() => expect(standIn.counts().queuePairs).toBe(count));

test('finish waits until all has arrived', async () => {
  const [client, accepted] = await lab.pair();
  const queuePair = queuePairOf(client);
  standIn.hold(queuePair);
  client.end('held');
  await delay(50);
  expect(client.writableFinished).toBe(false);
  standIn.release(queuePair);
  expect(String((await Promise.all([readAll(accepted), once(client, 'finish')]))[0])).toBe('held');
});

test.each([
  ['runs out of retries', (queuePair) => standIn.failRequest({ queuePair }), 'ETIMEDOUT'],
  ['is never answered', (queuePair) => standIn.hold(queuePair), 'ETIMEDOUT'],
  [
    'meets a reset',
    (queuePair, peer) => (standIn.hold(queuePair), setImmediate(() => peer.resetAndDestroy())),
    'ECONNRESET',
  ],
])('an answer after the end that %s does not finish', async (_, strike, code) => {
  const [client, accepted] = await lab.pair({}, { ...HALF_OPEN, keepAliveInitialDelay: 200, keepAliveTimeout: 200 });
  await readAll(accepted, client.on('error', () => {}).end('question'));
  strike(queuePairOf(accepted), client);
  expect((await outcomeOf(accepted.end(Buffer.alloc(50_000)))).events).toEqual([code]);
});

test('a write that crosses the close of a peer that had ended is no error, once it has arrived', async () => {
  const [client, accepted] = await lab.pair(HALF_OPEN);
  await readAll(client, accepted.end('bye'));
  const queuePair = queuePairOf(client);
  standIn.hold(queuePair);
  const outcome = outcomeOf(client.end('ack'));
  await delay(20, accepted.destroy());
  standIn.release(queuePair);
  expect((await outcome).events).toEqual(['finish']);
});

test('a closed socket lets go of a peer that is silent', async () => {
  timeLimits.linger = 100;
  await openQueuePairs(0);
  const [client, accepted] = await lab.pair();
  standIn.hold(queuePairOf(client));
  client.write('never');
  client.destroy();
  expect((await outcomeOf(accepted)).events).toEqual(['ECONNRESET']);
  await openQueuePairs(0);
});

test('a closed socket lets go of a peer that ignores that and keeps talking', async () => {
  timeLimits.linger = 300;
  const [client, accepted] = await lab.pair();
  const { link } = accepted.on('error', () => {}).adapter;
  link.followClose = () => {};
  client.destroy();
  for (const deadline = Date.now() + 20_000; !link.isDown && Date.now() < deadline; await nextTurn()) link.greet();
  expect(link.isDown).toBe(true);
});

test('an echo takes two requests, and few of them complete', async () => {
  // The sockets of the test before may still be closing.
  await openQueuePairs(0);
  const [client, accepted] = await lab.pair();
  accepted.pipe(accepted);
  const complete = jest.spyOn(client.adapter.link.outbound, 'complete');
  await once(client, 'data', void client.write('x'));
  const before = standIn.counts().requests;
  for (let count = 0; count < 240; count++) await once(client, 'data', void client.write('x'));
  expect(standIn.counts().requests - before).toBe(480);
  expect(complete.mock.calls.length).toBeLessThanOrEqual(11);
});

test('sockets share completion queues, and those that many needed are given back', async () => {
  const server = await lab.serve({}, (socket) => socket.pipe(socket));
  await once(lab.dial(server).end().resume(), 'close');
  await openQueuePairs(0);
  const before = standIn.counts().completionQueues;
  const sockets = Array.from({ length: 100 }, () => lab.dial(server));
  await Promise.all(sockets.map((socket) => once(socket, 'connect')));
  expect(standIn.counts().completionQueues - before).toBeLessThanOrEqual(4);
  const echoes = await Promise.all(sockets.map((socket, index) => readAll(socket.end(String(index)))));
  expect(echoes.map(Number)).toEqual([...sockets.keys()]);
  await eventually(() => expect(standIn.counts().completionQueues).toBe(before));
});

test('a failed completion queue fails its sockets, and the next gets a new one', async () => {
  const [client, accepted] = await lab.pair();
  const errors = Promise.all([next(client, 'error'), next(accepted, 'error')]);
  standIn.raise('completionQueueError', queuePairOf(client));
  expect((await errors).map(({ code }) => code)).toContain('ERR_RDMA_DEVICE_LOST');
  const [another, itsPeer] = await lab.pair();
  expect(String(await readAll(itsPeer, another.end('fine')))).toBe('fine');
});

test.each(seedsWith(1, 2, 3))('random chunks arrive both ways under delays, with seed %i', async (seed) => {
  const windowBytes = [400_000, undefined, 5000][seed % 3];
  const ends = (await lab.pair({ ...HALF_OPEN, windowBytes }, HALF_OPEN)).slice(0, 2);
  standIn.delay(0, 0.3, seed);
  const length = windowBytes === 5000 ? 500_000 : 12_000_000;
  const [ours, theirs] = await Promise.all(ends.map((socket) => exchangeRandom(socket, length)));
  expect(ours).toEqual({ sent: theirs.received, received: theirs.sent, bytesRead: length });
});

test.each([
  ["the reader's window", 0, 8128],
  ["the writer's ring", 1, 128 * 1024],
])('a stream goes on although %s cannot grow', async (_, after, windowBytes) => {
  const [client, accepted] = await lab.pair();
  standIn.failCall('ibv_reg_mr', 'ENOMEM', { after, times: Infinity });
  const data = randomBytes(1_000_000);
  const { sender } = client.adapter.link;
  expect((await readAll(accepted, client.end(data))).equals(data)).toBe(true);
  expect([sender.windowBytes, sender.ringBytes]).toEqual([windowBytes, 8128]);
});

test('a refusal keeps its reason although the flushed receives come first, as they can on iWARP', async () => {
  const offer = jest.spyOn(VerbsLink.prototype, 'offer', 'get');
  const listener = await listen({ host: ADDRESS });
  lab.later(() => (offer.mockRestore(), listener.close()));
  const failed = next(lab.dial(listener), 'error');
  const request = await nextRequest(listener);
  const flushed = { ok: () => false, error: () => Object.assign(new Error('flushed'), { status: 'flushed' }) };
  offer.mock.contexts[0].complete(0, flushed, 0);
  request.reject(encodeRefusal(1, 'no', 148));
  expect(await failed).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'no' });
});
