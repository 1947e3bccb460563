// Runs in: simulated
const { setImmediate: turn } = require('node:timers/promises');
const { standIn } = require('../stand-in/control');
const { failure, useDevice } = require('../helpers/device');

const lab = useDevice();
const backwards = (length) => Array.from({ length }, (_, index) => length - 1 - index);
afterEach(standIn.restore);

async function begin(options, blocks = 100) {
  const [a, b] = await lab.pair({ sendDepth: 8 });
  const [source, target] = [lab.random(blocks * 8), lab.target(blocks * 8)];
  const start = () =>
    a.writeBlocks(source, target.remote(), { blockBytes: 8, remoteBlocks: backwards(blocks), ...options });
  return { a, b, source, target, start };
}

test('neighbours become one request, and others one each', async () => {
  const { start } = await begin({ localBlocks: [0, 1, 2, 3, 9, 10], remoteBlocks: [5, 6, 7, 20, 21, 22] });
  const before = standIn.counts();
  await start();
  const after = standIn.counts();
  expect([after.requests - before.requests, after.bytes - before.bytes]).toEqual([3, 48]);
});

test('a list far longer than the queue arrives whole', async () => {
  const { source, target, start } = await begin({}, 100_000);
  await start();
  target.view(BigUint64Array).reverse();
  expect(target.buffer.equals(source.buffer)).toBe(true);
});

test.each([0, 3, 4, 50, 99])(
  'a failure of block %i is the error of the list, and little more is posted',
  async (after) => {
    const { a, start } = await begin();
    standIn.failRequest({ queuePair: a, after, status: 'remoteAccessError' });
    const before = standIn.counts().requests;
    expect(await failure(start())).toMatchObject({ status: 'remoteAccessError', operation: 'write' });
    expect(standIn.counts().requests - before).toBeLessThanOrEqual(after + 8);
  },
);

test('aborting removes a list that has not begun, and the queue pair works on', async () => {
  const controller = new AbortController();
  const { a, source, target, start } = await begin({ signal: controller.signal });
  const writing = start();
  controller.abort();
  expect((await failure(writing)).name).toBe('AbortError');
  expect(target.buffer).toEqual(Buffer.alloc(800));
  await a.write(source, target.remote());
});

test.each([
  ['aborting', 'ABORT_ERR', ({ controller }) => controller.abort()],
  ['closing its region', 'ERR_RDMA_COMPLETION', ({ source }) => source.close()],
  ['closing its queue pair', 'ERR_RDMA_CLOSED', ({ a }) => a.close()],
  ['a reset', 'ERR_RDMA_COMPLETION', ({ a }) => a.modify({ state: 'reset' })],
])('%s ends a list that is under way, and no byte moves afterwards', async (_, code, end) => {
  const controller = new AbortController();
  const { a, source, target, start } = await begin({ signal: controller.signal });
  standIn.hold();
  const writing = failure(start());
  await turn();
  end({ a, source, controller });
  expect((await writing).code).toBe(code);
  standIn.release();
  await turn();
  expect(target.buffer).toEqual(Buffer.alloc(800));
});

test('the whole queue is free again after a list that failed', async () => {
  const { a, b, start } = await begin();
  standIn.failRequest({ queuePair: a, after: 9 });
  await failure(start());
  for (const end of [a, b]) end.modify({ state: 'reset' });
  a.connect(b.endpoint);
  b.connect(a.endpoint);
  standIn.hold(a);
  const writing = start();
  await turn();
  const before = standIn.counts().bytes;
  standIn.release(a);
  expect(standIn.counts().bytes - before).toBe(8 * 8);
  await writing;
});
