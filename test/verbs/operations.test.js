// Runs in: simulated, rxe, siw
const { RemoteMemory } = require('rdma-verbs');
const { failure, landed, useDevice } = require('../helpers/device');
const { driver, has, testLogic } = require('../helpers/drivers');

const lab = useDevice();
const MEBIBYTE = 2 ** 20;
// Around the default inline limit and every MTU.
const SIZES = [0, 1, 63, 64, 65, 1023, 1024, 1025, 4095, 4096, 4097, 8 * MEBIBYTE];
const GUARD = 8;

/** Each mover must put exactly the source's bytes into the middle of the target, and nothing around them. */
const MOVERS = {
  async send(a, b, source, target) {
    const [received] = await Promise.all([b.receive(target), a.send(source)]);
    expect(received).toMatchObject({ operation: 'receive', byteLength: source.length, immediate: undefined });
    expect(received.queuePair).toBe(b);
  },
  write: (a, b, source, target) => a.write(source, target.remote()).then(() => landed(a)),
  read: (a, b, source, target) => a.read(target, source.remote()),
  async sendWithImmediate(a, b, source, target) {
    const [received] = await Promise.all([b.receive(target), a.send(source, { immediate: 0xfffefdfc })]);
    expect(received).toMatchObject({ byteLength: source.length, immediate: 0xfffefdfc, remoteWrite: false });
  },
  async writeWithImmediate(a, b, source, target) {
    const [received] = await Promise.all([b.receive(), a.write(source, target.remote(), { immediate: 0 })]);
    expect(received).toMatchObject({ byteLength: source.length, immediate: 0, remoteWrite: true });
  },
};

test.each(Object.keys(MOVERS).filter((name) => has(name)))('%s moves exactly its bytes at every size', async (name) => {
  const [a, b] = await lab.pair();
  const source = lab.random(SIZES.at(-1) + 3, { remoteRead: true });
  const target = lab.target(SIZES.at(-1) + 2 * GUARD);
  for (const size of SIZES) {
    target.buffer.fill(0xee, 0, size + 2 * GUARD);
    await MOVERS[name](a, b, source.slice(3, 3 + size), target.slice(GUARD, GUARD + size));
    const guard = Buffer.alloc(GUARD, 0xee);
    const expected = Buffer.concat([guard, source.buffer.subarray(3, 3 + size), guard]);
    expect([size, target.buffer.subarray(0, expected.length).equals(expected)]).toEqual([size, true]);
  }
});

test("inline data works up to the device's limit, and is copied as it is posted", async () => {
  const limit = driver.maxInlineBytes;
  const [a, b] = await lab.pair({ maxInlineBytes: limit });
  const [source, target] = [lab.random(limit + 1), lab.target(limit + 1)];
  for (const size of [limit - 1, limit]) {
    const original = Buffer.from(source.buffer.subarray(0, size));
    const moving = Promise.all([b.receive(target), a.send(source.slice(0, size), { inline: true })]);
    await new Promise(setImmediate);
    source.buffer.reverse();
    await moving;
    expect(target.buffer.subarray(0, size)).toEqual(original);
  }
  await expect(a.send(source, { inline: true })).rejects.toThrow(`at most ${limit} bytes`);
  await Promise.all([b.receive(target), a.send(source)]);
  expect(target.buffer).toEqual(source.buffer);
  expect(() => lab.domain.createQueuePair({ maxInlineBytes: limit + 1 })).toThrow(`from 0 to ${limit}`);
});

test.each([5, 3000])('segments of unequal size are gathered and scattered (%i bytes)', async (size) => {
  const [a, b] = await lab.pair();
  const [first, second, target] = [lab.random(size), lab.random(40), lab.target(size + 100)];
  const parts = [second.slice(30), first.slice(1, 1), first, second.slice(0, 7)];
  const expected = Buffer.concat(parts.map((part) => part.buffer));
  await Promise.all([b.receive([target.slice(size + 50, size + 53), target.slice(0, size + 50)]), a.send(parts)]);
  expect(Buffer.concat([target.slice(size + 50, size + 53).buffer, target.buffer], expected.length)).toEqual(expected);

  await a.write(parts, target.remote());
  await landed(a);
  expect(target.buffer.subarray(0, expected.length)).toEqual(expected);
});

test('typed arrays, pooled buffers and shared memory register exactly their bytes', async () => {
  const [a] = await lab.pair();
  const floats = lab.domain.register(new Float32Array([1.5, -2, 3]));
  const shared = new Float32Array(new SharedArrayBuffer(20));
  const target = await lab.domain.registerAsync(shared.subarray(1, 4), { remoteWrite: true });
  await a.write(floats, target.remote());
  await landed(a);
  expect([...shared]).toEqual([0, 1.5, -2, 3, 0]);
  expect([...target.view(Float32Array)]).toEqual([1.5, -2, 3]);

  const pooled = lab.domain.register(Buffer.from('pooled'));
  const large = await lab.domain.allocateAsync(MEBIBYTE, { remoteWrite: true });
  await a.write(pooled, large.remote(MEBIBYTE - 6));
  await landed(a);
  expect([pooled.length, large.buffer.toString('latin1', MEBIBYTE - 7)]).toEqual([6, '\0pooled']);
});

test('remote memory works after JSON, bytes and a structured clone', async () => {
  const [a] = await lab.pair();
  const [source, target] = [lab.random(16, { remoteRead: true }), lab.target(16)];
  const remote = source.remote();
  const padded = Buffer.concat([remote.toBytes(), Buffer.alloc(36)]);
  const copies = [RemoteMemory.fromJSON(JSON.parse(JSON.stringify(remote))), RemoteMemory.fromBytes(padded)];
  for (const copy of [...copies, structuredClone(remote)]) {
    target.buffer.fill(0);
    await a.read(target, copy);
    expect(target.buffer).toEqual(source.buffer);
  }
});

testLogic('10,000 promises on a queue of depth 16 finish in order while the event loop keeps turning', async () => {
  const [a] = await lab.pair({ sendDepth: 16 });
  const count = 10_000;
  const [source, target] = [lab.random(count * 4), lab.target(count * 4)];
  const remote = target.remote();
  const order = [];
  const progressAtTurns = new Set();
  let turn = setImmediate(function look() {
    progressAtTurns.add(order.length);
    turn = setImmediate(look);
  });
  await Promise.all(
    Array.from({ length: count }, (_, index) =>
      a.write(source.slice(index * 4, index * 4 + 4), remote.slice(index * 4)).then(() => order.push(index)),
    ),
  ).finally(() => clearImmediate(turn));
  await landed(a);
  expect(order).toEqual(Array.from({ length: count }, (_, index) => index));
  expect(target.buffer.equals(source.buffer)).toBe(true);
  expect(progressAtTurns.size).toBeGreaterThan(10);
});

test('reads and writes mixed in one post settle in order, each with its own bytes in place', async () => {
  const [a] = await lab.pair();
  const [source, sink, other] = [lab.random(MEBIBYTE, { remoteRead: true }), lab.target(MEBIBYTE), lab.target(8)];
  const order = [];
  await Promise.all([
    a.read(sink, source.remote()).then(() => order.push(sink.buffer.equals(source.buffer))),
    a.write(source.slice(0, 8), other.remote()).then(() => order.push('write')),
    a.read(other, source.remote(8), { fence: true }).then(() => order.push('read')),
  ]);
  expect(order).toEqual([true, 'write', 'read']);
});

test('a fence holds a write back until the read that fills its buffer is done', async () => {
  const [a] = await lab.pair();
  const size = 256 * 1024;
  const [source, middle, target] = [lab.random(size, { remoteRead: true }), lab.target(size), lab.target(size)];
  await Promise.all([
    a.read(middle, source.remote()),
    a.write(middle.slice(size - 4096), target.remote(), { fence: true }),
  ]);
  await landed(a);
  expect(target.buffer.subarray(0, 4096).equals(source.buffer.subarray(size - 4096))).toBe(true);
});

if (has('fetchAdd', 'compareSwap')) {
  test('atomics return the old value and change only their word', async () => {
    const [a] = await lab.pair({ sendDepth: 4 });
    const target = lab.target(24);
    const word = target.remote(8, 16);
    expect(await a.fetchAdd(word, 2n ** 63n + 5n)).toBe(0n);
    expect(await a.compareSwap(word, 1n, 2n)).toBe(2n ** 63n + 5n);
    expect(await a.compareSwap(word, 2n ** 63n + 5n, 100n)).toBe(2n ** 63n + 5n);
    const before = await Promise.all(Array.from({ length: 50 }, () => a.fetchAdd(word, -1n)));
    expect(before).toEqual(Array.from({ length: 50 }, (_, index) => BigInt(100 - index)));
    expect([...target.view(BigUint64Array)]).toEqual([0n, 50n, 0n]);
  });
}

if (has('readScatter')) {
  test('a read scatters', async () => {
    const [a] = await lab.pair();
    const [source, target] = [lab.random(3000, { remoteRead: true }), lab.target(3000)];
    await a.read([target.slice(2990), target.slice(0, 2990)], source.remote());
    expect(Buffer.concat([target.buffer.subarray(2990), target.buffer.subarray(0, 2990)])).toEqual(source.buffer);
  });
}

if (!driver.iwarp) {
  test('a write resolves although the send behind it waits for a receive', async () => {
    const [a, b] = await lab.pair();
    const [source, target] = [lab.random(8), lab.target(8)];
    const [writing, sending] = [a.write(source, target.remote()), a.send(source)];
    await writing;
    expect(target.buffer).toEqual(source.buffer);
    await Promise.all([b.receive(target), sending]);
  });

  test('a wrong key rejects that operation by name, and every other promise settles', async () => {
    const [a, b] = await lab.pair({ sendDepth: 4 });
    const [source, target] = [lab.random(8), lab.target(8)];
    const good = target.remote();
    const wrong = new RemoteMemory({ ...good, key: good.key ^ 0x5a });
    const failed = new Promise((resolve) => a.once('failure', resolve));
    const outcomes = await Promise.allSettled([
      a.write(source, good),
      a.write(source, wrong),
      ...Array.from({ length: 8 }, () => a.write(source, good)),
      a.receive(target),
      b.receive(target),
    ]);
    expect(outcomes.map(({ reason }) => reason?.status)).toEqual([
      undefined,
      'remoteAccessError',
      ...Array(10).fill('flushed'),
    ]);
    const error = outcomes[1].reason;
    expect(error).toMatchObject({ name: 'RdmaError', code: 'ERR_RDMA_COMPLETION', operation: 'write' });
    expect(error.queuePair).toBe(a);
    expect(outcomes[2].reason.cause).toBe(error);
    expect(await failed).toBe(error);
    expect([a.state, a.query().state]).toEqual(['error', 'error']);
    expect((await failure(a.receive(target))).status).toBe('flushed');
  });
}
