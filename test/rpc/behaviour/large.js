const { randomBytes } = require('node:crypto');
const { mkdtempSync, rmSync, truncateSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { mapFile } = require('rdma-verbs/rpc');
const { codeOf, hashOf, latch, pause, range, readAll, until } = require('../peers');

const bytesWrittenBy = (peer) => peer.stats().rails[0].bytesWritten;

module.exports = (lab) => {
  test('go by lanes, in an argument, a result, an item and an input, and count as no lease or transfer', async () => {
    const { client, served } = await lab.pair({ methods: { mirror: (_, { input }) => input }, maxLeases: 0 });
    const value = { first: randomBytes(100_000), text: 'x'.repeat(20_000), floats: new Float64Array(20_000).fill(0.5) };
    const brief = ({ first, text, floats }) => [hashOf(first), text, floats.constructor.name, hashOf(floats)];
    expect(brief(await client.call('echo', value))).toEqual(brief(value));
    async function* input() {
      yield* [value, { ...value, first: Buffer.of(1) }];
    }
    const [items] = await readAll(client.stream('mirror', null, { input: input() }));
    expect(items.map(brief)).toEqual((await readAll(input()))[0].map(brief));
    expect([client, served].map(bytesWrittenBy)).toEqual([680_000, 680_000]);
    expect(served.stats()).toMatchObject({ leases: 0, lentBytes: 0, transfers: 0 });
  });

  test('of several mebibytes arrive in an ordinary buffer, which can be transferred to a worker', async () => {
    const bytes = randomBytes(5 * 2 ** 20);
    const { client } = await lab.pair({ methods: { get: () => bytes } });
    const { buffer } = await client.call('get');
    const moved = structuredClone(buffer, { transfer: [buffer] });
    expect([buffer.byteLength, hashOf(Buffer.from(moved))]).toEqual([0, hashOf(bytes)]);
  });

  test('of many calls at once each reach their own', async () => {
    const { client } = await lab.pair();
    const values = range(7).map((index) => Buffer.alloc(140_000 + index, index));
    expect((await Promise.all(values.map((value) => client.call('echo', value)))).map(hashOf)).toEqual(
      values.map(hashOf),
    );
  });

  test('may be a slice of a Memory or of a file, of any size', async () => {
    const folder = mkdtempSync(join(tmpdir(), 'rpc-'));
    const pool = await lab.random(300_000);
    writeFileSync(join(folder, 'file'), pool.buffer);
    const file = lab.keep(await mapFile(join(folder, 'file')));
    const { client } = await lab.pair({
      methods: { cut: (end) => ({ of: [pool.slice(7, end), file.slice(7, end)] }) },
    });
    for (const end of [7, 100, 20_000, 300_000]) {
      const expected = hashOf(pool.buffer.subarray(7, end));
      expect(
        [...(await client.call('cut', end)).of, await client.call('echo', pool.slice(7, end))].map(hashOf),
      ).toEqual(Array(3).fill(expected));
    }
    truncateSync(join(folder, 'file'), 10_000);
    rmSync(folder, { recursive: true });
    await expect(client.call('cut', 20_000)).rejects.toMatchObject({ code: 'ERR_RDMA_REMOTE', remoteCode: 'EIO' });
  });

  test('of a Memory that closes before they have left fail their own call alone', async () => {
    const memories = await Promise.all(range(3).map(() => lab.random(200_000)));
    const closeSoon = (memory) => (process.nextTick(() => memory.close()), memory);
    async function* items() {
      yield closeSoon(memories[2]);
    }
    const { client } = await lab.pair({ methods: { get: () => closeSoon(memories[0]), items } });
    await expect(client.call('get')).rejects.toMatchObject({ code: 'ERR_RDMA_REMOTE', remoteCode: 'ERR_RDMA_CLOSED' });
    await expect(client.call('echo', closeSoon(memories[1]))).rejects.toMatchObject({
      code: 'ERR_RDMA_CLOSED',
      notRun: true,
    });
    expect(await readAll(client.stream('items'))).toEqual([[], 'ERR_RDMA_REMOTE']);
    expect(await codeOf(client.call('echo', memories[0]))).toBe('ERR_RDMA_CLOSED');
    expect((await client.call('echo', Buffer.alloc(200_000))).length).toBe(200_000);
  });

  test.each(['argument', 'result'])('of a Memory are left alone once a cancelled %s is over', async (way) => {
    const [memory, stop, over] = [await lab.random(2 ** 20), new AbortController(), latch()];
    const get = (_, { finished }) => (over.open(finished), memory);
    const { client, served } = await lab.pair({ methods: { get }, sliceBytes: 4096 }, { sliceBytes: 4096 });
    const { transfers } = (way === 'argument' ? client : served).session;
    const { startOwn } = transfers;
    transfers.startOwn = (...words) => (process.nextTick(() => stop.abort()), startOwn.apply(transfers, words));
    const calling = codeOf(
      client.call(...(way === 'argument' ? ['echo', memory] : ['get', null]), { signal: stop.signal }),
    );
    await (way === 'argument' ? calling : over.opened);
    expect([transfers.all.size, await calling]).toEqual([0, 'ABORT_ERR']);
    expect(hashOf(await client.call('echo', memory))).toBe(hashOf(memory.buffer));
  });

  test('wait for a receiver that stands still, and no longer than their timeout', async () => {
    const { client, served } = await lab.pair();
    const resume = pause(served);
    await expect(client.call('echo', Buffer.alloc(200_000), { timeout: 20 })).rejects.toMatchObject({
      code: 'ETIMEDOUT',
      notRun: true,
    });
    resume();
    expect(hashOf(await client.call('echo', Buffer.alloc(200_000, 1)))).toBe(hashOf(Buffer.alloc(200_000, 1)));
    await until(() => served.session.settings.budget.used === 0);
  });
};
