// Runs in: simulated
// When lanes are opened, and how much each is given at a time.
const { QueuePair } = require('rdma-verbs');
const { Load, piecesOf, runsOf } = require('../../dist/transfer');
const { ADDRESS } = require('../helpers/drivers');
const { useLimit } = require('../memory/limit');
const { standIn } = require('../stand-in/control');
const { codeOf, hashOf, lanesOf, pause, range, until, useRpc } = require('./peers');

const [KIB, MIB] = [2 ** 10, 2 ** 20];
const limitTo = useLimit();
const lab = useRpc({ host: ADDRESS });
afterEach(() => jest.restoreAllMocks());

test.each(['client', 'served'])('lanes wait for the first lease, whose token needs no more of the %s', async (side) => {
  const ends = await lab.pair();
  const [lender, borrower] = side === 'client' ? [ends.client, ends.served] : [ends.served, ends.client];
  await ends.client.call('echo', Buffer.alloc(100_000));
  expect([lanesOf(lender).length, lanesOf(borrower).length]).toEqual([0, 0]);
  const [pool, mine] = [await lab.random(1000), await lab.zeros(1000)];
  const { token } = await lender.lend(pool, { read: true });
  const resume = pause(lender);
  await borrower.read(mine, token);
  resume();
  expect(mine.buffer).toEqual(pool.buffer);
});

test('a lease does not hang on a peer that is too busy to open lanes', async () => {
  const { client, served } = await lab.pair();
  const [pool, mine] = [await lab.random(1000), await lab.zeros(1000)];
  const resume = pause(client);
  const { token } = await served.lend(pool, { read: true });
  resume();
  await client.read(mine, token);
  expect(mine.buffer).toEqual(pool.buffer);
});

test('a passing failure to open them only delays what needs them', async () => {
  const { client } = await lab.pair();
  const calls = standIn.calls('ibv_create_qp');
  standIn.failCall('ibv_create_qp', 'ENOMEM', { times: 8 });
  const bytes = Buffer.alloc(2 * MIB, 'lanes');
  expect(hashOf(await client.call('echo', bytes))).toBe(hashOf(bytes));
  expect(standIn.calls('ibv_create_qp') - calls).toBeGreaterThan(8);
});

test('a lease whose memory is closed while it waits for them rejects', async () => {
  const { client, served } = await lab.pair();
  const [pool, resume] = [await lab.zeros(1000), pause(client)];
  const lending = codeOf(served.lend(pool, { read: true }));
  await until(() => client.session.rails.at(0).link.available > 0);
  await pool.close().finally(resume);
  expect(await lending).toBe('ERR_RDMA_CLOSED');
});

test('under a limit on locked memory they are opened at once', async () => {
  limitTo(8 * MIB);
  expect(lanesOf((await lab.pair()).client).map(({ announced }) => announced)).toEqual([true, true]);
});

describe('slices', () => {
  function loadWith(sizes) {
    const load = new Load({ sliceBytes: 256 * KIB, slicesGrow: true, ...sizes });
    load.allowGrowth(2 ** 30);
    const plan = { bytes: 2 ** 40, cut: (bytes) => ({ bytes }) };
    /** Gives the size in KiB of a slice that took so long. */
    return (milliseconds) => {
      const slice = load.cut(plan, 1);
      if (slice.postedAt !== undefined) slice.postedAt += milliseconds === 0 ? 1e6 : -milliseconds;
      load.noteArrival(slice);
      return slice.bytes / KIB;
    };
  }

  test('double on a quick lane, up to a limit, and halve on a slow one, unless their size was given', () => {
    const next = loadWith({});
    expect(range(10).map(() => next(0))).toEqual([256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768, 65_536, 65_536]);
    expect(range(10).map(() => next(50))).toEqual([65_536, 32_768, 16_384, 8192, 4096, 2048, 1024, 512, 256, 256]);
    const fixed = loadWith({ slicesGrow: false });
    expect(range(3).map(() => fixed(0))).toEqual([256, 256, 256]);
  });

  test.each([
    [1000, undefined, undefined],
    [30, Uint32Array.of(5, 1, 9, 2, 7), Uint32Array.of(0, 8, 3, 6, 4)],
    [150, Uint32Array.of(2, 0), Uint32Array.of(1, 3)],
  ])('that are cut down again cover the same bytes, with blocks of %d', (blockBytes, localBlocks, remoteBlocks) => {
    const bytes = blockBytes * (localBlocks?.length ?? 1);
    const slice = { localStart: 7, remoteStart: 11, blockBytes, localBlocks, remoteBlocks, bytes };
    const placesOf = (each) =>
      runsOf(each).flatMap(({ local, remote, length }) => range(length).map((at) => [local + at, remote + at]));
    const pieces = piecesOf(slice, 64);
    expect(pieces.flatMap(placesOf)).toEqual(placesOf(slice));
    expect(pieces.filter((piece) => piece.bytes > 64 || piece.bytes !== placesOf(piece).length)).toEqual([]);
  });

  test('that have grown arrive whole after the loss of their lane', async () => {
    const { client, served } = await lab.pairWithLanes();
    const [pool, mine] = [await lab.zeros(4 * MIB), await lab.random(4 * MIB)];
    const { token } = await served.lend(pool, { write: true });
    await client.write(mine.slice(0, 1), token);
    lanesOf(client).find(({ posts }) => posts).scale = 16;
    const write = jest.spyOn(QueuePair.prototype, 'write');
    standIn.failRequest();
    await client.write(mine, token);
    expect(write.mock.calls.map(([local]) => local.length / KIB)).toEqual([4096, ...Array(16).fill(256)]);
    expect(hashOf(pool.buffer)).toBe(hashOf(mine.buffer));
  });
});
