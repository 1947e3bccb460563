// Runs in: simulated
// One connection's state must reach neither another connection nor a log.
const { AsyncLocalStorage } = require('node:async_hooks');
const diagnostics = require('node:diagnostics_channel');
const { once } = require('node:events');
const http = require('node:http');
const https = require('node:https');
const { text } = require('node:stream/consumers');
const { inspect } = require('node:util');
const rdma = require('rdma-verbs/net');
const { makeCertificate } = require('./certificate');
const { ADDRESS: host } = require('../helpers/drivers');
const { next, useSockets } = require('../helpers/sockets');

const lab = useSockets(rdma);
const identity = makeCertificate();
const trust = { ca: identity.cert, servername: 'localhost' };
const AGENTS = [
  ['http', http, rdma.Agent],
  ['https', https, rdma.HttpsAgent],
];

async function startWeb(web, handler = (_, response) => response.end('a')) {
  const server = web.createServer(identity, handler);
  lab.later(() => (server.close(), server.closeAllConnections()));
  await rdma.serve(server, { host });
  return lab.addressOf(server);
}

describe('async context', () => {
  const storage = new AsyncLocalStorage();
  afterEach(() => storage.disable());
  const storeAt = (emitter, name) => new Promise((resolve) => emitter.once(name, () => resolve(storage.getStore())));

  test("a socket's events have the context of its connect, whoever causes them", async () => {
    const server = await lab.serve({}, (socket) => socket.on('error', () => {}).write('a'));
    const socket = lab.own(storage.run('maker', () => new rdma.Socket()));
    const seen = Promise.all(['connect', 'data', 'timeout', 'error', 'close'].map((name) => storeAt(socket, name)));
    storage.run('own', () => socket.connect(lab.addressOf(server)));
    await once(socket, 'data');
    storage.run('other', () => socket.setTimeout(1));
    await once(socket, 'timeout');
    storage.run('other', () => socket.destroy(new Error('Enough')));
    expect(await seen).toEqual(Array(5).fill('own'));
  });

  test("a write that is cancelled calls back in its writer's context", async () => {
    const [client] = await lab.pair({}, { pauseOnConnect: true });
    const write = (resolve) => client.write(Buffer.alloc(4 << 20), ({ code }) => resolve([code, storage.getStore()]));
    const outcome = storage.run('writer', () => new Promise(write));
    storage.run('other', () => client.destroy());
    expect(await outcome).toEqual(['ECANCELED', 'writer']);
  });

  test('what a subscriber enters for a closing socket does not reach the code that closed it', async () => {
    const [client] = await lab.pair();
    const enter = () => storage.enterWith('subscriber');
    diagnostics.subscribe('rdma-verbs:net:close', enter);
    lab.later(() => diagnostics.unsubscribe('rdma-verbs:net:close', enter));
    expect(storage.run('other', () => (client.destroy(), storage.getStore()))).toBe('other');
  });

  test('a group and its channels close in the context of connectGroup', async () => {
    const server = await lab.serve();
    const group = await storage.run('own', () => rdma.connectGroup({ ...lab.addressOf(server), channels: 2 }));
    const seen = Promise.all([group, ...group.channels].map((emitter) => storeAt(emitter, 'close')));
    storage.run('other', () => group.channels[0].destroy(new Error('Enough')));
    expect(await seen).toEqual(['own', 'own', 'own']);
  });

  test('between equals, each side keeps its own', async () => {
    const servers = [await lab.serve(), await lab.serve()];
    const open = (side) => servers[side].connectGroup({ ...lab.addressOf(servers[1 - side]), id: 'pair', channels: 1 });
    const groups = await Promise.all([0, 1].map((side) => storage.run(side, open, side)));
    const seen = Promise.all(groups.map(({ channels }) => storeAt(channels[0], 'data')));
    // Bytes that come before a stream flows reach its listener in the context that added that, as in node:net.
    await new Promise(setImmediate);
    for (const { channels } of groups) channels[0].end('a');
    expect(await seen).toEqual([0, 1]);
  });

  test.each(AGENTS)('a request of %s on a reused socket has its own, and not the first', async (_, web, Agent) => {
    const agent = new Agent({ keepAlive: true, maxSockets: 1, ...trust });
    lab.later(() => agent.destroy());
    const address = await startWeb(web);
    const ask = async () => {
      const request = web.get({ ...address, agent });
      const onSocket = next(request, 'socket').then((socket) => storeAt(socket, 'data'));
      const onResponse = storeAt(
        request.on('response', (response) => response.resume()),
        'response',
      );
      await next(request, 'close');
      return Promise.all([onSocket, onResponse]);
    };
    // The second waits in the agent's queue, and the third finds the socket idle.
    const seen = await Promise.all([storage.run('a', ask), storage.run('b', ask)]);
    seen.push(await storage.run('c', ask));
    expect(seen.map(String)).toEqual(['a,a', 'b,b', 'c,c']);
  });

  test.each(AGENTS)("what a handler of %s enters does not reach another client's", async (_, web, Agent) => {
    const answer = ({ url }, response) => {
      const found = storage.getStore();
      storage.enterWith(url);
      response.end(found);
    };
    const address = await storage.run('server', startWeb, web, answer);
    const agent = new Agent(trust);
    const ask = async (path) => text(await next(web.get({ ...address, agent, path }), 'response'));
    const answers = [await ask('/a'), ...(await Promise.all([ask('/b'), ask('/c')]))];
    expect(answers).toEqual(['server', 'server', 'server']);
  });

  test('a connector calls back in the context of each attempt', async () => {
    const { port } = await startWeb(https);
    const connect = storage.run('maker', () => rdma.connector(trust));
    const attempt = (protocol) =>
      new Promise((resolve) =>
        connect({ hostname: host, port, protocol }, (_, socket) => resolve(lab.own(socket) && storage.getStore())),
      );
    const protocols = ['http:', 'https:'];
    expect(await Promise.all(protocols.map((name) => storage.run(name, attempt, name)))).toEqual(protocols);
  });
});

describe('console.log', () => {
  const TOKEN = 'open-sesame';
  const SECRETS = new RegExp(
    [TOKEN, Buffer.from(TOKEN).toString('hex').match(/../g).join(' '), 'PRIVATE KEY'].join('|'),
  );

  function expectSummary(value, pattern) {
    const shown = inspect(value, { depth: Infinity, showHidden: true });
    expect(shown.split('\n').length).toBeLessThan(14);
    expect(shown).not.toMatch(SECRETS);
    expect(shown).toMatch(pattern);
  }

  test('shows the state and the ends of a socket', async () => {
    expectSummary(new rdma.Socket(), /^Socket {.*bytesRead: 0/s);
    const [client, accepted, server] = await lab.pair({ handshake: TOKEN }, { handshake: TOKEN });
    expectSummary(client, new RegExp(`'open'.*'rdma'.*remote: '${host}:${server.address().port}'`, 's'));
    expectSummary(accepted, /^Socket {.*local:/s);
    expectSummary(client.destroy(), /'closed'/);
  });

  test('shows the size of a group', async () => {
    const server = await lab.serve({ handshake: TOKEN });
    const group = await rdma.connectGroup({ ...lab.addressOf(server), id: 'pair', channels: 3, handshake: TOKEN });
    expectSummary(group, /^ChannelGroup {.*'pair'.*channels: 3/s);
  });

  test('shows no key of a TLS client', async () => {
    const socket = lab.own(rdma.connectTls({ ...(await startWeb(https)), ...trust, ...identity, handshake: TOKEN }));
    await once(socket, 'secureConnect');
    expectSummary(socket, /^TLSSocket {.*authorized: true/s);
  });

  test.each(AGENTS)(
    'shows the pools of an agent for %s, and its request does not show the handshake',
    async (_, web, Agent) => {
      const agent = new Agent({ ...trust, ...identity, maxSockets: 1, handshake: TOKEN });
      const address = await startWeb(web);
      const requests = [web.get({ ...address, agent }), web.get({ ...address, agent })];
      const answers = Promise.all(requests.map(async (request) => text(await next(request, 'response'))));
      const shown = inspect(requests, { depth: Infinity });
      await answers;
      expect(shown).toMatch(/Agent {[^}]*sockets: 1,[^}]*requests: 1/);
      expect(shown).not.toContain(TOKEN);
      expectSummary(agent, /Agent {.*maxSockets: 1/s);
    },
  );
});
