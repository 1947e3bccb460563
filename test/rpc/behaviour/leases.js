const { once } = require('node:events');
const { RemoteMemory } = require('rdma-verbs');
const { codeOf, hashOf, lanesOf, until } = require('../peers');

const BOTH = { read: true, write: true };

module.exports = (lab) => {
  test('a lease ends by revoke, by its timeout, with its memory and with its peer', async () => {
    const { client, served } = await lab.pair({ maxLeases: 4, maxLentBytes: 4100 });
    const [pool, other, mine] = [await lab.zeros(1000), await lab.zeros(1000), await lab.random(1000)];
    const [revoked, closed, last] = await Promise.all([pool, other, pool].map((memory) => served.lend(memory, BOTH)));
    await expect(served.lend(await lab.zeros(1101), BOTH)).rejects.toMatchObject({
      code: 'ERR_RDMA_LIMIT',
      limit: 4100,
    });
    const timing = served.lend(pool, { write: true, timeout: 10 });
    await expect(served.lend(pool.slice(0, 1), BOTH)).rejects.toMatchObject({ code: 'ERR_RDMA_LIMIT', limit: 4 });
    const timed = await timing;
    await Promise.all([revoked.revoke(), other.close(), timed.ended, closed.ended]);
    for (const { token } of [revoked, closed, timed]) {
      expect(await codeOf(client.write(mine, token))).toBe('ERR_RDMA_LEASE_ENDED');
    }
    expect(await codeOf(served.lend(other, BOTH))).toBe('ERR_RDMA_CLOSED');
    expect([pool.buffer.some(Boolean), other.buffer.some(Boolean)]).toEqual([false, false]);
    expect(served.stats()).toMatchObject({ leases: 1, lentBytes: 1000 });
    await client.write(mine, last.token);
    expect(hashOf(pool.buffer)).toBe(hashOf(mine.buffer));
    await Promise.all([client.close(), last.ended, once(served, 'close')]);
    expect(served.stats()).toMatchObject({ leases: 0, lentBytes: 0 });
  });

  test.each(['read', 'write'])('a %s under way ends with its lease, and other transfers go on', async (way) => {
    const { client, served } = await lab.pairWithLanes(
      { revokeTimeout: 20_000 },
      { sliceBytes: 4096, revokeTimeout: 20_000 },
    );
    const [pool, mine, spare] = [await lab.zeros(2 ** 16), await lab.zeros(2 ** 16), await lab.random(100_000)];
    const [lease, kept] = [await served.lend(pool, BOTH), await served.lend(spare, BOTH)];
    const [copy, lanes] = [await lab.zeros(spare.length), lanesOf(client).map(({ id }) => id)];
    const everything = Array(100_000).fill(0);
    const blocks = { blockBytes: pool.length, localBlocks: everything, remoteBlocks: everything };
    const [moving, copying] = [codeOf(client[way](mine, lease.token, blocks)), client.read(copy, kept.token)];
    await client.call('echo');
    await lease.revoke();
    pool.buffer.fill(1);
    expect(await moving).toBe('ERR_RDMA_LEASE_ENDED');
    await copying;
    expect([pool.buffer.includes(0), mine.buffer.includes(1)]).toEqual([false, false]);
    expect([hashOf(copy.buffer), lanesOf(client).map(({ id }) => id)]).toEqual([hashOf(spare.buffer), lanes]);
  });

  // The borrower's own table is falsified, so that only the lender's side can refuse: with RDMA, its device.
  test("a forged, widened, ended or another peer's token reaches nothing", async () => {
    const { server, client, served } = await lab.pair();
    const stranger = await lab.connect(server);
    const [pool, mine] = [await lab.random(3 * 4096), await lab.zeros(4096)];
    const before = hashOf(pool.buffer);
    const borrow = async (borrower, lender, rights) => {
      const lease = await lender.lend(pool.slice(4096, 4196), rights);
      await borrower.call('echo');
      return { lease, id: lease.token.id, known: borrower.session.borrower.leases.get(lease.token.id) };
    };
    const altered = ({ id, known }, change) => {
      const keys = known.keys.map((key) => new RemoteMemory({ ...key, ...change(key) }));
      return { id, known: { ...known, keys, length: change({ key: 0 }).length ?? known.length } };
    };
    const [open, readOnly, ended] = await Promise.all(
      [BOTH, { read: true }, BOTH].map((it) => borrow(client, served, it)),
    );
    const foreign = await borrow(stranger, server.peers[1], BOTH);
    await ended.lease.revoke();
    const attempts = [
      ['write', { ...altered(open, ({ key }) => ({ key: (key ^ 0x55) >>> 0 })), id: 1 }],
      ['write', altered(open, () => ({ length: 101 }))],
      ['read', altered(open, () => ({ length: 4096 }))],
      ['write', { id: readOnly.id, known: { ...readOnly.known, rights: 3 } }],
      ['write', ended],
      ['read', foreign],
    ];
    for (const [way, { id, known }] of attempts) {
      const isUsable = ({ posts, peer }) => posts && peer !== undefined;
      await until(() => lanesOf(client).some(isUsable));
      const lane = lanesOf(client).find(isUsable);
      client.session.borrower.leases.set(id, known);
      const stop = new AbortController();
      const moving = codeOf(client[way](mine.slice(0, known.length), { id }, { signal: stop.signal }));
      // The refusal costs the lane. That spares this test the retries.
      void lane.lost.promise.then(() => stop.abort());
      expect(['ABORT_ERR', 'ERR_RDMA_COMPLETION']).toContain(await moving);
      expect([hashOf(pool.buffer), mine.buffer.some(Boolean)]).toEqual([before, false]);
    }
    client.session.borrower.leases.set(open.id, open.known);
    await client.read(mine.slice(0, 100), open.lease.token);
    expect(mine.buffer.compare(pool.buffer, 4096, 4196, 0, 100)).toBe(0);
  });
};
