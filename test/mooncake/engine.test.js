// Runs in: simulated, rxe, two-cards
// One engine against another.
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { BlockList } = require('node:net');
const { inspect } = require('node:util');
const { createEngine } = require('rdma-verbs/mooncake');
const { peerTimes } = require('../../dist/mooncake/responder');
const { eventually, failure } = require('../helpers/device');
const { DEVICE, driver, testLogic } = require('../helpers/drivers');
const { holdings } = require('../helpers/processes');
const { codeOf, hashOf, range, until } = require('../rpc/peers');
const { ask, BOTH, useEngines } = require('./engines');

const host = '127.0.0.1';
const lab = useEngines(host);
const cards = process.env.STAND_IN_PROFILE?.split(',').length ?? 1;
const { standIn } = driver.standIn ? require('../stand-in/control') : {};
const testOnStandIn = driver.standIn ? test : () => {};
afterEach(() => standIn?.restore());

test('ranges, blocks and uneven pieces move, from a Memory and from ordinary bytes', async () => {
  const { far, segment, pool, address } = await lab.pair({}, { sliceBytes: 65_536 });
  const [memory, plain] = [await lab.random(300_000), randomBytes(300_000)];
  const progress = [];
  await segment.write(memory, address + 5n, { onProgress: (bytes) => progress.push(bytes) });
  await segment.write(plain, Number(address), { offset: 400_000 });
  expect([pool.buffer.subarray(5, 300_005), pool.buffer.subarray(400_000, 700_000)].map(hashOf)).toEqual(
    [memory.buffer, plain].map(hashOf),
  );
  expect([progress.length, progress.at(-1)]).toEqual([5, 300_000]);

  const blocks = {
    blockBytes: 1000,
    localBlocks: range(300),
    remoteBlocks: range(300).map((index) => 1000 - 3 * index),
  };
  const expected = Buffer.concat(
    blocks.remoteBlocks.map((block) => pool.buffer.subarray(block * 1000, block * 1000 + 1000)),
  );
  for (const local of [memory, plain]) await segment.read(local, ` 0X${address.toString(16)} `, blocks);
  expect([memory.buffer, plain].map(hashOf)).toEqual([expected, expected].map(hashOf));

  const other = await lab.zeros(100);
  const second = await far.expose(other, { write: true });
  const ranges = [
    [plain.subarray(0, 100), second.address],
    [memory.slice(100, 107), address],
  ];
  await segment.write(0, { ranges: ranges.map(([local, offset]) => ({ local, offset: Number(offset) })) });
  expect([other.buffer, pool.buffer.subarray(0, 7)]).toEqual([expected.subarray(0, 100), expected.subarray(100, 107)]);
});

test('only the rights that were given hold, and none once it has closed', async () => {
  const { far, segment, pool, exposed, address } = await lab.pair();
  const [readOnly, writeOnly] = [await lab.zeros(10), await lab.random(10)];
  const [first, second] = [await far.expose(readOnly, { read: true }), await far.expose(writeOnly, { write: true })];
  const [ones, before] = [Buffer.alloc(10, 1), hashOf(pool.buffer)];
  expect(await codeOf(segment.write(ones, first.address))).toBe('EACCES');
  expect(await codeOf(segment.read(ones, second.address))).toBe('EACCES');
  await segment.read(Buffer.alloc(1), address);
  await exposed.close();
  // A pair of cards that joins late fetches the descriptor, which may then lack the memory already.
  expect(await codeOf(segment.write(ones, address))).toMatch(cards > 1 ? /EACCES|EFAULT/ : /EACCES/);
  expect(await codeOf(segment.write(ones, address))).toBe('EFAULT');
  expect([readOnly.buffer.some(Boolean), ones, hashOf(pool.buffer)]).toEqual([false, Buffer.alloc(10, 1), before]);
  await readOnly.close();
  expect([first.closed, (await segment.refresh()).length]).toEqual([true, 1]);
});

testLogic('nothing is exposed until it is asked for, and a miss fetches the descriptor again', async () => {
  const kinds = [];
  const [far, near] = [await lab.engine({ admit: ({ kind }) => kinds.push(kind) > 0 }), await lab.engine()];
  const segment = await near.open(far.name);
  expect(segment.buffers).toEqual([]);
  // Each pair of cards fetches the descriptor as it joins.
  await until(() => segment.refresh().then(() => far.stats().peers === cards));
  await segment.refresh();
  const late = await lab.random(5000);
  const { address } = await far.expose(late.slice(1000), { read: true });
  const copies = range(20).map(() => Buffer.alloc(4000));
  kinds.splice(0);
  await Promise.all(copies.map((copy) => segment.read(copy, address)));
  expect([new Set(copies.map(hashOf)), kinds.filter((kind) => kind === 'descriptor').length]).toEqual([
    new Set([hashOf(late.buffer.subarray(1000))]),
    1,
  ]);
  const error = await failure(segment.read(copies[0], address + 1n));
  expect(error).toMatchObject({ code: 'EFAULT', message: expect.stringContaining((address + 1n).toString(16)) });
});

testLogic('a target that is restarted gives a clear error, and the next transfer connects afresh', async () => {
  const { far, segment, pool, address } = await lab.pair({}, { stallTimeout: 2000 });
  await lab.restart(far, pool);
  const [ones, before] = [Buffer.alloc(10, 1), hashOf(pool.buffer)];
  const errors = await Promise.all(range(3).map(() => failure(segment.write(ones, address))));
  expect(errors).toMatchObject(Array(3).fill({ code: 'ECONNRESET', message: expect.stringContaining('restarted') }));
  expect(hashOf(pool.buffer)).toBe(before);
  await segment.write(ones, address);
  expect(pool.buffer.subarray(0, 10)).toEqual(ones);
});

if (driver.software)
  test('MTUs that differ are named, and mtuBytes mends that', async () => {
    const { far, segment, address } = await lab.pair({ mtuBytes: 512 }, { stallTimeout: 5000 });
    const bytes = randomBytes(4096);
    expect((await failure(segment.write(bytes, address))).message).toMatch(/MTU is 1024.*mtuBytes/);
    await (await (await lab.engine({ mtuBytes: 512 })).open(far.name)).write(bytes, address);
  });

testOnStandIn('a notification follows the writes before it, and is not sent if one fails', async () => {
  const { far, segment, pool, address } = await lab.pair();
  const seen = [];
  far.on('notify', (notification) => seen.push([notification, pool.buffer[0]]));
  standIn.delay(30);
  void segment.write(Buffer.of(pool.buffer[0] ^ 1), address);
  const expected = pool.buffer[0] ^ 1;
  await segment.notify('gateway', 'ü"\n');
  standIn.failRequest();
  const writing = codeOf(segment.write(Buffer.of(1), address));
  expect([await codeOf(segment.notify('gateway', 'lost')), await writing]).toEqual(['ECONNRESET', 'ECONNRESET']);
  expect(seen).toEqual([[{ name: 'gateway', message: 'ü"\n', remoteAddress: host }, expected]]);
});

testOnStandIn('a lost write is never repeated', async () => {
  const { segment, address } = await lab.pair({}, { sliceBytes: 4096 });
  const memory = await lab.random(3 * 4096);
  await segment.write(memory, address);
  const { requests } = standIn.counts();
  standIn.failRequest({ after: 1 });
  expect(await codeOf(segment.write(memory, address))).toBe('ECONNRESET');
  expect(standIn.counts().requests - requests).toBeLessThanOrEqual(3);
});

testOnStandIn('a transfer that is stopped settles only once the device has let go of its memory', async () => {
  const { segment, near, address } = await lab.pair();
  const memory = await lab.zeros(100_000);
  await segment.write(memory.slice(0, 1), address);
  for (const stop of [(giveUp) => giveUp.abort(), () => memory.close(), () => near.close()]) {
    const local = memory.closed ? Buffer.alloc(100_000) : memory;
    const giveUp = new AbortController();
    await segment.read(Buffer.alloc(1), address);
    standIn.hold();
    const reading = codeOf(segment.read(local, address, { signal: giveUp.signal }));
    await ask(near.name, 3, {});
    void stop(giveUp);
    expect(await reading).toMatch(/ABORT_ERR|ERR_RDMA_CLOSED/);
    standIn.restore();
    expect((local.buffer instanceof Buffer ? local.buffer : local).some(Boolean)).toBe(false);
  }
});

if (cards > 1)
  test('slices are spread over the cards that both sides have', async () => {
    const { far, segment, address } = await lab.pair({}, { sliceBytes: 4096 });
    await until(() => far.stats().peers === cards);
    const memory = await lab.random(2 ** 18);
    const { QueuePair } = require('rdma-verbs');
    const write = jest.spyOn(QueuePair.prototype, 'write');
    await eventually(async () => {
      write.mockClear();
      await segment.write(memory, address);
      const devices = write.mock.contexts.map(({ protectionDomain }) => protectionDomain.device.name);
      expect([new Set(devices).size, new Set(write.mock.contexts).size]).toEqual([cards, 2 * cards]);
    });
    write.mockRestore();
  });

testLogic('blockList and admit turn callers away before they learn a key', async () => {
  const blockList = new BlockList();
  blockList.addAddress(host);
  const near = await lab.engine();
  const throwing = () => Promise.reject(new Error('No database'));
  for (const options of [{ blockList }, { admit: () => 'yes' }, { admit: async () => false }, { admit: throwing }]) {
    const far = await lab.engine(options);
    expect([await ask(far.name, 1, {}), await codeOf(near.open(far.name))]).toEqual([
      undefined,
      expect.stringMatching(/ECONNRESET|EPIPE/),
    ]);
    expect(far.errors).toEqual(options.admit === throwing ? ['No database', 'No database'] : []);
  }
});

testLogic('peers are limited, and those that have gone are found and reclaimed', async () => {
  const { far, near, segment, address } = await lab.pair({ maxPeers: cards, stallTimeout: 1500 });
  await until(() => far.stats().peers === cards);
  const twin = await near.open(far.name.replace(host, ' localhost '));
  const late = await lab.engine();
  expect(await failure(late.open(far.name))).toMatchObject({
    code: 'ERR_RDMA_REJECTED',
    reason: expect.stringContaining('maxPeers'),
  });
  await segment.close();
  await twin.read(Buffer.alloc(1), address);
  await twin.close();
  await eventually(() => late.open(far.name));

  jest.replaceProperty(peerTimes, 'probeInterval', 100);
  const watchful = await lab.pair({ stallTimeout: 1500 });
  jest.restoreAllMocks();
  const living = await late.open(watchful.far.name);
  await watchful.near.close();
  await until(() => watchful.far.stats().peers === cards);
  await living.read(Buffer.alloc(1), watchful.address);
});

testLogic('closing gives everything back, and what follows is refused', async () => {
  await (await lab.engine()).close();
  const before = holdings(DEVICE);
  const { far, near, segment, pool, exposed, address } = await lab.pair();
  await segment.write(Buffer.alloc(10), address);
  expect([near, segment, exposed].map((each) => inspect(each)).join()).not.toMatch(/key/i);
  const opening = codeOf(near.open(far.name));
  await Promise.all([far.close(), near.close()]);
  const later = [
    opening,
    codeOf(segment.read(pool, address)),
    codeOf(segment.notify('', '')),
    codeOf(far.expose(pool, BOTH)),
  ];
  expect([await Promise.all(later), exposed.closed]).toEqual([Array(4).fill('ERR_RDMA_CLOSED'), true]);
  await eventually(() => expect(holdings(DEVICE)).toEqual(before));
});

testLogic('wrong arguments are named', async () => {
  for (const options of [undefined, {}, { host: '' }, { host: '0.0.0.0' }, { host: '[::]' }])
    await expect(createEngine(options)).rejects.toThrow(/host|options/);
  await expect(createEngine({ host, mtuBytes: 1500 })).rejects.toThrow(/mtuBytes/);
  await expect(createEngine({ host, devices: 'absent0' })).rejects.toThrow(/absent0/);
  const { far, near, segment, pool, address } = await lab.pair();
  await expect(createEngine({ host, port: far.name.split(':')[1] })).rejects.toMatchObject({ code: 'EADDRINUSE' });
  for (const name of [host, `${host}:0`, `${host}:70000`, 7]) await expect(near.open(name)).rejects.toThrow(/name/);
  for (const wrong of [2 ** 53, -1, 1.5, 'there', 2n ** 64n])
    await expect(segment.write(pool, wrong)).rejects.toThrow(/address/);
  await expect(segment.write('text', address)).rejects.toThrow(/local/);
  await expect(segment.notify('a', 'x'.repeat(2 ** 20))).rejects.toMatchObject({ code: 'ERR_RDMA_LIMIT' });
  await expect(far.expose(pool, {})).rejects.toThrow(/read: true/);
  await expect(far.expose(Buffer.alloc(1), BOTH)).rejects.toThrow(/allocate/);
  await expect(far.expose(pool.slice(5, 6), BOTH)).rejects.toThrow(/exposed already/);
  await Promise.all([once(far, 'notify'), segment.notify('', '')]);
});
