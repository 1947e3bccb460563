// Runs in: simulated, rxe, siw (--all)
const { RemoteMemory } = require('rdma-verbs');
const { collect, failure, useDevice } = require('../helpers/device');
const { driver, has } = require('../helpers/drivers');

const lab = useDevice();
const WRITABLE = { remoteWrite: true };

/** A window onto the middle of a region, which the peer has written through. */
async function bound(type) {
  const [peer, owner] = await lab.pair();
  const [source, region] = [lab.random(16), lab.domain.allocate(48, { windowBinding: true })];
  const window = lab.domain.createMemoryWindow({ type });
  expect(() => window.remote()).toThrow('not bound');
  await owner.bind(window, region.slice(16, 32), WRITABLE);
  const remote = window.remote();
  await peer.write(source, remote);
  const contents = Buffer.concat([Buffer.alloc(16), source.buffer, Buffer.alloc(16)]);
  expect(region.buffer).toEqual(contents);
  const expectRefused = async (where = remote) => {
    expect((await failure(peer.write(lab.random(16), where))).status).toBe('remoteAccessError');
    expect(region.buffer).toEqual(contents);
  };
  return { peer, owner, region, window, remote, expectRefused };
}

if (!has('memoryWindowType1', 'memoryWindowType2')) {
  test('windows are refused', async () => {
    expect((await failure(() => lab.domain.createMemoryWindow())).code).toBe('ERR_RDMA_UNSUPPORTED');
  });
} else {
  test.each([1, 2])('a type %i window grants nothing beyond its bounds', async (type) => {
    const { remote, expectRefused } = await bound(type);
    // rxe checks a window's key against the bounds of its whole region.
    await expectRefused(new RemoteMemory({ ...remote, address: remote.address + (driver.software ? 17n : 1n) }));
  });

  test.each([1, 2])('closing its region closes a type %i window and revokes it', async (type) => {
    const { region, window, expectRefused } = await bound(type);
    region.close();
    expect(window.closed).toBe(true);
    await expectRefused();
  });

  test('binding a type 1 window again revokes the old key, and frees the old region', async () => {
    const { owner, region, window, remote, expectRefused } = await bound(1);
    const other = lab.domain.allocate(8, { windowBinding: true });
    await owner.bind(window, other, WRITABLE);
    expect(window.remote()).toMatchObject({ address: other.remote().address, length: 8 });
    expect(window.remote().key).not.toBe(remote.key);
    region.close();
    expect(window.closed).toBe(false);
    await expectRefused();
  });

  test("after a local invalidation the peer's old key fails", async () => {
    const { owner, region, window, expectRefused } = await bound(2);
    await expect(owner.bind(window, region, WRITABLE)).rejects.toThrow('must be invalidated');
    await owner.invalidate(window);
    expect(() => window.remote()).toThrow('not bound');
    await expectRefused();
  });

  // Soft-RoCE's kernel crashes if it is asked to invalidate a window that is not bound.
  test('a window invalidated twice in one tick refuses the second, and can be bound and invalidated again', async () => {
    const { owner, region, window, expectRefused } = await bound(2);
    for (let round = 0; round < 2; round++) {
      if (round > 0) await owner.bind(window, region, WRITABLE);
      const [first, second] = await Promise.allSettled([owner.invalidate(window), owner.invalidate(window)]);
      expect([first.status, second.reason?.message]).toEqual(['fulfilled', expect.stringMatching('already being')]);
    }
    await expectRefused();
  });

  test('a second invalidation in a batch, or after one that was never polled, does not reach the device', async () => {
    const { window } = await bound(2);
    const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
    const [[first], [second]] = [await lab.pair({ completionQueue }, {}), await lab.pair({ completionQueue }, {})];
    for (const { batch } of [first, second]) batch.invalidate(0, window);
    for (const { batch } of [first, second]) batch.post();
    expect(() => first.batch.invalidate(0, window)).toThrow('already being');
    const statuses = (await collect(completionQueue, 2)).map(({ status }) => status);
    expect([second.state, statuses]).toEqual(['error', expect.arrayContaining(['localProtectionError'])]);
  });

  test("an invalidation that waited for room does not reach the device after the peer's", async () => {
    const { peer, owner, window, remote } = await bound(2);
    const stalled = Array.from({ length: owner.sendDepth }, () => owner.send([]));
    const late = failure(owner.invalidate(window));
    await Promise.all([owner.receive(), peer.send([], { invalidate: remote.key })]);
    for (const sent of stalled) void Promise.allSettled([sent, peer.receive()]);
    expect((await late).message).toMatch('invalidated already');
  });

  test('a send can invalidate, after which the window binds again under a new key', async () => {
    const { peer, owner, region, window, remote, expectRefused } = await bound(2);
    const [{ invalidatedKey }] = await Promise.all([owner.receive(), peer.send([], { invalidate: remote.key })]);
    expect(invalidatedKey).toBe(remote.key);
    await owner.bind(window, region.slice(16), { remoteRead: true });
    const copy = lab.target(32);
    await peer.read(copy, window.remote());
    expect(copy.buffer).toEqual(region.buffer.subarray(16));
    await expectRefused();
  });

  test('closing the queue pair that bound a type 2 window closes the window', async () => {
    const { owner, window } = await bound(2);
    owner.close();
    expect(window.closed).toBe(true);
  });

  test('a window bound twice in one tick refuses the second, and keeps the first range', async () => {
    const { owner, region, window } = await bound(1);
    const [first, second] = await Promise.allSettled([
      owner.bind(window, region.slice(0, 4)),
      owner.bind(window, region.slice(0, 9)),
    ]);
    expect([first.status, second.reason?.code, window.remote().length]).toEqual([
      'fulfilled',
      'ERR_RDMA_INVALID_STATE',
      4,
    ]);
  });

  test('windows work by batch', async () => {
    const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
    const [peer, owner] = await lab.pair({}, { completionQueue });
    const [source, region] = [lab.random(8), lab.domain.allocate(8, { windowBinding: true })];
    const window = lab.domain.createMemoryWindow();
    expect(() => owner.batch.bind(1, window, source, 0, 8)).toThrow('windowBinding');
    owner.batch.bind(1, window, region, 0, 8, WRITABLE);
    owner.batch.post();
    expect(await collect(completionQueue, 1)).toMatchObject([{ id: 1, operation: 'bind', status: 'success' }]);
    const remote = window.remote();
    await peer.write(source, remote);
    expect(region.buffer).toEqual(source.buffer);
    owner.batch.invalidate(2, window);
    owner.batch.post();
    expect(await collect(completionQueue, 1)).toMatchObject([{ id: 2, operation: 'invalidate', status: 'success' }]);
    expect((await failure(peer.write(source, remote))).status).toBe('remoteAccessError');
  });
}
