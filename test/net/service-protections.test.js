// Runs in: simulated, rxe, siw (--all)
// What Node's own sockets, agents and servers protect a program from, ours must too.
const { once } = require('node:events');
const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');
const tcp = require('node:net');
const { text } = require('node:stream/consumers');
const { setImmediate: nextTurn } = require('node:timers/promises');
const tls = require('node:tls');
const rdma = require('../helpers/with-setup').withSetup(require('rdma-verbs/net'));
const { makeCertificate } = require('./certificate');
const { eventually } = require('../helpers/device');
const { ADDRESS: host, driver, testLogic } = require('../helpers/drivers');
const { next, outcomeOf, useSockets } = require('../helpers/sockets');

const lab = useSockets(rdma);
const identity = makeCertificate();
const trust = { ca: identity.cert, servername: 'localhost' };
const STRAY = 'HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray';

function ignore() {}

async function start(server, options) {
  lab.later(() => (server.close(), server.closeAllConnections?.()));
  await rdma.serve(server, { host, ...options });
  return { host, port: server.address().port };
}

function own(agent) {
  lab.later(() => agent.destroy());
  return agent;
}

const get = async (web, options) => text((await once(web.get(options), 'response'))[0]);

describe.each([
  ['http', http, rdma.Agent],
  ['https', https, rdma.HttpsAgent],
])('an agent for %s', (name, web, Agent) => {
  // A thread is slow to start in a guest, and TLS changes nothing that a driver decides.
  const testOnDriver = name === 'http' ? test : testLogic;

  testOnDriver('does not take bytes that came while it was busy for the next response', async () => {
    // The server is in a thread of its own, so that it can send while this one is blocked.
    const script = async (net, { name, identity, host, STRAY, shared }, report) => {
      const flags = new Int32Array(shared);
      const server = require(`node:${name}`).createServer(identity, ({ url }, response) => response.end(url));
      server.keepAliveTimeout = 0;
      const raw = new Promise((resolve) => server.once('connection', resolve));
      server.once('request', async ({ socket }) => {
        await Atomics.waitAsync(flags, 0, 0).value;
        await new Promise((resolve) => socket.write(STRAY, resolve));
        // The end is confirmed only once all before it has arrived.
        (await raw).end(() => (Atomics.store(flags, 1, 1), Atomics.notify(flags, 1)));
      });
      await net.serve(server, { host });
      report(server.address().port);
    };
    const flags = new Int32Array(new SharedArrayBuffer(8));
    const { worker } = lab.startWorker(script, { name, identity, host, STRAY, shared: flags.buffer });
    const [port] = await once(worker, 'message');
    const target = { host, port, agent: own(new Agent({ keepAlive: true, ...trust })) };
    expect(await get(web, { ...target, path: '/a' })).toBe('/a');
    await eventually(() => expect(Object.values(target.agent.freeSockets).flat()).toHaveLength(1));
    Atomics.store(flags, 0, 1);
    Atomics.notify(flags, 0);
    expect(Atomics.wait(flags, 1, 0, 120_000)).not.toBe('timed-out');
    expect([await get(web, { ...target, path: '/b' }), await get(web, { ...target, path: '/c' })]).toEqual([
      '/b',
      '/c',
    ]);
  });

  testLogic('closes an idle socket that gets bytes, and reuses one that does not', async () => {
    const accepted = [];
    const server = web.createServer({ ...identity, keepAliveTimeout: 0 }, ({ url, socket }, response) => {
      accepted.push(socket);
      response.end(url);
    });
    const target = { ...(await start(server)), agent: own(new Agent({ keepAlive: true, maxSockets: 1, ...trust })) };
    await Promise.all([get(web, target), get(web, target)]);
    expect(accepted[1]).toBe(accepted[0]);
    accepted[0].write(STRAY);
    await eventually(() => expect(accepted[0].destroyed).toBe(true));
    expect(await get(web, { ...target, path: '/b' })).toBe('/b');
  });

  testLogic('takes times that are too long for a timer, as its server does', async () => {
    const server = web.createServer(identity, ({ url }, response) => response.end(url));
    server.timeout = server.keepAliveTimeout = 2 ** 31;
    const agent = own(new Agent({ keepAlive: true, keepAliveMsecs: Infinity, timeout: 2 ** 31, ...trust }));
    const target = { ...(await start(server)), agent };
    expect([await get(web, target), await get(web, target)]).toEqual(['/', '/']);
  });

  testLogic('refuses a Unix socket or a proxy, where it would send the request somewhere else', () => {
    expect(() => new Agent({ socketPath: 'a.sock' })).toThrow(/socketPath/);
    expect(() => web.get({ socketPath: 'a.sock', agent: new Agent(), host, port: 1 }).on('error', ignore)).toThrow(
      /socketPath/,
    );
    expect(() => new Agent({ proxyEnv: { [`${name}_proxy`]: `http://${host}:1` } })).toThrow(/bypass the proxy/);
    expect(new Agent({ proxyEnv: {} })).toBeInstanceOf(Agent);
  });
});

describe('serve', () => {
  const listOf = (address) => {
    const list = new tcp.BlockList();
    list.addAddress(address);
    return list;
  };

  test.each(driver.software ? ['rdma'] : ['rdma', 'tcp'])(
    "keeps out what the server's blockList names, on %s",
    async (transport) => {
      const server = tcp.createServer({ blockList: listOf(host) }, (socket) => socket.end('served'));
      // Node 20 does not know the option, and later releases keep it in this field.
      server.blockList ??= listOf(host);
      const address = { ...(await start(server, { transport, blockList: listOf('192.0.2.99') })), transport };
      expect(String((await outcomeOf(lab.own(rdma.connect(address)))).bytes)).toBe('');
      server.blockList = undefined;
      expect(await text(rdma.connect(address))).toBe('served');
    },
  );

  testLogic('reads a maxConnections of 0 as this release of Node does', async () => {
    const outcomes = [];
    for (const net of [tcp, rdma]) {
      const server = tcp.createServer((socket) => socket.end('served'));
      server.maxConnections = 0;
      lab.later(() => server.close());
      await (net === tcp ? once(server.listen(0, host), 'listening') : rdma.serve(server, { host }));
      outcomes.push(String((await outcomeOf(net.connect(lab.addressOf(server)))).bytes));
    }
    expect(outcomes[1]).toBe(outcomes[0]);
  });

  testLogic('answers a client that ends with its request, if the answer needs no I/O', async () => {
    const server = http.createServer(async (_, response) => response.end(await Promise.resolve('answer')));
    const socket = rdma.connect(await start(server));
    expect(await text(socket.end('GET / HTTP/1.1\r\nHost: a\r\n\r\n'))).toMatch(/answer$/);
  });
});

describe('an IPv4 client of a server on both families has its plain address', () => {
  const describeEnds = ({ localAddress, localFamily, remoteAddress, remoteFamily }) =>
    `${localAddress} ${localFamily} ${remoteAddress} ${remoteFamily}`;
  const answer = (socket) => socket.end(describeEnds(socket));
  const expected = `${host} IPv4 ${host} IPv4`;

  testLogic('on a socket', async () => {
    const server = rdma.createServer({ transport: 'auto' }, answer);
    lab.later(() => server.close());
    await once(server.listen({ host: '::', port: 0, rdmaPort: driver.iwarp ? 7499 : undefined }), 'listening');
    expect(await text(tcp.connect(lab.addressOf(server)))).toBe(expected);
    const rdmaPort = server.rdmaAddress().port;
    expect(await text(rdma.connect({ host, port: rdmaPort }))).toBe(expected);
  });

  testLogic("on Node's own socket, and the TLS on it", async () => {
    const everywhere = { host: '::', transport: 'tcp' };
    expect(await text(tcp.connect(await start(tcp.createServer(answer), everywhere)))).toBe(expected);
    const address = await start(tls.createServer(identity, answer), everywhere);
    expect(await text(tls.connect({ ...address, ...trust }))).toBe(expected);
  });
});

// Each of these made Node's wrapper of a stream fail an assertion, which is an uncaught exception.
describe('TLS and HTTP/2 may still write after the end', () => {
  const rounds = Array.from({ length: 12 }, (_, index) => index + 1);
  const standIn = driver.standIn ? require('../stand-in/control').standIn : undefined;
  afterEach(() => standIn?.restore());
  const sessionOn = (socket) =>
    http2.connect('https://localhost', { createConnection: () => socket }).on('error', ignore);

  test.each(['end', 'destroy'])('when a client calls %s during the handshake', async (method) => {
    const server = http2.createSecureServer(identity, (_, response) => response.end('alive'));
    const options = { ...(await start(server)), ...trust, ALPNProtocols: ['h2'] };
    // A handshake is slow in a guest.
    for (const round of driver.software ? rounds.slice(0, 3) : rounds) {
      // The fault needs an end that takes time to be confirmed, as it does on a real device.
      standIn?.delay(0, 5, round);
      const socket = rdma.connectTls(options).on('error', ignore);
      const client = method === 'end' ? socket.resume() : sessionOn(socket);
      const closed = next(socket, 'close');
      if (round > 1) await once(server, 'connection');
      for (let turn = 2; turn < round; turn++) await nextTurn();
      client[method]();
      await closed;
    }
    expect(await text(sessionOn(lab.own(rdma.connectTls(options))).request())).toBe('alive');
  });

  test('when a session closes with a request under way', async () => {
    const server = http2.createServer();
    const address = await start(server);
    for (const round of rounds) {
      standIn?.delay(0, 10, round);
      const session = sessionOn(rdma.connect(address));
      const [answer, closed] = [text(session.request()), next(session, 'close')];
      const [{ stream }, response] = await once(server, 'request');
      stream.session.close();
      await once(session, 'goaway');
      response.end('late');
      expect(await answer).toBe('late');
      await closed;
    }
  });
});

testLogic('a TLS socket and an HTTP/2 session are connecting for as long as their socket is', async () => {
  const address = await start(http2.createServer());
  const secured = lab.own(rdma.connectTls({ ...address, ...trust }).on('error', ignore));
  const session = http2.connect('http://localhost', { createConnection: () => lab.own(rdma.connect(address)) });
  session.on('error', ignore);
  expect([secured.connecting, session.connecting]).toEqual([true, true]);
  await Promise.all([next(secured, 'connect'), next(session, 'connect')]);
  expect([secured.connecting, session.socket.remotePort]).toEqual([false, address.port]);
});

test('a socket that is ended before it connects ends at its peer', async () => {
  const server = await lab.serve();
  lab.own(new rdma.Socket().end().connect(lab.addressOf(server)));
  const [accepted] = await once(server, 'connection');
  await eventually(() => expect(accepted.resume().readableEnded).toBe(true));
});
