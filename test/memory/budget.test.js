// Runs in: simulated
// What is pinned follows the work under way.
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { Worker } = require('node:worker_threads');
const { openDevice } = require('rdma-verbs');
const net = require('rdma-verbs/net');
const { allocate } = require('rdma-verbs/rpc');
const { addon } = require('../../dist/binding');
const { ADDRESS: host } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');
const { readAll, useSockets } = require('../helpers/sockets');
const { codeOf, hashOf, lanesOf, openLanes, pause, range, until, useRpc } = require('../rpc/peers');
const { standIn } = require('../stand-in/control');
const { pinnedBytes, useLimit } = require('./limit');

const [KIB, MIB] = [2 ** 10, 2 ** 20];
const limitTo = useLimit();
const sockets = useSockets(net);
const lab = useRpc({ host });

// The last test's links linger for a moment.
beforeEach(() => until(() => pinnedBytes() === 0));

/** Keeps a socket's reader and writer busy until the function that this returns is called. */
function flood(writer, reader) {
  const chunk = Buffer.alloc(64 * KIB);
  const write = () => setImmediate(() => isOn && writer.write(chunk, write));
  let isOn = true;
  reader.resume();
  write();
  return () => new Promise((resolve) => ((isOn = false), writer.write('last', resolve)));
}

describe('sockets', () => {
  test.each([Infinity, 8 * MIB])(
    'pin little, grow while busy, and give that back, under a limit of %d',
    async (limit) => {
      if (limit < Infinity) limitTo(limit);
      const [client, accepted] = await sockets.pair({ allowHalfOpen: true }, { allowHalfOpen: true });
      const idle = pinnedBytes();
      expect(idle).toBe(2 * 24 * KIB);
      const [chunks, received] = [range(2).map(() => randomBytes(6 * MIB)), readAll(accepted)];
      for (const chunk of chunks) {
        await new Promise((resolve) => client.write(chunk, resolve));
        expect(client.adapter.link.sender.windowBytes).toBe(Math.min(MIB, limit / 16));
        await until(() => pinnedBytes() === idle);
      }
      client.end();
      expect(hashOf(await received)).toBe(hashOf(Buffer.concat(chunks)));
      accepted.end();
    },
  );

  test('give a wide window back although its bytes are unread', async () => {
    const [client, accepted] = await sockets.pair({}, { pauseOnConnect: true });
    const [idle, bytes] = [pinnedBytes(), randomBytes(300_000)];
    client.end(bytes);
    await until(() => pinnedBytes() > idle);
    await until(() => pinnedBytes() === idle);
    expect(hashOf(await readAll(accepted))).toBe(hashOf(bytes));
  });

  test('that are busy grow within half the budget, and make way for new ones', async () => {
    limitTo(2 * MIB);
    const pairs = [];
    while (pairs.length < 8) pairs.push(await sockets.pair());
    const idle = pinnedBytes();
    const stops = pairs.map(([client, accepted]) => flood(client, accepted));
    await until(() => pinnedBytes() > idle + 768 * KIB);
    expect(pinnedBytes() - idle).toBeLessThanOrEqual(MIB);
    // All but the eighth that is kept for staging.
    while (pairs.length < 37) pairs.push(await sockets.pair());
    expect(await codeOf(once(sockets.dial(pairs[0][2]), 'connect'))).toMatch(/ERR_RDMA_MEMLOCK|ECONNREFUSED/);
    await Promise.all(stops.map((stop) => stop()));
  });

  test.each([
    ['grow for a writer that cannot shrink, without a limit', Infinity, MIB],
    ['do not, under one', 64 * MIB, 8128],
  ])('%s', async (_, limit, windowBytes) => {
    if (limit < Infinity) limitTo(limit);
    const [client, accepted] = await sockets.pair();
    const { outbound, sender } = client.adapter.link;
    // Such a writer's Widen has no body.
    const { stageSend } = outbound;
    outbound.stageSend = (slot, type, length, body) =>
      stageSend.call(outbound, slot, type, length, type === 129 ? 0 : body);
    expect((await readAll(accepted, client.end(Buffer.alloc(MIB)))).length).toBe(MIB);
    expect(sender.windowBytes).toBe(windowBytes);
  });

  test('hold few former windows for a paused reader, whatever its peer asks for', async () => {
    const [client, accepted] = await sockets.pair({}, { pauseOnConnect: true });
    const { link } = client.adapter;
    for (let round = 0; round < 50; round++) {
      Object.assign(link.outbound.growth, { hasAsked: true, wantedBytes: 10_000 + 1000 * round });
      link.sender.notes.push(129);
      await new Promise((resolve) => client.write('x', () => setTimeout(resolve, 1)));
      accepted.adapter.link.trim(true);
    }
    expect(accepted.adapter.link.inbound.formerRings.length).toBeLessThanOrEqual(3);
    expect(String(await readAll(accepted, client.end()))).toBe('x'.repeat(50));
  });

  test('go on at once when their window has grown and their ring cannot', async () => {
    const [client, accepted] = await sockets.pair({}, { pauseOnConnect: true });
    standIn.failCall('ibv_reg_mr', 'ENOMEM', { after: 1, times: Infinity });
    // Without this the reader would take its window back in the end, which also gets the stream going.
    accepted.adapter.link.trim = () => {};
    await new Promise((resolve) => client.write(Buffer.alloc(100_000), resolve));
    expect(client.adapter.link.sender).toMatchObject({ windowBytes: 128 * KIB, ringBytes: 8128 });
  });

  test('send what was written just before destroy, however narrow their window is', async () => {
    const [client, accepted] = await sockets.pair();
    const bytes = randomBytes(100_000);
    for (let at = 0; at < bytes.length; at += 20_000)
      client.write(bytes.subarray(at, at + 20_000).toString('hex'), 'hex');
    client.destroy();
    expect(hashOf(await readAll(accepted))).toBe(hashOf(bytes));
  });
});

describe('rpc', () => {
  test('an idle peer pins at most 32 KiB, also after large values', async () => {
    const server = await lab.listen();
    const clients = await Promise.all(range(10).map(() => lab.connect(server)));
    await Promise.all(clients.map(openLanes));
    const idle = pinnedBytes();
    expect(idle).toBeLessThanOrEqual(20 * 32 * KIB);
    await Promise.all(clients.map((client) => client.call('echo', [Buffer.alloc(MIB), Buffer.alloc(50_000)])));
    expect(pinnedBytes()).toBeGreaterThan(idle + MIB);
    await until(() => pinnedBytes() === idle);
  });

  test('a pool that a server moves to 100 peers is registered once, and is never open to them', async () => {
    const pool = await lab.random(4 * MIB);
    const methods = {
      page: (index) => pool.slice(index * 1000, index * 1000 + 200_000),
      push: (token, { peer }) => peer.write(pool.slice(0, 100), token),
    };
    const server = await lab.listen({ methods });
    const { source } = pool.constructor.partOf('pool', pool).backing;
    const register = jest.spyOn(source, 'register');
    const mine = await lab.zeros(100);
    for (const index of range(100)) {
      const client = await lab.connect(server);
      expect((await client.call('page', index)).equals(methods.page(index).buffer)).toBe(true);
      await client.call('push', (await client.lend(mine, { write: true })).token);
      // Some stay, and at times none is left.
      if (index < 50) await client.close();
    }
    expect(register.mock.calls.map((words) => words.slice(1))).toEqual([
      [0, 4 * MIB, { remoteRead: false, remoteWrite: false }],
    ]);
  });

  test('memory that is dropped is unpinned, and memory past the limit goes by staging', async () => {
    limitTo(2 * MIB);
    const { client, served } = await lab.pair();
    const pool = await lab.random(256 * KIB);
    const { token } = await served.lend(pool, { read: true });
    const idle = pinnedBytes();
    const kept = [];
    for (let count = 0; count < 40; count++) {
      kept.push(await allocate(pool.length));
      await client.read(kept.at(-1), token);
      expect(kept.at(-1).buffer.equals(pool.buffer)).toBe(true);
    }
    kept.length = 0;
    await until(async () => (await collectGarbage(1), pinnedBytes() === idle));
  });

  test('a lease gets the room of registrations that are only kept, and fails only if it cannot fit', async () => {
    limitTo(4 * MIB);
    const { client, served } = await lab.pair();
    const [small, kept, lent] = [await lab.random(100), await lab.zeros(2 * MIB), await lab.zeros(3 * MIB)];
    const { token } = await served.lend(small, { read: true });
    await client.read(kept.slice(0, 100), token);
    expect(pinnedBytes()).toBeGreaterThan(2 * MIB);
    await client.lend(lent, { read: true });
    await expect(client.lend(kept, { read: true })).rejects.toMatchObject({ code: 'ERR_RDMA_MEMLOCK', limit: 4 * MIB });
    await client.read(kept.slice(100, 200), token);
    expect(kept.buffer.subarray(100, 200).equals(small.buffer)).toBe(true);
    expect(hashOf(await client.call('echo', lent))).toBe(hashOf(lent.buffer));
  });

  test('a refusal does not count a registration twice that is under way', async () => {
    limitTo(4 * MIB);
    const { client } = await lab.pairWithLanes();
    const memory = await lab.zeros(3 * MIB);
    const first = client.lend(memory, { read: true });
    // The kernel has it before this thread hears of that.
    for (const end = Date.now() + 60_000; pinnedBytes() < 3 * MIB && Date.now() < end;);
    const { message } = await client.lend(memory, { read: true }).catch((error) => error);
    expect(Math.floor(/(\d+) are pinned already/.exec(message)[1] / MIB)).toBe(3);
    await first;
  });

  test("with the last page taken by the user's own regions, a call still goes, and a transfer says why it cannot", async () => {
    limitTo(MIB);
    const { client, served } = await lab.pair();
    const { token } = await served.lend(await lab.random(100), { read: true });
    const region = lab
      .keep(openDevice())
      .createProtectionDomain()
      .allocate(MIB - pinnedBytes());
    const bytes = randomBytes(500_000);
    expect(hashOf(await client.call('echo', bytes))).toBe(hashOf(bytes));
    expect(await codeOf(client.read(Buffer.alloc(100), token))).toBe('ERR_RDMA_MEMLOCK');
    const reading = client.read(Buffer.alloc(100), token);
    region.close();
    await reading;
  });

  test('a pool that is registered leaves large values their lanes', async () => {
    limitTo(16 * MIB);
    const { client, served } = await lab.pair();
    await client.read(
      (await lab.zeros(9 * MIB)).slice(0, 1),
      (await served.lend(await lab.zeros(1), { read: true })).token,
    );
    await client.call('echo', Buffer.alloc(200_000));
    expect(served.stats().rails[0].bytesWritten).toBe(200_000);
  });

  test("staging is zeroed between peers, and a peer that stalls on it stops no other's", async () => {
    limitTo(8 * MIB);
    const { server, client, served } = await lab.pair();
    const [other, theirs] = [await lab.connect(server), await lab.random(2 * MIB)];
    const [first, second] = await Promise.all(
      [client, other].map((peer) => peer.lend(theirs.slice(0, MIB), { read: true })),
    );
    const [lane, otherLane] = server.peers.map((peer) => lanesOf(peer).find(({ posts }) => posts).connection.queuePair);
    await served.read(Buffer.alloc(1000), first.token);
    // As on Soft-RoCE when the peer only acknowledges.
    jest.spyOn(otherLane, 'read').mockResolvedValueOnce();
    const bytes = Buffer.alloc(1000, 1);
    await server.peers[1].read(bytes, second.token);
    expect(bytes.some(Boolean)).toBe(false);

    standIn.hold(lane);
    const stalled = range(100).map(() => served.read(Buffer.alloc(1000), first.token));
    await server.peers[1].read(bytes, second.token);
    expect([bytes.equals(theirs.buffer.subarray(0, 1000)), served.stats().transfers]).toEqual([true, 100]);
    standIn.release(lane);
    await Promise.all(stalled);
  });

  test('a sender that stands still or cancels keeps no attachment pinned', async () => {
    limitTo(64 * MIB);
    const { client, served } = await lab.pair({ revokeTimeout: 10 });
    const [idle, stop] = [pinnedBytes(), new AbortController()];
    pause(client);
    const stall = (options) => (
      void codeOf(client.call('echo', Buffer.alloc(9 * MIB), options)),
      until(() => pinnedBytes() > 8 * MIB)
    );
    await stall({ signal: stop.signal });
    stop.abort();
    await until(() => pinnedBytes() <= idle);
    await stall();
    await served.lend(await lab.zeros(50 * MIB), { read: true });
  });

  test('a lease without its key, or memory that is detached before it is registered, harms nothing else', async () => {
    const { server, client, served } = await lab.pair({ methods: { get: () => Buffer.alloc(MIB) } });
    const { token } = await served.lend(await lab.random(2 * MIB), { read: true });
    const memory = await lab.zeros(100);
    await client.call('echo');
    const reads = [client.read(Buffer.alloc(2 * MIB), token), client.read(memory, token)].map(codeOf);
    const { source } = memory.constructor.partOf('memory', memory).backing;
    source.buffer.subarray = () => JSON.parse('{');
    expect(await Promise.all(reads)).toEqual(['resolved', 'SyntaxError']);

    client.session.lender.sendKey = () => {};
    const closed = once(served, 'close');
    expect(await codeOf(client.call('get'))).toBe('ECONNRESET');
    expect((await closed)[0].message).toContain('without the key');
    expect(await (await lab.connect(server)).call('echo', 1)).toBe(1);
  });

  test('a registration that the kernel refuses against the budget is done without', async () => {
    const { client, served } = await lab.pair();
    const [pool, mine] = [await lab.random(MIB), await lab.zeros(MIB)];
    const { token } = await served.lend(pool, { read: true });
    standIn.limitPinning(pinnedBytes() + 512 * KIB);
    await client.read(mine, token);
    expect(hashOf(mine.buffer)).toBe(hashOf(pool.buffer));
    expect(hashOf(await client.call('echo', pool.buffer))).toBe(hashOf(pool.buffer));
  });
});

test("a worker's spare bytes count for the process, and end with it", async () => {
  const script = `require(${JSON.stringify(require.resolve('../../dist/binding'))}).addon().addClaimedBytes(0, 4096);
    require('node:worker_threads').parentPort.postMessage(0);
    setInterval(() => {}, 1000);`;
  const worker = new Worker(script, { eval: true });
  await once(worker, 'message');
  expect(addon().addClaimedBytes(0, 0)).toBe(4096);
  await worker.terminate();
  expect(addon().addClaimedBytes(0, 0)).toBe(0);
});
