// Runs in: simulated, rxe, siw (--all)
const { setTimeout: delay } = require('node:timers/promises');
const { RemoteMemory } = require('rdma-verbs');
const { collect, failure, useDevice } = require('../helpers/device');
const { driver, has } = require('../helpers/drivers');

const lab = useDevice();

async function manualPair(options = {}) {
  const [sending, receiving] = [0, 1].map(() => lab.device.createCompletionQueue({ depth: 256, mode: 'manual' }));
  const [a, b] = await lab.pair({ ...options, completionQueue: sending }, { ...options, completionQueue: receiving });
  return { a, b, sending, receiving };
}

const summary = (completions) =>
  completions.map(({ id, status, operation, byteLength }) => `${id} ${operation} ${status} ${byteLength}`);

test('a batch writes, reads and sends, and each completion has its ID', async () => {
  const { a, b, sending, receiving } = await manualPair();
  const [source, target, back, inbox] = [lab.random(5000), lab.target(5000), lab.target(5000), lab.target(100)];
  b.batch.receive(0xffffffff, inbox, 90, 10, { extraSegments: inbox.slice(0, 90) });
  b.batch.post();
  a.batch.write(1, source, 0, 1000, target.remote(), 0);
  a.batch.write(2, source, 1000, 1, target.remote(), 1000, { signaled: false, extraSegments: [source.slice(1001)] });
  a.batch.read(3, back, 0, 5000, target.remote(), 0);
  a.batch.send(4, source, 0, 30);
  expect(a.batch.available).toBe(60);
  a.batch.post();

  expect(summary(await collect(sending, 3))).toEqual([
    '1 write success 1000',
    '3 read success 5000',
    '4 send success 30',
  ]);
  expect(summary(await collect(receiving, 1))).toEqual(['4294967295 receive success 30']);
  expect(back.buffer).toEqual(source.buffer);
  expect(Buffer.concat([inbox.buffer.subarray(90), inbox.buffer], 30)).toEqual(source.buffer.subarray(0, 30));
  expect([a.batch.available, b.batch.availableReceives]).toEqual([64, 64]);
  expect(sending.poll()).toBe(sending.poll());
  expect(() => sending.poll().id(0)).toThrow('below 0');
  await expect(a.send(source)).rejects.toMatchObject({ code: 'ERR_RDMA_INVALID_STATE' });
});

test('a full batch and a bad argument queue nothing', async () => {
  const { a, sending } = await manualPair({ sendDepth: 2 });
  const [source, remote] = [lab.random(8), lab.target(8).remote()];
  const { batch } = a;
  for (const [id, region, offset, length, remoteOffset] of [
    [-1, source, 0, 8, 0],
    [1.5, source, 0, 8, 0],
    [1n, source, 0, 8, 0],
    [1, null, 0, 8, 0],
    [1, source.slice(), 0, 8, 0],
    [1, source, NaN, 8, 0],
    [1, source, '0', 8, 0],
    [1, source, 1, 8, 0],
    [1, source, -1, 1, 0],
    [1, source, 0, undefined, 0],
    [1, source, 0, -1, 0],
    [1, source, 0, 8, 1],
    [1, source, 0, 8, NaN],
  ]) {
    expect(() => batch.write(id, region, offset, length, remote, remoteOffset)).toThrow(/^Expected /);
  }
  for (const id of [1, 2]) batch.write(id, source, 0, 8, remote, 0);
  expect(await failure(() => batch.write(3, source, 0, 8, remote, 0))).toMatchObject({ code: 'ERR_RDMA_QUEUE_FULL' });
  batch.post();
  expect(summary(await collect(sending, 2))).toEqual(['1 write success 8', '2 write success 8']);
  expect(sending.poll().count).toBe(0);
});

test('a queue filled with unsignaled requests still frees itself', async () => {
  const { a, sending } = await manualPair({ sendDepth: 4 });
  const [source, remote] = [lab.random(8), lab.target(8).remote()];
  for (let id = 0; id < 4; id++) a.batch.write(id, source, 0, 8, remote, 0, { signaled: false });
  a.batch.post();
  expect(summary(await collect(sending, 1))).toEqual(['3 write success 8']);
  expect(a.batch.available).toBe(4);
});

test('ready sleeps through unsolicited messages if asked to, and ends on abort or close', async () => {
  const { a, b, sending, receiving } = await manualPair();
  const region = lab.random(8);
  for (const id of [1, 2]) b.batch.receive(id, region);
  b.batch.post();
  let woken = false;
  const waiting = receiving.ready({ solicitedOnly: true }).then(() => (woken = true));
  a.batch.send(1, region, 0, 8);
  a.batch.post();
  await collect(sending, 1);
  await delay(200);
  expect(woken).toBe(driver.iwarp);
  a.batch.send(2, region, 0, 8, { solicited: true });
  a.batch.post();
  await waiting;
  expect(receiving.poll(1).count).toBe(1);
  expect(await collect(receiving, 1)).toMatchObject([{ id: 2 }]);

  await expect(receiving.ready({ signal: AbortSignal.timeout(10) })).rejects.toMatchObject({ name: 'AbortError' });
  const closing = receiving.ready();
  receiving.close();
  await expect(closing).rejects.toMatchObject({ code: 'ERR_RDMA_CLOSED' });
  expect(b.closed).toBe(true);
  expect(() => b.batch.receive(1, region)).toThrow('closed');
});

test('a region closed between staging and posting fails its request, and the rest are flushed', async () => {
  const { a, sending } = await manualPair();
  const [source, doomed, target] = [lab.random(8), lab.random(8), lab.target(8)];
  a.batch.write(1, doomed, 0, 8, target.remote(), 0);
  a.batch.write(2, source, 0, 8, target.remote(), 0, { signaled: false });
  doomed.close();
  lab.random(8);
  a.batch.post();
  expect(summary(await collect(sending, 2))).toEqual(['1 write localProtectionError 0', '2 write flushed 0']);
  expect(target.buffer).toEqual(Buffer.alloc(8));
});

test('completions of a closed queue pair are dropped, and its room comes back', async () => {
  const { a, sending } = await manualPair();
  a.batch.write(1, lab.random(8), 0, 8, lab.target(8).remote(), 0);
  a.batch.post();
  await sending.ready();
  expect(sending.available).toBe(128);
  a.close();
  expect([sending.poll().count, sending.available]).toEqual([0, 256]);
});

if (has('fetchAdd', 'compareSwap', 'writeWithImmediate')) {
  test('atomics and immediate data work in a batch', async () => {
    const { a, b, sending, receiving } = await manualPair();
    const [results, target] = [lab.target(16), lab.target(24)];
    target.view(BigUint64Array)[1] = 40n;
    b.batch.receive(9);
    b.batch.post();
    a.batch.fetchAdd(1, results, 0, target.remote(), 8, 2n);
    a.batch.compareSwap(2, results, 8, target.remote(), 8, 42n, 7n);
    a.batch.write(3, results, 8, 8, target.remote(), 16, { immediate: 77, fence: true, inline: false });
    a.batch.post();
    expect(summary(await collect(sending, 3))).toEqual([
      '1 fetchAdd success 8',
      '2 compareSwap success 8',
      '3 write success 8',
    ]);
    expect(await collect(receiving, 1)).toMatchObject([{ id: 9, immediate: 77, byteLength: 8 }]);
    expect([...results.view(BigUint64Array), ...target.view(BigUint64Array)]).toEqual([40n, 42n, 0n, 7n, 42n]);
  });
}

if (!driver.iwarp) {
  test('after a failure every request completes once, in order, with its operation', async () => {
    const { a, sending } = await manualPair();
    const [source, good] = [lab.random(8), lab.target(8).remote()];
    a.batch.receive(5, source);
    a.batch.read(1, source, 0, 8, new RemoteMemory({ ...good, key: good.key ^ 1 }), 0);
    a.batch.write(2, source, 0, 8, good, 0, { signaled: false });
    a.batch.send(3, source, 0, 8);
    a.batch.post();
    expect(summary(await collect(sending, 4))).toEqual([
      '1 read remoteAccessError 0',
      '2 write flushed 0',
      '3 send flushed 0',
      '5 receive flushed 0',
    ]);
    a.batch.receive(6, source);
    a.batch.post();
    await sending.ready();
    const done = sending.poll();
    expect([done.count, done.ok(0), done.queuePair(0) === a, done.error(0).status]).toEqual([
      1,
      false,
      true,
      'flushed',
    ]);
  });
}
