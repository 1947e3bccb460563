// Runs in: rpc-faults
const { once } = require('node:events');
const { setTimeout: delay } = require('node:timers/promises');
const { standIn } = require('../stand-in/control');
const { ADDRESS, driver } = require('../helpers/drivers');
const { breakRail, codeOf, hashOf, lanesOf, openLanes, railStates, until, useRpc } = require('./peers');

const lab = useRpc({ host: ADDRESS, sliceBytes: 4096 });
afterEach(() => standIn.restore());

const BOTH = { read: true, write: true };
const laneOf = (peer, index = 0) => lanesOf(peer)[index].connection.queuePair;
const linkOf = (peer, index = 0) => peer.session.rails.at(index).link.queuePair;

/** A lease whose memories are registered, and whose lanes are ready on both sides. */
async function lent(serverOptions, clientOptions) {
  const ends = await lab.pairWithLanes(serverOptions, clientOptions);
  const [pool, mine] = [await lab.zeros(65_536), await lab.random(65_536)];
  const lease = await ends.served.lend(pool, BOTH);
  await ends.client.write(mine, lease.token);
  await ends.client.call('echo');
  pool.buffer.fill(0);
  return { ...ends, pool, mine, lease, token: lease.token };
}

test('after a lane is lost, nothing is posted until the target has closed its end', async () => {
  const { client, served, pool, mine, token } = await lent({}, { lanes: 2 });
  // The next slice takes the lane that came up first, which need not be the first that was dialled.
  const next = client.session.lanes.choose(4096);
  const [lane, link] = [next.connection.queuePair, linkOf(client)];
  const far = lanesOf(served).find(({ id }) => id === next.id).connection.queuePair;
  standIn.hold(link);
  standIn.lose('disconnect');
  standIn.failRequest({ queuePair: lane });
  const writing = client.write(mine.slice(0, 4096), token);
  await until(() => lane.closed);
  const later = client.write(mine.slice(4096), token, { offset: 4096 });
  await delay(50);
  expect([far.closed, pool.buffer.some(Boolean)]).toEqual([false, false]);
  standIn.release(link);
  await Promise.all([writing, later]);
  expect([far.closed, hashOf(pool.buffer)]).toEqual([true, hashOf(mine.buffer)]);
});

test('an aborted transfer settles only when none of its slices is posted on an open lane', async () => {
  const { client, pool, mine, token } = await lent({}, { lanes: 2, revokeTimeout: 100 });
  const [failing, slow] = [laneOf(client, 0), laneOf(client, 1)];
  standIn.hold(slow);
  standIn.failRequest({ queuePair: failing, overtake: true });
  expect(await codeOf(client.write(mine.slice(0, 8192), token, { timeout: 20 }))).toBe('ETIMEDOUT');
  expect([failing.closed, slow.closed]).toEqual([true, true]);
  await client.write(mine, token);
  expect(hashOf(pool.buffer)).toBe(hashOf(mine.buffer));
});

test.each([false, true])(
  'a revoke cuts the lanes of a peer that does not drain, with trustPeers %s',
  async (trustPeers) => {
    const { client, pool, mine, lease } = await lent({ trustPeers, revokeTimeout: 20 }, { revokeTimeout: 60_000 });
    const [lane, link] = [laneOf(client), linkOf(client)];
    for (const queuePair of [lane, link]) standIn.hold(queuePair);
    standIn.lose('disconnect');
    const writing = codeOf(client.write(mine, lease.token));
    await lease.revoke();
    standIn.restore();
    expect([await writing, await client.call('echo', 1), pool.buffer.some(Boolean)]).toEqual([
      'ERR_RDMA_LEASE_ENDED',
      1,
      false,
    ]);
  },
);

test('a registration that the driver will not close costs the peer, before the lease ends', async () => {
  const { served, lease } = await lent();
  const lane = laneOf(served);
  standIn.failCall('ibv_dereg_mr', 'EBUSY');
  await lease.revoke();
  expect([served.closed, lane.closed]).toEqual([true, true]);
});

test('memory that cannot be registered fails one lease or transfer', async () => {
  const { client, served, token } = await lent();
  const memory = await lab.zeros(100);
  for (const action of [() => served.lend(memory, BOTH), () => client.write(memory, token)]) {
    standIn.failCall('ibv_reg_mr', 'EFAULT');
    expect(await codeOf(action())).toBe('EFAULT');
    await action();
  }
  expect(served.stats().leases).toBe(2);
});

test('a local fault is not passed from rail to rail', async () => {
  const { client, mine, token } = await lent({}, { rails: 2 });
  const lanes = [laneOf(client, 0), laneOf(client, 1)];
  standIn.failRequest({ status: 'localProtectionError' });
  await expect(client.write(mine.slice(0, 10), token)).rejects.toMatchObject({ status: 'localProtectionError' });
  expect([lanes.filter(({ closed }) => closed).length, railStates(client)]).toEqual([1, ['up', 'up']]);
});

test('a slow rail gets fewer slices, and a silent one is given up and dialled again', async () => {
  const { client, pool, mine, token } = await lent({ railTimeout: 200 }, { rails: 2, railTimeout: 200 });
  const { rail, connection } = lanesOf(client).find((lane) => lane.rail.index === 0);
  for (const queuePair of [connection.queuePair, linkOf(client)]) standIn.hold(queuePair);
  standIn.hold(standIn.peerOf(linkOf(client)));
  const before = client.stats().rails[1].bytesWritten;
  const work = Promise.all([client.write(mine, token), client.call('echo', 1)]);
  await until(() => client.stats().rails[1].bytesWritten >= before + mine.length - 4 * 4096);
  await work;
  expect([rail.isUp, hashOf(pool.buffer)]).toEqual([false, hashOf(mine.buffer)]);
  await until(() => String(railStates(client)) === 'up,up');
});

test('a lane that stalls under a live link is replaced', async () => {
  const { client, pool, mine, token } = await lent({}, { railTimeout: 50 });
  standIn.hold(laneOf(client));
  await client.write(mine, token);
  expect(hashOf(pool.buffer)).toBe(hashOf(mine.buffer));
});

test('a client that reconnects has its old session ended first', async () => {
  const { server, client, served } = await lent({}, { reconnect: true });
  const old = laneOf(served);
  for (const queuePair of [laneOf(client), linkOf(client)]) standIn.cut(queuePair);
  const wasClosed = once(server, 'peer').then(() => old.closed);
  breakRail(client, 0);
  await delay(5);
  expect([served.closed, await wasClosed]).toEqual([false, true]);
});

test('closing memory ends its transfers and frees its registrations', async () => {
  const { client, mine, pool, token } = await lent();
  const { regions } = standIn.counts();
  const writing = codeOf(client.write(mine, token));
  await mine.close();
  expect([await writing, standIn.counts().regions]).toEqual(['ERR_RDMA_CLOSED', regions - 1]);
  await pool.close();
  expect(standIn.counts().regions).toBe(regions - 2);
});

test('with trustPeers, all leases of a memory share one registration', async () => {
  const server = await lab.listen({ trustPeers: true });
  for (let count = 0; count < 3; count++) await openLanes(await lab.connect(server));
  const pool = await lab.zeros(1000);
  const { regions } = standIn.counts();
  await Promise.all(server.peers.map((peer, index) => peer.lend(pool.slice(index), { read: true })));
  expect(standIn.counts().regions).toBe(regions + 1);
});

test('an idle peer stops probing', async () => {
  await lent({ railTimeout: 40 }, { railTimeout: 40 });
  await until(async () => {
    const { requests } = standIn.counts();
    await delay(200);
    return standIn.counts().requests === requests;
  });
});

if (driver.iwarp) {
  test('a read counts only if its lease is known to have outlived it', async () => {
    const { client, mine, lease } = await lent({ revokeTimeout: 60_000 });
    standIn.hold(linkOf(client));
    const reading = codeOf(client.read(mine, lease.token));
    await until(() => client.stats().rails[0].bytesRead === mine.length);
    const revoking = lease.revoke();
    standIn.restore();
    expect([await reading, await revoking]).toEqual(['ERR_RDMA_LEASE_ENDED', undefined]);
  });
}

if (driver.readsNeedRemoteWrite) {
  test("a read never opens the user's memory to the peer", async () => {
    const { client, pool, mine, token } = await lent();
    pool.buffer.fill(9);
    standIn.hold(laneOf(client));
    const reading = client.read(mine, token, { blockBytes: 100, localBlocks: [0, 1, 50], remoteBlocks: [3, 4, 5] });
    await until(() => lanesOf(client)[0].connection.hasUnposted);
    const regions = await Promise.all([...lanesOf(client)[0].connection.domain.pins].map(({ made }) => made));
    expect(regions.map(({ registration }) => registration.access & 2)).toEqual([0]);
    standIn.restore();
    await reading;
    expect([mine.buffer.subarray(0, 200), mine.buffer.subarray(5000, 5100)]).toEqual(
      [200, 100].map((length) => Buffer.alloc(length, 9)),
    );
  });
}

test('a token may be used before its lease or its key has come', async () => {
  const { client, served, mine } = await lent();
  const pool = await lab.random(mine.length);
  const { borrower } = client.session;
  const { acceptKey } = borrower;
  let between;
  borrower.acceptKey = (...values) => {
    between = client.read(mine.slice(100), token, { offset: 100 });
    acceptKey.apply(borrower, values);
  };
  const { token } = await served.lend(pool, BOTH);
  await client.read(mine.slice(0, 100), token);
  await between;
  expect(hashOf(mine.buffer)).toBe(hashOf(pool.buffer));
});
