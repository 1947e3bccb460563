// Runs in: simulated, rxe, siw (--all)
// One table for servers on node:net and on ours: whatever is expected here is what they do on TCP.
const { once } = require('node:events');
const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');
const tcp = require('node:net');
const { Duplex, PassThrough } = require('node:stream');
const { text } = require('node:stream/consumers');
const { setImmediate: nextTurn, setTimeout: delay } = require('node:timers/promises');
const tls = require('node:tls');
const { promisify } = require('node:util');
const { makeCertificate } = require('./certificate');
const { eventually, failure } = require('../helpers/device');
const { ADDRESS: host, driver, testLogic } = require('../helpers/drivers');
const { next, useSockets } = require('../helpers/sockets');
const { SETUP, withOptions, withSetup } = require('../helpers/with-setup');

const rdma = withSetup(require('rdma-verbs/net'));
const lab = useSockets(rdma);
const identity = makeCertificate();
const trust = { ca: identity.cert, servername: 'localhost' };

const listenOnTcp = (server) => once(server.listen(0, host), 'listening');
const clientsOnTcp = { connect: tcp.connect, connectTls: tls.connect, Agent: http.Agent, HttpsAgent: https.Agent };
const NETWORKS = {
  'node:net': { ...clientsOnTcp, serve: listenOnTcp },
  'rdma-verbs/net': { ...rdma, serve: (server) => rdma.serve(server, { host }) },
  'auto, with clients on TCP': {
    // Node's own clients cannot meet, so those are ours, and stay.
    ...(SETUP.setup ? withOptions(rdma, { transport: 'tcp' }) : clientsOnTcp),
    serve: (server) => rdma.serve(server, { host, transport: 'auto' }),
  },
};
const PROTOCOLS = {
  'HTTP/1.1': { version: 1, create: http.createServer },
  HTTPS: { version: 1, secure: true, create: https.createServer },
  'HTTP/2': { version: 2, create: http2.createServer },
  'HTTP/2 with TLS': { version: 2, secure: true, create: http2.createSecureServer },
};
// No driver has a say in TCP.
const networks = driver.software ? ['rdma-verbs/net'] : Object.keys(NETWORKS);
const endsOf = ({ localAddress, localPort, remoteAddress, remotePort, remoteFamily }) => ({
  localAddress,
  localPort,
  remoteAddress,
  remotePort,
  remoteFamily,
});

describe.each(networks.flatMap((network) => Object.keys(PROTOCOLS).map((name) => [name, network])))(
  '%s on %s',
  (name, network) => {
    const net = NETWORKS[network];
    const { version, secure, create } = PROTOCOLS[name];
    const dial = (port, options) =>
      lab.own((secure ? net.connectTls : net.connect)({ host, port, ...trust, ...options }));

    /** `/slow` is answered only by `server.answer()`. */
    async function start(options) {
      const server = create({ ...identity, ...options }, (request, response) => {
        if (request.url !== '/slow') return response.end(JSON.stringify(endsOf(request.socket)));
        server.answer = () => response.end('late');
        server.emit('slow');
      });
      server.sessions = [];
      server.on('session', (session) => server.sessions.push(session));
      lab.later(() => (server.close(), server.closeAllConnections?.()));
      await net.serve(server);
      return server;
    }

    /** A client that keeps one connection. */
    function clientOf(server) {
      const { port } = server.address();
      if (version === 2) {
        const socket = dial(port, { ALPNProtocols: ['h2'] });
        const session = http2.connect(`http${secure ? 's' : ''}://localhost`, { createConnection: () => socket });
        session.on('error', () => {});
        const get = async (path) => {
          const stream = session.request({ ':path': path });
          const body = await text(stream);
          if (body === '') throw new Error('It was cut off');
          return body;
        };
        return { get, session, ends: () => endsOf(session.socket), closed: next(session, 'close') };
      }
      const agent = new (secure ? net.HttpsAgent : net.Agent)({ keepAlive: true, ...trust });
      lab.later(() => agent.destroy());
      const client = {
        async get(path) {
          const request = (secure ? https : http).get({ host, port, path, agent });
          const [response] = await once(request, 'response');
          const { socket } = request;
          Object.assign(client, { ends: () => endsOf(socket), closed: next(socket, 'close') });
          return text(response);
        },
      };
      return client;
    }

    test('both ends know the addresses', async () => {
      const server = await start();
      const { port } = server.address();
      expect([server.listening, server.address()]).toEqual([true, { address: host, family: 'IPv4', port }]);
      const client = clientOf(server);
      const seen = JSON.parse(await client.get('/'));
      const both = { localAddress: host, remoteAddress: host, remoteFamily: 'IPv4' };
      expect(seen).toEqual({ ...both, localPort: port, remotePort: expect.any(Number) });
      expect(client.ends()).toEqual({ ...both, localPort: seen.remotePort, remotePort: port });
      expect(await promisify(server.getConnections).call(server)).toBe(1);
    });

    testLogic('unref lets an idle client end', async () => {
      const server = await start();
      const script = async (ours, { isOurs, version, secure, options }, report) => {
        const { once } = require('node:events');
        const web = require(version === 2 ? 'node:http2' : secure ? 'node:https' : 'node:http');
        if (version === 1) {
          const Agent = isOurs ? ours[secure ? 'HttpsAgent' : 'Agent'] : web.Agent;
          const [response] = await once(web.get({ ...options, agent: new Agent({ keepAlive: true }) }), 'response');
          return report(response.resume().statusCode);
        }
        const connect = isOurs
          ? ours[secure ? 'connectTls' : 'connect']
          : require(secure ? 'node:tls' : 'node:net').connect;
        const createConnection = () => connect({ ...options, ALPNProtocols: ['h2'] });
        const session = web.connect('https://localhost', { createConnection });
        report((await once(session.request().resume(), 'response'))[0][':status']);
        session.unref();
      };
      server.keepAliveTimeout = 0;
      const options = { host, port: server.address().port, ...trust };
      const isOurs = network === 'rdma-verbs/net' || (network !== 'node:net' && SETUP.setup !== undefined);
      const { reports } = lab.startWorker(script, { isOurs, version, secure, options });
      expect(await reports).toEqual([200]);
    });

    test('close waits for a request, and takes no new client', async () => {
      const server = await start();
      const { port } = server.address();
      const client = clientOf(server);
      const answer = client.get('/slow');
      await once(server, 'slow');
      server.keepAliveTimeout = 1;
      const closed = jest.fn();
      server.close(closed);
      for (const session of server.sessions) session.close();
      expect([server.listening, server.address()]).toEqual([false, null]);
      expect(await next(dial(port), 'error')).toMatchObject({ code: 'ECONNREFUSED', address: host, port });
      expect(closed).not.toHaveBeenCalled();
      server.answer();
      expect(await answer).toBe('late');
      await eventually(() => expect(closed.mock.calls).toEqual([[]]));
      expect(await failure(promisify(server.close).call(server))).toMatchObject({ code: 'ERR_SERVER_NOT_RUNNING' });
    });

    testLogic('closing the idle connections spares a busy one, and closing all does not', async () => {
      const server = await start({ keepAliveTimeout: 0 });
      const idle = clientOf(server);
      await idle.get('/');
      const busy = clientOf(server);
      const answer = failure(busy.get('/slow'));
      await once(server, 'slow');
      // HTTP/2 has these for each session.
      if (version === 1) server.closeIdleConnections();
      else for (const session of server.sessions) session.close();
      await idle.closed;
      await eventually(async () => expect(await promisify(server.getConnections).call(server)).toBe(1));
      if (version === 1) server.closeAllConnections();
      else for (const session of server.sessions) session.destroy();
      expect((await answer).message).toMatch(/hang up|cut off|reset|closed/i);
      await promisify(server.close).call(server);
    });

    testLogic('timeout ends a silent connection', async () => {
      const server = await start();
      server.setTimeout(driver.software ? 1500 : 100);
      expect((await failure(clientOf(server).get('/slow'))).message).toMatch(/hang up|cut off|reset|closed/i);
    });

    testLogic('maxConnections drops a client', async () => {
      const server = await start();
      server.maxConnections = 1;
      await clientOf(server).get('/');
      const dropped = once(server, 'drop');
      await next(
        dial(server.address().port)
          .on('error', () => {})
          .resume(),
        'close',
      );
      expect(await dropped).toEqual([expect.objectContaining({ remoteAddress: host })]);
    });

    if (version === 2) return;

    testLogic('closing just after a response is no error for its client', async () => {
      const server = await start();
      const agent = new (secure ? net.HttpsAgent : net.Agent)(trust);
      const request = (secure ? https : http).get({ ...lab.addressOf(server), agent });
      const errors = jest.fn();
      const closed = next((await once(request.on('error', errors), 'socket'))[0], 'close');
      await text((await once(request, 'response'))[0]);
      server.closeAllConnections();
      await closed;
      expect(errors).not.toHaveBeenCalled();
    });

    test.each([
      ['headersTimeout', 'GET / HTTP/1.1\r\n', ['headersTimeout']],
      // Node swaps the two limits if that of the headers is the longer.
      [
        'requestTimeout',
        'POST /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n',
        ['headersTimeout', 'requestTimeout'],
      ],
    ])('%s ends a connection', async (_, request, limits) => {
      const server = await start({ connectionsCheckingInterval: 20 });
      const socket = dial(server.address().port);
      socket.write(request);
      const ticket = secure && next(socket, 'session');
      const [accepted] = await once(server, secure ? 'secureConnection' : 'connection');
      // A limit that ran out before the request was read would reset the client, on TCP too.
      await eventually(() => expect(accepted.bytesRead).toBe(request.length));
      // The server destroys the socket just after its answer, and Node's TLS drops that answer if it wrote in this turn.
      await ticket;
      await nextTurn();
      for (const limit of limits) server[limit] = 1;
      expect(await text(socket)).toMatch(/^HTTP\/1.1 408/);
    });

    test('keepAliveTimeout ends a connection', async () => {
      const server = await start({ keepAliveTimeout: 50 });
      const socket = dial(server.address().port);
      socket.write('GET / HTTP/1.1\r\nHost: a\r\n\r\n');
      expect(await text(socket)).toMatch(/^HTTP\/1.1 200/);
    });
  },
);

describe('serve', () => {
  const keep = (server) => (lab.later(() => server.close()), server);

  test('takes servers of net and tls, with their own options', async () => {
    const answerLate = (socket) =>
      socket.resume().on('end', () => delay(10).then(() => socket.end(socket.remoteAddress)));
    const [plain, secure] = [tcp, tls].map((net) =>
      keep(net.createServer({ ...identity, allowHalfOpen: true }, answerLate)),
    );
    const [front] = await Promise.all([rdma.serve(plain, { host }), rdma.serve(secure, { host })]);
    expect(await text(rdma.connect(lab.addressOf(plain)).end('a'))).toBe(host);
    expect(await text(rdma.connectTls({ ...lab.addressOf(secure), ...trust, ...identity }).end('a'))).toBe(host);
    expect(front.stats()).toMatchObject({ totalConnections: 1, bytesRead: 1 });
    front.close();
    expect(plain.listening).toBe(false);
  });

  testLogic('rejects with the cause, and leaves the server as it was', async () => {
    const [first, second] = [keep(http.createServer()), keep(http.createServer())];
    const closing = new AbortController();
    await rdma.serve(first, { host, signal: closing.signal });
    const { port } = first.address();
    expect(await failure(rdma.serve(first, { host }))).toMatchObject({ code: 'ERR_SERVER_ALREADY_LISTEN' });
    expect(first.listening).toBe(true);
    expect(await failure(rdma.serve(second, { host, port }))).toMatchObject({
      code: 'EADDRINUSE',
      address: host,
      port,
    });
    await expect(rdma.serve(() => {})).rejects.toThrow(/a server of node:http/);
    await expect(rdma.serve(second, { prot: 1 })).rejects.toThrow(/'prot'/);
    closing.abort();
    await rdma.serve(second, { host, port });
    expect([first.listening, second.listening]).toEqual([false, true]);
  });

  test('a certificate is checked against the host, and sessions are resumed', async () => {
    const server = keep(
      https.createServer(identity, (request, response) => response.end(`${request.socket.isSessionReused()}`)),
    );
    await rdma.serve(server, { host });
    const stranger = rdma.connectTls({ ...lab.addressOf(server), ca: identity.cert });
    expect((await next(stranger, 'error')).code).toBe('ERR_TLS_CERT_ALTNAME_INVALID');
    const agent = new rdma.HttpsAgent(trust);
    const get = async () => text((await once(https.get({ ...lab.addressOf(server), agent }), 'response'))[0]);
    expect([await get(), await get()]).toEqual(['false', 'true']);
  });

  testLogic('other streams under TLS are left as Node has them', () => {
    new rdma.Socket().pause().destroy();
    const foreign = lab.own(
      new tls.TLSSocket(Duplex.from({ readable: new PassThrough(), writable: new PassThrough() })),
    );
    expect([foreign.unref().remoteAddress, foreign._handle._parent.ref]).toEqual([undefined, undefined]);
  });
});
