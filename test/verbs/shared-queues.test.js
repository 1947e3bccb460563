// Runs in: simulated, rxe, siw
const { once } = require('node:events');
const { collect, failure, useDevice } = require('../helpers/device');
const { driver } = require('../helpers/drivers');

const lab = useDevice();

test('a shared receive queue serves several queue pairs, and says which one each message came on', async () => {
  const sharedReceiveQueue = lab.domain.createSharedReceiveQueue({ depth: 8 });
  const pairs = [];
  for (let count = 0; count < 3; count++) pairs.push(await lab.pair({}, { sharedReceiveQueue }));
  const [source, inbox] = [lab.random(3 * 100), lab.target(800)];
  const receiving = Array.from({ length: 8 }, (_, slot) =>
    sharedReceiveQueue.receive(inbox.slice(slot * 100, slot * 100 + 100)),
  );
  const low = once(sharedReceiveQueue, 'lowWater');
  sharedReceiveQueue.setLowWaterMark(7);

  for (const [slot, [sender, receiver]] of pairs.entries()) {
    await sender.send(source.slice(slot * 100, slot * 100 + 100));
    const { queuePair, byteLength } = await receiving[slot];
    expect([queuePair === receiver, byteLength]).toEqual([true, 100]);
  }
  await low;
  expect(inbox.buffer.subarray(0, 300)).toEqual(source.buffer);
  expect((await failure(pairs[0][1].receive(inbox))).message).toMatch('shared queue');

  expect((await failure(() => inbox.close())).code).toBe('ERR_RDMA_BUSY');
  expect(inbox.closed).toBe(false);
  sharedReceiveQueue.close();
  expect((await failure(receiving[7])).code).toBe('ERR_RDMA_CLOSED');
  expect(pairs.map(([, receiver]) => receiver.closed)).toEqual([true, true, true]);
  inbox.close();
});

test('a shared receive queue outlives one of its queue pairs, and makes extra receives wait their turn', async () => {
  const sharedReceiveQueue = lab.domain.createSharedReceiveQueue({ depth: 2 });
  const [, leaving] = await lab.pair({}, { sharedReceiveQueue });
  const [sender] = await lab.pair({}, { sharedReceiveQueue });
  const [source, inbox] = [lab.random(5), lab.target(5)];
  const receiving = [0, 1, 2, 3, 4].map((at) => sharedReceiveQueue.receive(inbox.slice(at, at + 1)));
  leaving.close();
  for (const [at, arrival] of receiving.entries()) await Promise.all([sender.send(source.slice(at, at + 1)), arrival]);
  expect(inbox.buffer).toEqual(source.buffer);
});

test('closing the device straight after a completion settles the other receives of a shared queue', async () => {
  const sharedReceiveQueue = lab.domain.createSharedReceiveQueue();
  const [sender] = await lab.pair({}, { sharedReceiveQueue });
  const [first, second] = [sharedReceiveQueue.receive(), sharedReceiveQueue.receive()];
  sender.send([]);
  await first;
  lab.device.close();
  expect((await failure(second)).code).toBe('ERR_RDMA_CLOSED');
});

test.each(['with', 'after'])(
  "a shared queue's completion that was never polled moves on when its completion queue is closed %s its queue pair",
  async (when) => {
    const sharedReceiveQueue = lab.domain.createSharedReceiveQueue();
    const [closing, staying] = [0, 1].map(() => lab.device.createCompletionQueue({ mode: 'manual' }));
    const [sender, receiver] = await lab.pair({}, { sharedReceiveQueue, completionQueue: closing });
    lab.domain.createQueuePair({ sharedReceiveQueue, completionQueue: staying });
    sharedReceiveQueue.batch.receive(8, lab.target(3));
    sharedReceiveQueue.batch.post();
    await Promise.all([sender.send(lab.random(3)), closing.ready()]);
    if (when === 'after') receiver.close();
    closing.close();
    expect(await collect(staying, 1)).toMatchObject([{ id: 8, status: 'success', byteLength: 3 }]);
  },
);

test('a shared receive queue works by batch', async () => {
  const sharedReceiveQueue = lab.domain.createSharedReceiveQueue({ depth: 4 });
  const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
  const [sender] = await lab.pair({}, { sharedReceiveQueue, completionQueue });
  const [source, inbox] = [lab.random(20), lab.target(20)];
  const { batch } = sharedReceiveQueue;
  for (const id of [0, 1]) batch.receive(id + 70, inbox, id * 10, 10);
  batch.post();
  expect(batch.available).toBe(2);
  await Promise.all([sender.send(source.slice(0, 10)), sender.send(source.slice(10))]);
  expect(await collect(completionQueue, 2)).toMatchObject([{ id: 70, byteLength: 10 }, { id: 71 }]);
  expect([inbox.buffer, batch.available]).toEqual([source.buffer, 4]);
  expect((await failure(sharedReceiveQueue.receive(inbox))).message).toMatch('manual mode');
});

test('many queue pairs share a completion queue that is exactly large enough', async () => {
  const [count, depth] = [10, 8];
  const completionQueue = lab.device.createCompletionQueue({ depth: count * 4 * depth });
  const options = { completionQueue, sendDepth: depth, receiveDepth: depth };
  const pairs = [];
  while (pairs.length < count) pairs.push(await lab.pair(options));
  expect((await failure(() => lab.domain.createQueuePair(options))).code).toBe('ERR_RDMA_QUEUE_FULL');

  const [source, target] = [lab.random(count * 2 * depth), lab.target(count * 2 * depth)];
  const directions = pairs.flatMap(([a, b]) => [
    [a, b],
    [b, a],
  ]);
  await Promise.all(
    directions.flatMap(([from, to], lane) =>
      Array.from({ length: depth }, (_, index) => lane * depth + index).flatMap((at) => [
        to.receive(target.slice(at, at + 1)),
        from.send(source.slice(at, at + 1)),
      ]),
    ),
  );
  expect(target.buffer).toEqual(source.buffer);
});

if (driver.software) {
  test('a completion queue is resized with its completions kept, or says that it cannot be', async () => {
    const completionQueue = lab.device.createCompletionQueue({ depth: 128, mode: 'manual' });
    const [a] = await lab.pair({ completionQueue }, {});
    a.batch.write(1, lab.random(8), 0, 8, lab.target(8).remote(), 0);
    a.batch.post();
    expect(() => completionQueue.resize(127)).toThrow('from 128');
    if (driver.iwarp) expect((await failure(() => completionQueue.resize(512))).code).toBe('ERR_RDMA_UNSUPPORTED');
    else completionQueue.resize(512);
    expect(completionQueue.available).toBe(driver.iwarp ? 0 : 384);
    expect(await collect(completionQueue, 1)).toMatchObject([{ id: 1, status: 'success' }]);
  });
}

test('the last completion vector wakes its queue, and one beyond it is refused', async () => {
  const { completionVectors } = lab.device.limits;
  const create = (completionVector) => lab.device.createCompletionQueue({ completionVector, busyPoll: 0 });
  const [a, b] = await lab.pair({}, { completionQueue: create(completionVectors - 1) });
  const [source, inbox] = [lab.random(100), lab.target(100)];
  const receiving = b.receive(inbox);
  await new Promise(setImmediate);
  await Promise.all([receiving, a.send(source)]);
  expect(inbox.buffer).toEqual(source.buffer);
  expect(() => create(completionVectors)).toThrow(/completionVector/);
});
