// Runs in: simulated, rxe, siw (--all)
const { subscribe, unsubscribe } = require('node:diagnostics_channel');
const { once } = require('node:events');
const { pinnedMemory } = require('rdma-verbs');
const { eventually } = require('../helpers/device');
const { ADDRESS, DEVICE, driver } = require('../helpers/drivers');
const { until, useRpc } = require('./peers');

const [KIB, MIB] = [2 ** 10, 2 ** 20];
const lab = useRpc({ host: ADDRESS });

test('both sides count calls and their bytes, and a lender what it has served', async () => {
  const { server, client, served } = await lab.pair();
  const [pool, mine] = [await lab.random(100_000), await lab.zeros(100_000)];
  await client.call('echo', Buffer.alloc(1000));
  await client.call('echo', Buffer.alloc(200_000));
  const lease = await served.lend(pool, { read: true, write: true });
  await client.read(mine, lease.token);
  await until(() => server.stats().bytesReadByPeer === 100_000);
  await client.write(mine.slice(0, 7), lease.token);
  expect(server.stats()).toMatchObject({ peers: 1, tcpPeers: 0, leases: 1, lentBytes: 100_000, bufferedBytes: 0 });
  await client.release(lease.token);

  const bytes = { bytesSent: 201_000, bytesReceived: 201_000 };
  const totals = {
    ...bytes,
    callsMade: 0,
    callsServed: 2,
    bytesRead: 0,
    bytesReadByPeer: 100_000,
    bytesWrittenByPeer: 7,
  };
  expect(client.stats()).toMatchObject({ ...bytes, callsMade: 2, callsServed: 0, bytesRead: 100_000, bytesWritten: 7 });
  expect(served.stats()).toMatchObject(totals);
  await Promise.all([once(served, 'close'), client.close()]);
  expect(server.stats()).toMatchObject({ ...totals, peers: 0, totalPeers: 1, leases: 0, lentBytes: 0 });
});

test('what is pinned is told by purpose, and agrees with the kernel', async () => {
  const isIdle = () => Object.values({ ...pinnedMemory().byPurpose, other: 0 }).every((bytes) => bytes === 0);
  await until(isIdle);
  const before = pinnedMemory().byPurpose.other;
  const { client, served } = await lab.pair();
  const [pool, mine] = [await lab.random(MIB), await lab.zeros(256 * KIB)];
  const { token } = await served.lend(pool, { read: true });
  await client.read(mine, token);
  expect(pinnedMemory().byPurpose).toMatchObject({ connections: 48 * KIB, leases: MIB, memories: 256 * KIB });
  if (driver.software) expect(pinnedMemory().pinnedBytes - before).toBeGreaterThanOrEqual(MIB + 304 * KIB);
  if (driver.software) expect(pinnedMemory().byPurpose.other - before).toBeLessThanOrEqual(32 * KIB);

  const work = {
    staging: () => client.read(Buffer.alloc(10), token),
    snapshots: () => client.call('echo', Buffer.alloc(200_000)),
    landings: () => client.call('echo', Buffer.alloc(200_000)),
    windows: () => client.call('echo', Buffer.alloc(100_000)),
  };
  for (const [purpose, pinIt] of Object.entries(work)) {
    await eventually(async () => {
      await pinIt();
      expect([purpose, pinnedMemory().byPurpose[purpose] > 0]).toEqual([purpose, true]);
    });
  }
  await Promise.all([client.close(), mine.close()]);
  await until(isIdle);
});

test("a transfer's parts add up, and so do its rails", async () => {
  const { client, served } = await lab.pair({}, { rails: 2, sliceBytes: 4096 });
  const { token } = await served.lend(await lab.zeros(100_000), { write: true });
  const seen = [];
  const onTransfer = (stats) => seen.push(stats);
  subscribe('rdma-verbs:transfer', onTransfer);
  await client.write(Buffer.alloc(100_000), token);
  await client.read(Buffer.alloc(1), token).catch(() => {});
  await until(() => seen.length === 2).finally(() => unsubscribe('rdma-verbs:transfer', onTransfer));
  const [{ peer, rails, milliseconds, ...written }, refused] = seen;
  const parts = Object.keys(written).filter((name) => name.endsWith('Milliseconds'));
  expect(peer === client).toBe(true);
  expect(written).toMatchObject({
    direction: 'write',
    ofValue: false,
    bytes: 100_000,
    stagedBytes: 100_000,
    retries: 0,
  });
  expect(parts.reduce((sum, name) => sum + written[name], 0)).toBeCloseTo(milliseconds);
  expect([rails[0].device, rails.reduce((sum, { bytes }) => sum + bytes, 0)]).toEqual([DEVICE, 100_000]);
  expect([refused.error.code, refused.rails]).toEqual(['EACCES', []]);
});
