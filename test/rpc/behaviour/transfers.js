const { randomBytes } = require('node:crypto');
const { mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { mapFile, register } = require('rdma-verbs/rpc');
const { codeOf, hashOf, lanesOf, occupyThreadPool, pause } = require('../peers');

const BOTH = { read: true, write: true };

module.exports = (lab) => {
  test.each([false, true])('ranges and block lists move either way, with trustPeers %s', async (trustPeers) => {
    const options = { trustPeers, sliceBytes: 16_384 };
    const { client, served } = await lab.pair(options, { ...options, lanes: 2 });
    for (const [lender, borrower] of [
      [served, client],
      [client, served],
    ]) {
      const [pool, mine] = [await lab.random(200_000), await lab.random(150_000)];
      const [theirs, ours] = [Buffer.from(pool.buffer), Buffer.from(mine.buffer)];
      const { token } = await lender.lend(pool.slice(100), BOTH);
      const move = async (way, start, end, { offset = 0, ...blocks }) => {
        await borrower[way](mine.slice(start, end), JSON.parse(JSON.stringify(token)), { offset, ...blocks });
        const { blockBytes = end - start, localBlocks = [0], remoteBlocks = [0] } = blocks;
        localBlocks.forEach((block, index) => {
          const local = ours.subarray(start + block * blockBytes).subarray(0, blockBytes);
          const remote = theirs
            .subarray(100 + offset + Number(remoteBlocks[index]) * blockBytes)
            .subarray(0, blockBytes);
          if (way === 'read') remote.copy(local);
          else local.copy(remote);
        });
        expect([hashOf(pool.buffer), hashOf(mine.buffer)]).toEqual([hashOf(theirs), hashOf(ours)]);
      };
      const many = Uint16Array.from({ length: 300 }, (_, index) => index);
      await move('read', 7, 100_007, { offset: 99_900 });
      await move('write', 60_000, 150_000, {});
      await move('write', 5, 5, { offset: 9 });
      await move('write', 3, 9000, {
        blockBytes: 24,
        localBlocks: many,
        remoteBlocks: many.map((it) => it * 3),
        offset: 1,
      });
      await move('read', 0, 150_000, {
        blockBytes: 4096,
        localBlocks: [9, 1, 2, 3, 30],
        remoteBlocks: [0, 40, 41, 7, 8],
      });
      await move('read', 1, 150_000, {
        blockBytes: 20_000,
        localBlocks: [6, 0],
        remoteBlocks: BigInt64Array.of(2n, 8n),
      });
      expect(borrower.stats().rails[0]).toMatchObject({ state: 'up', bytesRead: 160_480, bytesWritten: 97_200 });
    }
  });

  test('a call after a write sees its bytes', async () => {
    const pool = await lab.zeros(300_000);
    const { client, served } = await lab.pair({ methods: { hash: () => hashOf(pool.buffer) } });
    const { token } = await served.lend(pool, { write: true });
    for (let round = 0; round < 3; round++) {
      const mine = await lab.random(pool.length);
      await client.write(mine, token);
      expect(await client.call('hash')).toBe(hashOf(mine.buffer));
    }
  });

  test('bounds and rights are checked before anything moves', async () => {
    const { client, served } = await lab.pairWithLanes();
    const [pool, mine] = [await lab.zeros(1000), await lab.random(1000)];
    const { token } = await served.lend(pool, { write: true });
    const lanes = lanesOf(client).map(({ id }) => id);
    const blocks = (localBlocks, remoteBlocks) => ({ blockBytes: 100, localBlocks, remoteBlocks });
    const wrong = [
      { offset: 1 },
      blocks([0, 10], [0, 1]),
      blocks([0, 1], [0, 10]),
      blocks([0], [0, 1]),
      blocks([0], [-1]),
    ];
    for (const options of wrong) {
      expect(await codeOf(client.write(mine, { ...token, length: 1e6 }, options))).toBe('RangeError');
    }
    expect(await codeOf(client.read(mine, token))).toBe('EACCES');
    expect(await codeOf(client.write(mine, { ...token, id: token.id + 1000 }))).toBe('ERR_RDMA_LEASE_ENDED');
    expect(await codeOf(served.write(mine, token))).toBe('ERR_RDMA_LEASE_ENDED');
    expect([pool.buffer.some(Boolean), lanesOf(client).map(({ id }) => id)]).toEqual([false, lanes]);
  });

  test('an abort drains, leaves the memory alone, and leaves the peer working', async () => {
    const { client, served } = await lab.pair({}, { sliceBytes: 4096 });
    const [pool, mine] = [await lab.random(2 ** 20), await lab.zeros(2 ** 20)];
    const { token } = await served.lend(pool, BOTH);
    await client.read(mine.slice(0, 1), token);
    const stop = new AbortController();
    const reading = client.read(mine, token, { signal: stop.signal });
    stop.abort();
    expect(await codeOf(reading)).toBe('ABORT_ERR');
    // On iWARP cards the slices that wait for their registrations are not even posted.
    expect([1, 1 + 4 * 4096]).toContain(client.stats().rails[0].bytesRead);
    mine.buffer.fill(0);
    await client.read(mine.slice(0, 10), token);
    expect([mine.buffer.compare(pool.buffer, 0, 10, 0, 10), mine.buffer.subarray(10).some(Boolean)]).toEqual([
      0,
      false,
    ]);
  });

  test('a timeout holds while it waits for the peer to know a token, or for the thread pool', async () => {
    const { client, served } = await lab.pair();
    const [pool, mine] = [await lab.random(100), await lab.zeros(100)];
    const { token } = await served.lend(pool, BOTH);
    const resume = pause(served);
    expect(await codeOf(client.read(mine, { ...token, id: token.id + 1000 }, { timeout: 20 }))).toBe('ETIMEDOUT');
    resume();
    if (client.transport === 'rdma') {
      const free = occupyThreadPool();
      const outcome = await codeOf(client.write(mine, token, { timeout: 20 }));
      await free();
      await client.call('echo');
      expect([outcome, pool.buffer.some(Boolean)]).toEqual(['ETIMEDOUT', true]);
    }
    await client.read(mine, token);
    expect(hashOf(mine.buffer)).toBe(hashOf(pool.buffer));
  });

  test('an ordinary Buffer or typed array moves too, whole or in blocks', async () => {
    const { client, served } = await lab.pair();
    const pool = await lab.zeros(700_000);
    const { token } = await served.lend(pool, BOTH);
    const [bytes, floats] = [randomBytes(600_001), new Float32Array(150_002)];
    await client.write(bytes.subarray(1), token, { offset: 8 });
    await client.read(floats, token);
    expect(hashOf(floats.subarray(2))).toBe(hashOf(bytes.subarray(1)));
    const blocks = Buffer.alloc(3000);
    await client.read(blocks, token, { offset: 8, blockBytes: 1000, localBlocks: [2, 0], remoteBlocks: [0, 500] });
    expect(blocks).toEqual(
      Buffer.concat([bytes.subarray(500_001, 501_001), Buffer.alloc(1000), bytes.subarray(1, 1001)]),
    );
  });

  test.each(['read', 'write'])('one that is detached during a %s rejects, and the peer goes on', async (way) => {
    const { client, served } = await lab.pair({}, { sliceBytes: 4096 });
    const { token } = await served.lend(await lab.random(100_000), BOTH);
    const bytes = new Uint8Array(100_000);
    const moving = client[way](bytes, token);
    structuredClone(bytes.buffer, { transfer: [bytes.buffer] });
    await expect(moving).rejects.toThrow(/detached/);
    await client.read(Buffer.alloc(10), token);
  });

  test('ranges move uneven pieces of several memories, with their progress', async () => {
    const { client, served } = await lab.pair({}, { sliceBytes: 65_536 });
    const [pool, first] = [await lab.zeros(300_000), await lab.random(150_000)];
    const { token } = await served.lend(pool, BOTH);
    const pieces = [first.slice(1), Buffer.alloc(0), randomBytes(3), Uint16Array.of(1, 2), first.slice(0, 1)];
    const offsets = [100_000, 0, 5, 10, 0];
    const progress = [];
    await client.write(token, {
      ranges: pieces.map((local, index) => ({ local, offset: offsets[index] })),
      offset: 1,
      onProgress: (bytes) => progress.push(bytes),
    });
    expect([progress.length, progress.at(-1), progress.toSorted((a, b) => a - b)]).toEqual([6, 150_007, progress]);
    const [long, short] = [Buffer.alloc(149_999), await lab.zeros(15)];
    await client.read(token, {
      ranges: [
        { local: long, offset: 100_001 },
        { local: short, offset: 0 },
      ],
    });
    expect([hashOf(long), [...short.buffer]]).toEqual([
      hashOf(first.buffer.subarray(1)),
      [0, first.buffer[0], 0, 0, 0, 0, ...pieces[2], 0, 0, 1, 0, 2, 0],
    ]);
    expect(await codeOf(client.read(token, { ranges: [{ local: short, offset: 299_986 }] }))).toBe('RangeError');
    const onProgress = () => JSON.parse('{');
    expect(await codeOf(client.read(long, token, { onProgress }))).toBe('SyntaxError');
  });

  test('a borrower gives a lease back, and no other', async () => {
    const { server, client, served } = await lab.pair();
    const pool = await lab.zeros(10);
    const [lease, stranger] = [await served.lend(pool, BOTH), await lab.connect(server)];
    await stranger.release(lease.token);
    await client.read(Buffer.alloc(10), lease.token);
    await client.release(lease.token);
    expect(await codeOf(client.read(Buffer.alloc(10), lease.token))).toBe('ERR_RDMA_LEASE_ENDED');
    await Promise.all([lease.ended, client.release(lease.token)]);
  });

  test("a file and a user's own memory can be lent and written from", async () => {
    const folder = mkdtempSync(join(tmpdir(), 'rpc-'));
    const contents = randomBytes(50_000);
    writeFileSync(join(folder, 'file'), contents);
    const file = lab.keep(await mapFile(join(folder, 'file'), { start: 5000 }));
    rmSync(folder, { recursive: true });
    const shared = Buffer.from(new SharedArrayBuffer(50_000));
    const mine = lab.keep(await register(shared.subarray(10_000)));
    const { client, served } = await lab.pair();
    await client.read(mine.slice(0, 30_000), (await served.lend(file.slice(5000), { read: true })).token);
    const { token } = await client.lend(mine, BOTH);
    await served.write(file.slice(35_000), token, { offset: 30_000 });
    expect(hashOf(shared)).toBe(hashOf(contents.fill(0, 0, 10_000)));
    await expect(served.lend(file, BOTH)).rejects.toThrow(/read-only/);
    await expect(served.read(file.slice(0, 1), token)).rejects.toThrow(/read-only/);
  });
};
