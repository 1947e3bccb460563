// Runs in: simulated
// A transfer is made slow in one way at a time, and its statistics must say which.
const { subscribe, unsubscribe } = require('node:diagnostics_channel');
const { setTimeout: delay } = require('node:timers/promises');
const { ADDRESS } = require('../helpers/drivers');
const { pinnedBytes, useLimit } = require('../memory/limit');
const { standIn } = require('../stand-in/control');
const { causeOf, lanesOf, occupyThreadPool, pause, range, until, useRpc } = require('./peers');

const [KIB, MIB] = [2 ** 10, 2 ** 20];
/** Far longer than anything else that these transfers wait for. */
const HOLD_UP = 1500;
const limitTo = useLimit();
const lab = useRpc({ host: ADDRESS, railTimeout: 60_000 });

const seen = [];
const onTransfer = (stats) => seen.push(stats);
beforeAll(() => subscribe('rdma-verbs:transfer', onTransfer));
afterAll(() => unsubscribe('rdma-verbs:transfer', onTransfer));
beforeEach(() => until(() => pinnedBytes() === 0));

async function lent(clientOptions, poolBytes = MIB) {
  const { client, served } = await lab.pairWithLanes({}, clientOptions);
  const [pool, mine] = [await lab.random(poolBytes), await lab.zeros(MIB)];
  const { token } = await served.lend(pool, { read: true });
  await client.call('echo');
  const read = async () => {
    await client.read(mine, token);
    expect(mine.buffer.equals(pool.buffer.subarray(0, MIB))).toBe(true);
  };
  return { client, served, mine, token, read };
}

/** The statistics of the last transfer, with the name of their largest part as `cause`. */
async function diagnose(transfers) {
  await transfers;
  await new Promise(setImmediate);
  const stats = { ...seen.at(-1), peer: undefined };
  return { ...stats, cause: causeOf(stats) };
}

test('locked memory that has run out', async () => {
  limitTo(2 * MIB);
  const { read } = await lent({ sliceBytes: 32 * KIB }, MIB + 512 * KIB);
  standIn.delay(5);
  expect(await diagnose(read())).toMatchObject({ cause: 'memory', stagedBytes: MIB, retries: 0 });
});

test('a slow rail', async () => {
  const { client, read } = await lent({ rails: 2, sliceBytes: 4096 });
  await read();
  const slow = lanesOf(client).find(({ rail, posts }) => posts && rail.index === 1).connection.queuePair;
  standIn.hold(slow);
  const { cause, stagedBytes, rails } = await diagnose(Promise.all([read(), delay(HOLD_UP).then(standIn.restore)]));
  const [first, second] = rails.map(({ bytes, milliseconds }) => bytes / milliseconds);
  expect([cause, stagedBytes, rails.map(({ index }) => index), first > 10 * second]).toEqual([
    'moving',
    0,
    [0, 1],
    true,
  ]);
});

test('a peer whose event loop is busy when a lane is lost', async () => {
  const { served, read } = await lent();
  await read();
  const resume = pause(served);
  standIn.failRequest();
  const stats = await diagnose(Promise.all([read(), delay(HOLD_UP).then(resume)]));
  expect([stats.cause, stats.stagedBytes, stats.retries > 0]).toEqual(['peer', 0, true]);
});

test('a peer that is busy with other transfers', async () => {
  const { client, mine, token, read } = await lent({ sliceBytes: 4096 });
  await read();
  standIn.delay(20);
  const reads = range(100).map(() => client.read(mine.slice(0, 4096), token));
  expect(await diagnose(Promise.all(reads))).toMatchObject({ cause: 'queued', stagedBytes: 0, retries: 0 });
});

test('a busy thread pool', async () => {
  const { read } = await lent();
  const free = occupyThreadPool();
  expect(await diagnose(Promise.all([read(), delay(HOLD_UP).then(free)]))).toMatchObject({ cause: 'registering' });
});
