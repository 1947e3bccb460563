// Runs in: simulated, rxe, siw
// What is particular to `setup: 'tcp'`. The tables of behaviours run with it in the suites whose names start with setup.
const { randomBytes } = require('node:crypto');
const diagnostics = require('node:diagnostics_channel');
const { once } = require('node:events');
const http = require('node:http');
const tcp = require('node:net');
const { text } = require('node:stream/consumers');
const { setTimeout: delay } = require('node:timers/promises');
const plainNet = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');
const { Tether } = require('../../dist/transport/meeting/tether');
const { lockedMemory } = require('../../dist/verbs');
const { eventually, failure } = require('../helpers/device');
const { ADDRESS, DEVICE, driver, describeLogic, testLogic } = require('../helpers/drivers');
const { holdings } = require('../helpers/processes');
const { randomFrom, seedsWith } = require('../helpers/seeds');
const { next, outcomeOf, readAll, useSockets } = require('../helpers/sockets');
const { SETUP, withOptions } = require('../helpers/with-setup');
const { breakRail, hashOf, lanesOf, openLanes, railStates, range, until, useRpc } = require('../rpc/peers');
const { onMessages, startProxy } = require('./proxy');

// No card has this address, but for the plain stand-in.
const host = '127.0.0.1';
const net = withOptions(plainNet, { setup: 'tcp' });
const sockets = useSockets(net);
const lab = useRpc({ host, setup: 'tcp', railTimeout: 60_000 });
const { standIn } = driver.standIn ? require('../stand-in/control') : {};
const testOnStandIn = driver.standIn ? test : () => {};
const testByEndpoint = driver.iwarp ? () => {} : test;
const whereOf = (server) => ({ host, port: server.address().port });
const echo = (socket) => socket.on('error', () => {}).pipe(socket);

async function serve({ host: address = host, ...options }, listener = echo, module = net) {
  const server = module.createServer(options, (socket) => listener(sockets.own(socket)));
  server.errors = [];
  server.on('handshakeError', (error) => server.errors.push(error.message));
  sockets.later(() => server.close());
  return once(server.listen(0, address), 'listening').then(() => server);
}

async function proxyTo(server, options) {
  const proxy = await startProxy(whereOf(server), options);
  sockets.later(proxy.close);
  return proxy;
}

const dial = (server, options, module = net) => sockets.own(module.connect({ ...whereOf(server), ...options }));

async function echoed(socket, length = 50_000) {
  const bytes = randomBytes(length);
  return (await readAll(socket.end(bytes))).equals(bytes);
}

/** A write of ordinary bytes into a lease, and a read of them back. */
async function movesBytes(client, served, length = 200_000) {
  const [pool, sent, back] = [await lab.zeros(length), randomBytes(length), Buffer.alloc(length)];
  const { token } = await served.lend(pool, { read: true, write: true });
  await client.write(sent, token);
  await client.read(back, token);
  return hashOf(back) === hashOf(sent);
}

test("a socket's bytes go by the card, and its addresses are TCP's", async () => {
  const handshake = jest.fn(() => 'welcome');
  const server = await serve({ handshake });
  const socket = dial(server, { handshake: 'x'.repeat(1000) });
  const [accepted] = await once(server, 'connection');
  expect(await echoed(socket)).toBe(true);
  expect(socket.stats()).toMatchObject({ transport: 'rdma', device: DEVICE, skippedPairs: [] });
  expect(handshake.mock.calls[0][0]).toMatchObject({ remoteAddress: host, remotePort: socket.localPort });
  expect([accepted.peerHandshake.length, String(socket.peerHandshake)]).toEqual([1000, 'welcome']);
  expect([server.rdmaAddress(), server.errors]).toEqual([server.address(), []]);
});

describe.each(['destroy', 'resetAndDestroy'])('a proxy that cuts the connection by %s', (how) => {
  test('ends no socket, and loses no byte', async () => {
    const server = await serve({});
    const proxy = await proxyTo(server);
    const socket = dial(proxy);
    const [accepted] = await Promise.all([next(server, 'connection'), once(socket, 'connect')]);
    const bytes = randomBytes(100_000);
    const outcome = outcomeOf(socket);
    socket.write(bytes.subarray(0, 50_000));
    proxy.cut(how);
    await until(() => driver.iwarp || [socket, accepted].every(({ adapter }) => adapter.link.isUnwatched));
    socket.end(bytes.subarray(50_000));
    expect(await outcome).toEqual({ bytes, events: ['finish', 'end'] });
  });

  test('ends no peer, whose rails and lanes come back without it', async () => {
    const server = await lab.listen();
    const proxy = await proxyTo(server);
    const client = await lab.connect(proxy, { rails: 2 });
    const [served] = server.peers;
    const isWhole = () => [client, served].every((peer) => String(railStates(peer)) === 'up,up');
    await until(isWhole);
    proxy.cut(how);
    for (const [index, peer] of [client, served].entries()) {
      const { link } = client.session.rails.at(index);
      breakRail(peer, index);
      await until(() => client.session.rails.at(index)?.link !== link && isWhole());
      expect(await movesBytes(client, served)).toBe(true);
    }
    expect(proxy.connections).toBe(1);
  });
});

testLogic('after a cut, probes find out that the peer has gone, even with keep-alives off', async () => {
  const server = await serve({});
  const proxy = await proxyTo(server);
  const socket = dial(proxy, { keepAlive: false, keepAliveTimeout: 1000 });
  const [accepted] = await Promise.all([next(server, 'connection'), once(socket, 'connect')]);
  proxy.cut();
  await delay(300);
  accepted.resetAndDestroy();
  expect((await outcomeOf(socket)).events).toEqual(['ECONNRESET']);
});

testLogic('a thread that is terminated says no goodbye, and its peer is reset all the same', async () => {
  const server = await serve({ keepAliveTimeout: 2000 }, () => {});
  const script = (net, where) => net.connect({ ...where, setup: 'tcp' });
  const { worker } = sockets.startWorker(script, whereOf(server));
  const outcome = outcomeOf(await next(server, 'connection'));
  await worker.terminate();
  expect((await outcome).events).toEqual(['ECONNRESET']);
});

testByEndpoint('a peer that is closed at any moment of opening a lane leaves no timer', async () => {
  const timers = () => process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length;
  const server = await lab.listen();
  const before = timers();
  for (const steps of driver.software ? [8] : range(16)) {
    const client = await lab.connect(server);
    await openLanes(client);
    const [lane] = lanesOf(client);
    const { meeting } = client.session.terms;
    const { acceptRelayed } = meeting;
    meeting.acceptRelayed = (bytes) => {
      acceptRelayed.call(meeting, bytes);
      if (bytes[5] === 4)
        void range(steps)
          .reduce((chain) => chain.then(() => {}), Promise.resolve())
          .then(() => client.close());
    };
    lane.connection.close();
    await once(client, 'close');
  }
  await until(() => server.peers.length === 0 && timers() <= before);
});

describeLogic("with 'auto'", () => {
  const AUTO = { transport: 'auto', fallbackDelay: 600_000 };
  const fallbacks = [];
  const onFallback = ({ side, error }) => fallbacks.push([side, error.code]);
  beforeEach(() => void (fallbacks.splice(0), diagnostics.subscribe('rdma-verbs:fallback', onFallback)));
  afterEach(() => diagnostics.unsubscribe('rdma-verbs:fallback', onFallback));

  testLogic('a peer with no card in common stays on its one connection, transfers included', async () => {
    const server = await lab.listen({ transport: 'tcp' });
    const proxy = await proxyTo(server);
    const client = await lab.connect(proxy, AUTO);
    const large = randomBytes(1_000_000);
    expect([await movesBytes(client, server.peers[0]), hashOf(await client.call('echo', large))]).toEqual([
      true,
      hashOf(large),
    ]);
    expect([client.transport, proxy.connections, fallbacks]).toEqual(['tcp', 1, [['client', 'ERR_RDMA_NO_ROUTE']]]);
  });

  testLogic('one server takes clients with a card and without, and with rdmaPort also plain ones', async () => {
    const server = http.createServer((request, response) => response.end(request.socket.transport));
    const front = await net.serve(server, { host, transport: 'auto', rdmaPort: 0 });
    sockets.later(() => server.close());
    const ask = async (agent) => text((await once(http.get({ ...whereOf(server), agent }), 'response'))[0]);
    const ours = { ...AUTO, rdmaPort: front.rdmaAddress().port };
    const agents = [new net.Agent(ours), new net.Agent({ ...ours, devices: 'absent0' }), new http.Agent()];
    expect(await Promise.all(agents.map(ask))).toEqual(['rdma', 'tcp', 'tcp']);
  });

  for (const side of ['client', 'server'])
    testOnStandIn(`a ${side} with no locked memory left stays too`, async () => {
      const server = await serve({ transport: 'auto' });
      expect(await echoed(dial(server, AUTO))).toBe(true);
      sockets.later(standIn.restore);
      standIn.failCall('ibv_reg_mr', 'ENOMEM', { after: side === 'client' ? 0 : 2 });
      const socket = dial(server, AUTO);
      expect([await echoed(socket), socket.transport]).toEqual([true, 'tcp']);
      expect(fallbacks).toEqual([['client', side === 'client' ? expect.stringMatching(/MEM/) : 'ECONNREFUSED']]);
    });

  testLogic("the application's refusal is final", async () => {
    const blockList = new tcp.BlockList();
    blockList.addAddress(host);
    const server = await serve({ transport: 'auto', blockList });
    expect(await next(dial(server, AUTO), 'error')).toMatchObject({
      code: 'ERR_RDMA_REJECTED',
      reason: 'This address is blocked.',
    });
  });
});

describe('sides that differ in setup are told so', () => {
  const told = { message: expect.stringContaining("setup: 'tcp'") };
  const patient = { handshakeTimeout: 600_000, fallbackDelay: 600_000 };
  // rdma_cm needs an address that both TCP and the card have. On Soft-iWARP the two must not meet on a port.
  const hasCm = (driver.software ? !driver.iwarp : ADDRESS === host) && SETUP.setup === undefined;
  const testWithCm = hasCm ? test : () => {};

  for (const transport of driver.iwarp ? ['rdma'] : ['rdma', 'auto']) {
    testWithCm(`a client with 'tcp', of a server with 'cm' and '${transport}' that is silent`, async () => {
      const server = await serve({ transport, host: ADDRESS }, (socket) => socket.on('error', () => {}), plainNet);
      expect(await next(dial(server, { ...patient, host: ADDRESS }), 'error')).toMatchObject(told);
      const calls = await lab.listen({ transport, setup: 'cm', host: ADDRESS });
      expect(await failure(lab.connect(calls, { ...patient, host: ADDRESS }))).toMatchObject(told);
    });

    testWithCm(`a client with 'cm' and '${transport}', of a server with 'tcp'`, async () => {
      const server = await serve({ transport, host: ADDRESS });
      const socket = dial(server, { ...patient, transport, host: ADDRESS }, plainNet);
      const onData = jest.fn();
      expect(await next(socket.on('data', onData).end('hello'), 'error')).toMatchObject(told);
      const calls = await lab.listen({ transport, host: ADDRESS });
      expect(await failure(lab.connect(calls, { ...patient, transport, setup: 'cm', host: ADDRESS }))).toMatchObject(
        told,
      );
      expect([onData.mock.calls, server.errors]).toEqual([[], []]);
    });
  }

  testLogic('a client of a server that echoes, or speaks HTTP', async () => {
    for (const server of [tcp.createServer(echo), http.createServer()]) {
      sockets.later(() => server.close());
      await once(server.listen(0, host), 'listening');
      expect(await next(dial(server, patient), 'error')).toMatchObject({ ...told, code: 'ERR_RDMA_PROTOCOL' });
    }
  });
});

testLogic('wrong options are refused, and devices is read as people write it', async () => {
  expect(() => plainNet.createServer({ devices: [DEVICE] })).toThrow("devices needs setup: 'tcp'");
  expect(() => plainNet.createServer({ setup: 'udp' })).toThrow(/setup/);
  for (const devices of [[], '', [1], 'a:b', {}]) expect(() => net.createServer({ devices })).toThrow(/devices/);
  await expect(rpc.connect({ hosts: [host], port: 1, setup: 'tcp' })).rejects.toThrow(/hosts cannot go with/);
  for (const devices of [[DEVICE, 'absent0'], `${DEVICE}:9`]) {
    expect(await failure(lab.listen({ devices }))).toMatchObject({ code: 'ERR_RDMA_NO_DEVICE' });
    expect(await failure(rpc.connect({ port: 1, setup: 'tcp', devices }))).toMatchObject({
      code: 'ERR_RDMA_NO_DEVICE',
    });
  }
  const options = { setup: ' TCP ', devices: ` ${DEVICE.toUpperCase()} : 1 , ${DEVICE}` };
  const { client } = await lab.pair(options, options);
  expect(client.stats().rails.map(({ device }) => device)).toEqual([DEVICE, DEVICE]);
});

describe('on the set-up port', () => {
  const hex = (digits) => Buffer.from(digits.replaceAll(' ', ''), 'hex');
  const HELLO = hex(`5244564d 01 01 0010 ${'ab'.repeat(16)}`);
  const pinnedBytes = () => (driver.standIn ? standIn.counts() : lockedMemory()).pinnedBytes;
  const held = () => ({ ...holdings(DEVICE), pinned: pinnedBytes() });

  /** Sends bytes as a stranger would, and gives all that came back. */
  async function visit(server, bytes, how = 'end') {
    const socket = sockets.own(tcp.connect(whereOf(server)));
    const outcome = outcomeOf(socket);
    await once(socket, 'connect');
    socket.write(bytes, () => socket[how]());
    return (await outcome).bytes;
  }

  test('a scan or a health check pins nothing, learns nothing and raises no error', async () => {
    const server = await serve({ handshakeTimeout: 500 });
    const before = held();
    expect(await visit(server, '')).toEqual(Buffer.alloc(0));
    await visit(server, '', 'resetAndDestroy');
    await visit(server, HELLO.subarray(0, 23));
    for (const bytes of ['GET /healthz HTTP/1.1\r\n\r\n', '\n', ''])
      expect(String(await visit(server, bytes, 'resume'))).toContain("setup: 'tcp'");
    // An earlier test's links may have gone meanwhile.
    await eventually(() => expect(Object.entries(held()).filter(([name, count]) => count > before[name])).toEqual([]));
    expect(server.errors).toEqual([]);
  });

  testLogic('another version is refused by name', async () => {
    const server = await serve({});
    expect(String(await visit(server, hex('5244564d 02 01 0000'), 'resume'))).toContain('speaks version 2');
    await eventually(() => expect(server.errors).toEqual([expect.stringContaining('speaks version 2')]));
  });

  testByEndpoint('a queue pair without the secret carries nothing', async () => {
    const onSocket = jest.fn();
    const server = await serve({}, onSocket);
    const proxy = await proxyTo(server, { alter: (message) => message[5] === 2 && (message[8] ^= 1) });
    expect((await next(dial(proxy), 'error')).code).toBe('ECONNRESET');
    expect([onSocket.mock.calls, server.errors[0]]).toEqual([[], expect.stringContaining('does not have the secret')]);
  });

  test('a violation ends the links of its meeting', async () => {
    const socket = dial(await serve({}));
    const { send } = Tether.prototype;
    const spy = jest.spyOn(Tether.prototype, 'send');
    await once(socket, 'connect');
    const [tether] = spy.mock.contexts;
    spy.mockRestore();
    send.call(tether, hex('5244564d 01 63 0000'));
    expect((await outcomeOf(socket)).events).toEqual([expect.stringMatching(/^E/)]);
  });

  if (driver.iwarp)
    test("iWARP's listener takes no request without the secret", async () => {
      const server = await serve({});
      const proxy = await proxyTo(server, { alter: (message) => message[5] === 2 && (message[8] ^= 1) });
      expect((await next(dial(proxy), 'error')).code).toBe('ECONNREFUSED');
    });

  /** What a real client says, up to its Goodbye. */
  async function recordClient(server) {
    const messages = [];
    const proxy = await proxyTo(server, { alter: (message) => messages.push(Buffer.from(message)) });
    const socket = dial(proxy);
    expect(await Promise.all([echoed(socket, 10), next(socket, 'close')])).toEqual([true, false]);
    proxy.close();
    return messages.filter((message) => message[5] === 3);
  }

  testByEndpoint('a false endpoint is sent nothing, and a client has only so many', async () => {
    const server = await serve({});
    const [request] = await recordClient(server);
    const sent = () => standIn?.counts().requests;
    const socket = sockets.own(tcp.connect(whereOf(server)));
    const answers = [];
    onMessages(socket, (message) => answers.push(message[5]));
    const ask = (id) => socket.write(Buffer.concat([request.subarray(0, 11), Buffer.of(id), request.subarray(12)]));
    socket.write(HELLO);
    await until(() => answers.length === 1);
    const before = sent();
    range(16).forEach((index) => ask(index + 1));
    await until(() => answers.length === 17);
    expect([answers.slice(1), sent()]).toEqual([Array(16).fill(4), before]);
    ask(17);
    await next(socket, 'close');
    await eventually(() => expect(server.errors).toEqual([expect.stringContaining('count of requests is 17')]));
  });

  test.each(seedsWith(1))('garbage and set-ups that are left half done leave nothing, with seed %d', async (seed) => {
    const random = randomFrom(seed);
    const server = await serve({ transport: 'auto', handshakeTimeout: 600_000 });
    const valid = [
      ...(await recordClient(server)),
      HELLO,
      hex('5244564d 01 06 0004 00000001'),
      hex('5244564d 01 07 0000'),
    ];
    const garble = (message) => {
      const bytes = Buffer.from(message);
      // The address of the client's card stays, so that no packet could be meant for anybody else.
      const places = range(bytes.length).filter((at) => bytes[5] !== 3 || at < 28 || at >= 44);
      for (let count = random(3); count > 0; count--) bytes[places[random(places.length)]] = random(256);
      return random(8) === 0 ? bytes.subarray(0, random(bytes.length)) : bytes;
    };
    async function misbehave() {
      const socket = tcp.connect({ ...whereOf(server), noDelay: true }).on('error', () => {});
      const closed = next(socket.resume(), 'close');
      const answered = () => Promise.race([next(socket, 'data'), closed, delay(driver.software ? 200 : 20)]);
      await once(socket, 'connect');
      socket.write(random(4) === 0 ? garble(HELLO) : HELLO);
      for (let count = random(4); count > 0; count--) {
        await answered();
        socket.write(garble(valid[random(2) * random(valid.length)]));
      }
      if (random(2) === 0) await answered();
      if (!socket.destroyed) socket[['destroy', 'resetAndDestroy'][random(2)]]();
      await closed;
    }
    async function leaveEarly() {
      const socket = net.connect(whereOf(server)).on('error', () => {});
      await delay(random(driver.software ? 200 : 6));
      await next(socket.destroy(), 'close');
    }
    await delay(100);
    const before = held();
    for (let wave = 0; wave < (driver.software ? 4 : 40); wave++)
      await Promise.all(range(10).map(() => (random(4) === 0 ? leaveEarly() : misbehave())));
    await eventually(() => {
      for (const [name, count] of Object.entries(held())) expect([name, count > before[name]]).toEqual([name, false]);
    });
    expect(await echoed(dial(server))).toBe(true);
  });
});
