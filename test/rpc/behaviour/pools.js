const { once } = require('node:events');
const { setTimeout: delay } = require('node:timers/promises');
const { codeOf, latch, range, readAll, until } = require('../peers');

module.exports = (lab, slow) => {
  const listenAs = (name, options) => lab.listen({ ...options, methods: { name: () => name, ...options?.methods } });

  test('a key waits for the first dial of its own server, though another is up sooner', async () => {
    const slow = latch();
    const gates = [undefined, () => slow.opened];
    const servers = await Promise.all(
      gates.map((handshake, index) => lab.listen({ handshake, methods: { name: () => index } })),
    );
    const pool = lab.pool(servers);
    const homes = () => Promise.all(range(30).map((key) => pool.call('name', null, { key: `user ${key}` })));
    const [began, early] = [Date.now(), homes()];
    expect(await pool.call('name')).toBe(0);
    slow.open();
    await until(() => pool.peers.length === 2);
    // A guest can stand still for longer than a key waits.
    const isInTime = Date.now() - began < 4000;
    const [before, after] = [await early, await homes()];
    expect(before.filter((home, key) => isInTime && home !== after[key])).toEqual([]);
    expect(new Set(after).size).toBe(2);
  });

  test('a pool takes the least busy server, or that of a key, and moves only the keys of one that goes', async () => {
    const gate = latch();
    const servers = await Promise.all(range(3).map((name) => listenAs(name, { methods: { wait: () => gate.opened } })));
    const pool = lab.pool(servers);
    await until(() => pool.peers.length === 3);
    const waiting = [pool.call('wait'), pool.call('wait')];
    const idle = pool.peers.findIndex((peer) => peer.stats().outgoingCalls === 0);
    for (let count = 0; count < 4; count++) expect(await pool.call('name')).toBe(idle);
    gate.open();
    await Promise.all(waiting);
    expect(await readAll(pool.stream('each', [1, 2]))).toEqual([[1, 2], 'ended']);

    const homes = () => Promise.all(range(60).map((key) => pool.call('name', null, { key: `user ${key}` })));
    const before = await homes();
    expect([new Set(before).size, await homes()]).toEqual([3, before]);
    await servers[0].close();
    const after = await homes();
    expect(after.filter((home, key) => home === 0 || (before[key] !== 0 && home !== before[key]))).toEqual([]);
  });

  test('it needs no server to be up, and its calls wait for one', async () => {
    const gone = await lab.listen();
    const pool = await gone.close().then(() => lab.pool([gone]));
    const calling = pool.call('name');
    expect((await once(pool, 'connectError'))[0].code).toBe('ECONNREFUSED');
    await expect(pool.call('name', null, { timeout: 5 })).rejects.toMatchObject({ code: 'ETIMEDOUT', notRun: true });
    await listenAs('late', { port: gone.address().port });
    expect(await calling).toBe('late');
    await pool.close();
    await expect(pool.call('name')).rejects.toMatchObject({ code: 'ERR_RDMA_CLOSED', notRun: true });
  });

  test('its calls nest as those of a peer do', async () => {
    const server = await lab.listen({ methods: { outer: (_, { peer }) => peer.call('middle') }, maxCalls: 1 });
    const pool = lab.pool([server], { methods: { middle: () => pool.call('echo', 'inner') } });
    expect(await pool.call('outer')).toBe('inner');
  });

  test('it never sends again a call that may have run, and does not wait for servers that refuse it', async () => {
    const crash = jest.fn((_, { peer }) => void peer.close());
    const servers = await Promise.all(range(2).map(() => lab.listen({ methods: { crash } })));
    const pool = lab.pool(servers);
    await until(() => pool.peers.length === 2);
    expect(await codeOf(pool.call('crash'))).toBe('ECONNRESET');
    await pool.call('echo');
    expect(crash).toHaveBeenCalledTimes(1);
    const refused = lab.pool([await lab.listen({ handshake: ({ refuse }) => refuse('Wrong word') })]);
    await expect(refused.call('echo')).rejects.toMatchObject({ code: 'ERR_RDMA_REJECTED', notRun: true });
  });

  test('three servers are restarted in turn under load, and no call fails or runs twice', async () => {
    const runs = [];
    const servedBy = new Set();
    const methodsOf = (name) => ({
      run: ([serial]) => (runs[serial]++, servedBy.add(name), serial % 2 ? delay(2, serial) : serial),
      async *count([serial]) {
        runs[serial]++;
        for (const number of range(3)) yield delay(1, number);
      },
    });
    const servers = await Promise.all(
      range(3).map((index) => lab.listen({ methods: methodsOf(`old ${index}`), maxCalls: 3 })),
    );
    const pool = lab.pool(servers);
    let isDone = false;
    async function work(worker) {
      while (!isDone) {
        const serial = runs.push(0) - 1;
        const argument = [serial, Buffer.alloc(serial % 9 ? 1 : 20_000)];
        if (worker === 0) expect(await readAll(pool.stream('count', argument))).toEqual([range(3), 'ended']);
        else expect(await pool.call('run', argument, worker % 2 ? { key: `${serial}` } : {})).toBe(serial);
        // An emulated guest needs some time for connecting too.
        if (slow) await delay(20);
      }
    }
    async function restartAll() {
      await until(() => servedBy.size === 3);
      for (const [index, server] of servers.entries()) {
        await server.close();
        await lab.listen({ port: server.address().port, methods: methodsOf(`new ${index}`), maxCalls: 3 });
        await until(() => servedBy.has(`new ${index}`));
      }
    }
    await Promise.all([...range(slow ? 4 : 16).map(work), restartAll().finally(() => (isDone = true))]).finally(
      () => (isDone = true),
    );
    expect([...new Set(runs)]).toEqual([1]);
  });
};
