const { once } = require('node:events');
const { codeOf, hashOf, latch, range, readAll, until } = require('../peers');

module.exports = (lab) => {
  test('a closing server finishes its calls and takes no others, until its signal', async () => {
    let finish;
    const slow = () => new Promise((resolve) => (finish = () => resolve(Buffer.alloc(300_000, 7))));
    const { server, client, served } = await lab.pair({ methods: { slow } });
    const other = await lab.connect(server);
    const [calling, hanging] = [client.call('slow'), codeOf(other.call('hang'))];
    await until(() => server.peers.every((peer) => peer.stats().incomingCalls === 1));
    const stop = new AbortController();
    const [closing, closed] = [server.close({ signal: stop.signal }), once(client, 'close')];
    await expect(client.call('echo')).rejects.toMatchObject({ code: 'ERR_RDMA_CLOSED', notRun: true });
    expect(await codeOf(lab.connect(server))).toBe('ECONNREFUSED');
    finish();
    expect((await calling).equals(Buffer.alloc(300_000, 7))).toBe(true);
    expect(await closed).toEqual([undefined]);
    expect([served.closed, other.closed]).toEqual([true, false]);
    stop.abort();
    await closing;
    expect(await hanging).toBe('ECONNRESET');
  });

  test('each peer hears of it, and a stream, an input and a nested call all finish', async () => {
    const gate = latch();
    async function* slowly() {
      yield 0;
      await gate.opened;
      yield* [1, 2];
    }
    const methods = {
      slowly,
      collect: (_, { input }) => readAll(input),
      outer: (_, { peer }) => gate.opened.then(() => peer.call('middle')),
    };
    const middle = (_, { peer }) => peer.call('echo', 'inner');
    const { server, client, served } = await lab.pair({ methods }, { methods: { middle } });
    const work = [
      readAll(client.stream('slowly')),
      client.call('collect', null, { input: slowly() }),
      client.call('outer'),
    ];
    await until(() => served.stats().incomingCalls === 3);
    const [closing, closed] = [server.close(), once(client, 'close')];
    await once(client, 'draining');
    gate.open();
    expect(await Promise.all(work)).toEqual([[range(3), 'ended'], [range(3), 'ended'], 'inner']);
    await closing;
    expect(await closed).toEqual([undefined]);
  });

  test.each(['client', 'server'])("the %s's read of a lease finishes", async (reader) => {
    const { server, client, served } = await lab.pair({ sliceBytes: 4096 }, { sliceBytes: 4096 });
    const [lender, borrower] = reader === 'client' ? [served, client] : [client, served];
    const [pool, mine] = [await lab.random(2 ** 20), await lab.zeros(2 ** 20)];
    const { token } = await lender.lend(pool, { read: true });
    await Promise.all([borrower.read(mine, token), server.close()]);
    expect(hashOf(mine.buffer)).toBe(hashOf(pool.buffer));
  });

  test('so does the read of a token that the last result brings', async () => {
    const [pool, mine] = [await lab.random(2 ** 18), await lab.zeros(2 ** 18)];
    let closing;
    async function open(_, { peer }) {
      closing = server.close();
      return (await peer.lend(pool, { read: true })).token;
    }
    const { server, client } = await lab.pair({ methods: { open } });
    await client.read(mine, await client.call('open'));
    expect(hashOf(mine.buffer)).toBe(hashOf(pool.buffer));
    await closing;
  });

  test('every call either runs or says that it did not', async () => {
    const ran = new Set();
    let closing;
    function run([number]) {
      ran.add(number);
      if (number === 20) closing = server.close();
    }
    const { server, client } = await lab.pair({ methods: { run }, maxCalls: 16 });
    const calls = range(100).map((number) => client.call('run', [number, Buffer.alloc(number % 7 ? 1 : 40_000)]));
    const outcomes = await Promise.allSettled(calls);
    const expected = range(100).map((number) => (ran.has(number) ? 'ran' : true));
    expect(outcomes.map(({ status, reason }) => (status === 'fulfilled' ? 'ran' : reason.notRun))).toEqual(expected);
    expect(ran.size).toBeLessThan(50);
    await closing;
  });

  test('calls that wait for a peer to reconnect are counted and bounded, and each failed dial is told', async () => {
    const { server, client } = await lab.pair({}, { reconnect: true, maxBufferedBytes: 2 ** 20 });
    const { port } = server.address();
    await Promise.all([once(client, 'disconnect'), server.close()]);
    const calls = range(1000).map(() => client.call('echo', Buffer.alloc(4000)));
    const outcomes = Promise.all(calls.map(codeOf));
    const waiting = client.stats().outgoingCalls;
    expect([waiting > 200, waiting * 4000 <= 2 ** 20]).toEqual([true, true]);
    await expect(calls[999]).rejects.toMatchObject({ code: 'ERR_RDMA_LIMIT', limit: 2 ** 20, notRun: true });
    await expect(client.call('echo', 1, { timeout: 5 })).rejects.toMatchObject({ code: 'ETIMEDOUT', notRun: true });
    expect((await once(client, 'reconnectError'))[0].code).toBe('ECONNREFUSED');
    await lab.listen({ port });
    expect(await outcomes).toEqual(range(1000).map((index) => (index < waiting ? 'resolved' : 'ERR_RDMA_LIMIT')));
  });
};
