// What one peer's code does, and what a peer knows, stays with that peer.
const { AsyncLocalStorage } = require('node:async_hooks');
const { subscribe, unsubscribe } = require('node:diagnostics_channel');
const { once } = require('node:events');
const { inspect } = require('node:util');
const { codeOf, until } = require('../peers');

module.exports = (lab) => {
  test("every callback starts in the context of `listen`, whatever another peer's has entered", async () => {
    const storage = new AsyncLocalStorage();
    const seen = [];
    const note = (place) => () => {
      seen.push(`${place}: ${storage.getStore()}`);
      storage.enterWith(`entered by ${place}`);
    };
    const methods = {
      enter: note('method'),
      wait(_, { signal }) {
        signal.addEventListener('abort', note('signal'));
        return once(signal, 'abort');
      },
    };
    const server = await storage.run('listen', () => lab.listen({ methods, handshake: note('handshake') }));
    server.on('peer', (peer) => peer.on('close', note('close'))).on('peer', note('peer'));
    const onCall = ({ direction }) => direction === 'incoming' && note('channel')();
    subscribe('rdma-verbs:rpc:call', onCall);
    lab.keep({ close: () => (unsubscribe('rdma-verbs:rpc:call', onCall), storage.disable()) });

    const clients = [await lab.connect(server), await lab.connect(server)];
    for (const client of clients) await client.call('enter');
    await Promise.all([...clients, ...clients].map((client) => client.call('enter')));
    const waiting = clients.map((client) => codeOf(client.call('wait')));
    await until(() => server.peers.every((peer) => peer.stats().incomingCalls === 1));
    await Promise.all([...clients.map((client) => client.close()), ...waiting]);
    await until(() => seen.filter((line) => line.startsWith('close')).length === 2);
    const places = ['channel', 'close', 'handshake', 'method', 'peer', 'signal'];
    expect([...new Set(seen)].sort()).toEqual(places.map((place) => `${place}: listen`));
  });

  test('each object inspects as a few lines, with no secret, handshake or key', async () => {
    let call;
    const methods = { keep: (_, given) => void (call = given) };
    const { server, client, served } = await lab.pair({ methods, handshake: 'password' }, { handshake: 'password' });
    await client.call('keep');
    const memory = await lab.zeros(4096);
    const lease = await served.lend(memory, { read: true });
    const { secret } = client.session.terms;
    for (const object of [server, client, served, call, memory, memory.slice(1), lease]) {
      const shown = inspect(object, { depth: Infinity, showHidden: true });
      expect(shown).not.toMatch(new RegExp(`${secret}|70 61 73 73|key`, 'i'));
      expect(shown.split('\n').length).toBeLessThan(12);
    }
    expect(inspect(client)).toContain(`transport: '${client.transport}'`);
    // Loggers that do not ask `inspect` walk through the fields.
    expect(JSON.stringify([server, client, served, lease])).not.toMatch(new RegExp(`${secret}|112,97,115,115`));
  });
};
