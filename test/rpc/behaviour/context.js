const { AsyncLocalStorage } = require('node:async_hooks');
const { once } = require('node:events');
const { breakRail, codeOf, latch, pause, readAll, until } = require('../peers');

module.exports = (lab) => {
  test('a handler has its metadata, its time and its identity, also when destructured', async () => {
    const handshake = ({ peerHandshake, identify }) => identify({ user: String(peerHandshake) });
    const about = (_, { metadata, remaining, peer }) => ({ metadata, left: remaining(), identity: peer.identity });
    const { client } = await lab.pair({ methods: { about }, handshake }, { handshake: 'reader' });
    expect(await client.call('about')).toEqual({ metadata: {}, left: undefined, identity: { user: 'reader' } });
    const got = await client.call('about', null, { timeout: 600_000, metadata: { tenant: 'ä', absent: undefined } });
    expect([Object.entries(got.metadata), got.left > 500_000, got.left <= 600_000]).toEqual([
      [['tenant', 'ä']],
      true,
      true,
    ]);
    await expect(client.call('about', null, { metadata: { count: 1 } })).rejects.toThrow('metadata.count');
    await expect(client.call('about', null, { metadata: { long: 'x'.repeat(9000) } })).rejects.toThrow('8192 bytes');
  });

  test("each handler starts in listen's context, and keeps its own through its items and its signal", async () => {
    const storage = new AsyncLocalStorage();
    const heard = latch();
    function enter(name, { signal }) {
      const before = storage.getStore();
      storage.enterWith(name);
      signal.addEventListener('abort', () => heard.open(storage.getStore()));
      return (async function* () {
        yield [before, storage.getStore()];
        if (name === 'waits') await once(signal, 'abort');
      })();
    }
    const server = await storage.run('listen', () => lab.listen({ methods: { enter } }));
    const client = await lab.connect(server);
    const waiting = client.stream('enter', 'waits');
    expect(await readAll(client.stream('enter', 'other'))).toEqual([[['listen', 'other']], 'ended']);
    expect((await waiting.next()).value).toEqual(['listen', 'waits']);
    await waiting.return();
    expect(await heard.opened).toBe('waits');
    storage.disable();
  });

  test.each([
    ['a cancel that crosses the result', 'ABORT_ERR'],
    ['a loss before the result is acknowledged', 'ECONNRESET'],
  ])('%s fires the signal, so that its lease can end', async (way, reason) => {
    const [pool, stop, lent] = [await lab.zeros(100), new AbortController(), latch()];
    async function open(_, { peer, signal, finished }) {
      const lease = await peer.lend(pool, { read: true });
      signal.addEventListener('abort', () => void lease.revoke());
      lent.open({ lease, signal, finished });
      return lease.token;
    }
    const { client, served } = await lab.pair({ methods: { open } });
    const resume = pause(client);
    const calling = codeOf(client.call('open', null, { signal: stop.signal }));
    const { lease, signal, finished } = await lent.opened;
    await until(() => served.stats().incomingCalls === 0);
    if (way.includes('cancel')) {
      stop.abort();
      resume();
    } else {
      breakRail(client, 0);
    }
    await Promise.all([lease.ended, finished]);
    expect([await calling, signal.reason.code, served.stats().leases]).toEqual([reason, reason, 0]);
  });

  test('finished resolves once the result is taken, and the signal then stays silent', async () => {
    const calls = [];
    const watch = (_, { signal, finished }) => void calls.push({ signal, finished });
    const { client, served } = await lab.pair({ methods: { watch } });
    // The first is acknowledged by the next call, the second by a timer, and the third by the close.
    await client.call('watch');
    await client.call('watch');
    await Promise.all(calls.map(({ finished }) => finished));
    await client.call('watch');
    await Promise.all([once(served, 'close'), client.close(), calls[2].finished]);
    expect(calls.map(({ signal }) => signal.aborted)).toEqual([false, false, false]);
  });
};
