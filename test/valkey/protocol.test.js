// Runs in: simulated
// The client of Valkey's protocol against a mock server, which can be slow, silent or wrong.
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { buffer, text } = require('node:stream/consumers');
const { setImmediate: nextTurn, setTimeout: delay } = require('node:timers/promises');
const { connect, Connector } = require('rdma-verbs/valkey');
const { timeLimits } = require('../../dist/transport/link');
const { standIn } = require('../stand-in/control');
const { onCard } = require('../stand-in/scenario');
const { eventually, failure } = require('../helpers/device');
const { ADDRESS } = require('../helpers/drivers');
const { FEATURES, KEEP_ALIVE, message, useMockValkey } = require('./mock-server');

const mock = useMockValkey();
const cleanUps = [];
afterEach(() => {
  standIn.restore();
  cleanUps.splice(0).forEach((cleanUp) => cleanUp());
});

const SMALL = { bufferBytes: 4096 };
const next = (emitter, event) => new Promise((resolve) => emitter.once(event, resolve));
const errorOf = (socket) => next(socket, 'close').then(() => socket.errored);
const queuePairAcross = (peer) => standIn.peerOf(peer.queuePair);

function dial(options) {
  const socket = connect({ ...mock.address, ...options }).on('error', () => {});
  cleanUps.push(() => socket.destroy());
  return socket;
}

async function pair(options, serverOptions) {
  const socket = dial(options);
  const [peer] = await Promise.all([mock.accept(serverOptions), once(socket, 'connect')]);
  await eventually(() => expect(peer.target).toBeDefined());
  return [socket, peer];
}

describe('bytes', () => {
  test.each([
    [4096, 1000],
    [4096, 4096],
    [5001, 65_536],
    [131_072, 777],
  ])('cross buffers of %d and %d bytes in both directions, under delays', async (bufferBytes, serverBytes) => {
    const [socket, peer] = await pair({ bufferBytes }, { bufferBytes: serverBytes });
    standIn.delay(0, 0.2);
    const [up, down] = [randomBytes(300_000), randomBytes(300_000)];
    for (let at = 0, length = 0; at < up.length; at += length, length = (length * 7 + 1) % 9973) {
      socket.write(up.subarray(at, at + length));
    }
    const reading = buffer(socket);
    await peer.write(down);
    await eventually(() => expect(peer.received.length).toBe(up.length));
    peer.connection.close();
    expect([peer.received.equals(up), (await reading).equals(down)]).toEqual([true, true]);
    expect(peer.announcements).toEqual(Array(Math.ceil(down.length / bufferBytes)).fill(bufferBytes));
  });

  test('of texts keep their encoding, also where the ring wraps', async () => {
    const [socket, peer] = await pair(SMALL);
    const texts = Array.from({ length: 200 }, (_, index) => 'é€😀'.repeat(index));
    for (const each of texts) socket.write(each);
    await once(socket.end('c3a9', 'hex'), 'finish');
    expect(String(peer.received)).toBe(`${texts.join('')}é`);
  });

  test('that are written in one turn travel as one write', async () => {
    const [socket, peer] = await pair();
    for (let count = 0; count < 1000; count++) socket.write('PING\r\n');
    await once(socket.end(), 'finish');
    expect(peer.writes.map(({ length }) => length)).toEqual([6000]);
  });

  test('wait for a server that has not announced its buffer', async () => {
    const socket = dial();
    socket.write('early');
    const peer = await mock.accept({ announce: false });
    await delay(30);
    expect([socket.connecting, peer.writes]).toEqual([true, []]);
    await Promise.all([peer.announce(), once(socket, 'connect'), once(peer, 'data')]);
    expect([socket.connecting, String(peer.received)]).toEqual([false, 'early']);
    expect(socket).toMatchObject({ remoteAddress: ADDRESS, remotePort: mock.address.port, localAddress: ADDRESS });
    expect(socket.localPort).toBe(peer.connection.remoteAddress.port);
  });

  test('never take more receives than a busy server has', async () => {
    const [socket, peer] = await pair();
    peer.pause();
    for (let count = 0; count < 3000; count++) await nextTurn(socket.write('x'));
    await delay(30);
    expect(peer.unhandled.length).toBeGreaterThan(900);
    expect(peer.unhandled.length).toBeLessThanOrEqual(1024);
    peer.resume();
    await once(socket.end(), 'finish');
    expect(String(peer.received)).toBe('x'.repeat(3000));
  });

  test('are counted by the immediate, which covers plain writes before it', async () => {
    const [socket, peer] = await pair();
    await peer.writeOnce(Buffer.from('plain '), null);
    await peer.writeOnce(Buffer.from('counted'), 13);
    expect(String(await next(socket, 'data'))).toBe('plain counted');
  });

  test('keep coming after more writes and keep-alives than the client has receives', async () => {
    const [socket, peer] = await pair();
    const reading = text(socket);
    for (let count = 0; count < 4500; count++) await Promise.all([peer.send(message(KEEP_ALIVE)), peer.write('x')]);
    peer.connection.close();
    expect(await reading).toBe('x'.repeat(4500));
  });

  test('stop coming while nobody reads', async () => {
    const [socket, peer] = await pair(SMALL);
    const data = randomBytes(500_000);
    const writing = peer.write(data);
    await delay(100);
    expect(socket.readableLength).toBeLessThanOrEqual(socket.readableHighWaterMark + SMALL.bufferBytes);
    const reading = buffer(socket);
    await writing.then(() => peer.connection.close());
    expect((await reading).equals(data)).toBe(true);
  });
});

describe('the end', () => {
  test('comes after all that the server wrote before it disconnected', async () => {
    const [socket, peer] = await pair();
    const data = randomBytes(100_000);
    for (let at = 0; at < data.length; at += 20_000) await peer.write(data.subarray(at, at + 20_000));
    peer.connection.close();
    await delay(50);
    expect((await buffer(socket)).equals(data)).toBe(true);
  });

  test('reaches a socket that nobody reads', async () => {
    const [socket, peer] = await pair();
    peer.connection.close();
    expect(await errorOf(socket)).toBe(null);
  });

  test('waits until the server has taken the last write', async () => {
    const [socket, peer] = await pair();
    peer.pause();
    socket.end('last');
    await delay(50);
    expect([socket.writableFinished, peer.connection.closed]).toEqual([false, false]);
    peer.resume();
    expect(await Promise.all([errorOf(socket), next(peer.connection, 'close')])).toEqual([null, undefined]);
    expect([socket.writableFinished, String(peer.received)]).toEqual([true, 'last']);
  });

  test.each([10_000, 3000])('is EPIPE when %d bytes have not all left', async (length) => {
    const [socket, peer] = await pair(SMALL, { bufferBytes: 1000 });
    peer.pause();
    socket.end(Buffer.alloc(length));
    await delay(20);
    peer.connection.close();
    expect(await errorOf(socket)).toMatchObject({ code: 'EPIPE' });
  });

  test('is EPIPE when the last write has left, and is not known to have arrived', async () => {
    const [socket, peer] = await pair();
    standIn.hold(queuePairAcross(peer));
    socket.end('last');
    await delay(20);
    peer.connection.close();
    expect([(await errorOf(socket))?.code, socket.writableFinished]).toEqual(['EPIPE', false]);
  });

  test('of a silent host is found by the keep-alive check, which a busy server passes', async () => {
    const [socket, peer] = await pair();
    peer.pause();
    socket.setKeepAlive(true, 10);
    await delay(100);
    expect([socket.destroyed, peer.unhandled]).toEqual([false, []]);
    standIn.failRequest({ queuePair: queuePairAcross(peer) });
    expect(await errorOf(socket)).toMatchObject({ code: 'ETIMEDOUT', message: expect.stringContaining('not answer') });
  });

  test('of the patience of setTimeout is an event', async () => {
    const [socket] = await pair();
    await new Promise((resolve) => socket.setTimeout(10, resolve));
    expect(socket.destroyed).toBe(false);
  });

  test('leaves nothing open, whenever it comes', async () => {
    const open = () => ({ ...standIn.counts(), requests: 0, bytes: 0, earlyRequests: 0 });
    const visit = async (stop) => {
      const socket = dial();
      const closed = next(socket, 'close');
      const peer = await mock.accept({ announce: false });
      await Promise.all([stop(socket, peer), closed]);
      peer.connection.close();
    };
    await visit((socket) => socket.destroy());
    await delay(50);
    const before = open();
    await visit((socket) => socket.destroy());
    await visit((socket, peer) => peer.connection.close());
    await visit((socket, peer) => peer.send(message(9)));
    await visit((socket, peer) => (socket.on('connect', () => socket.destroy()), peer.announce()));
    await visit((socket, peer) => (socket.on('data', () => socket.destroy()), peer.announce(), peer.write('x')));
    await visit((socket, peer) => (socket.end('x'), peer.announce()));
    await next(dial().destroy(), 'close');
    await eventually(() => expect(open()).toEqual(before), 5000);
  });
});

describe('a server that breaks the protocol loses the connection', () => {
  const broken = (words) => ({ code: 'ERR_RDMA_PROTOCOL', message: expect.stringContaining(words) });
  const usualLimits = { ...timeLimits };
  // Nobody reads these sockets, and an error waits for the reader of the bytes that came before it.
  beforeAll(() => Object.assign(timeLimits, { idleReader: 100 }));
  afterAll(() => Object.assign(timeLimits, usualLimits));

  test.each([
    ['a message of 31 bytes', (peer) => peer.send(Buffer.alloc(31))],
    ['a message of 0 bytes', (peer) => peer.send(Buffer.alloc(0))],
    ['a message that is too long', (peer) => peer.send(Buffer.alloc(33))],
    ['the unknown opcode 4', (peer) => peer.send(message(4))],
    ['its features without being asked', (peer) => peer.send(message(FEATURES))],
    ['the last one had room for 65536 bytes', (peer) => peer.announce()],
    ['counted 4097 bytes', (peer) => peer.writeOnce(Buffer.of(1), 4097)],
    ['counted 4294967295 bytes', (peer) => peer.writeOnce(Buffer.of(1), 2 ** 32 - 1)],
    ['had room for 96', (peer) => peer.write(Buffer.alloc(4000)).then(() => peer.writeOnce(Buffer.of(1), 97))],
  ])('%s', async (words, misbehave) => {
    const [socket, peer] = await pair(SMALL);
    const [error] = await Promise.all([errorOf(socket), next(peer.connection, 'close'), misbehave(peer)]);
    expect(error).toMatchObject(broken(words));
  });

  test.each([
    ['an empty buffer', { length: 0 }],
    ['beyond the last address', { address: 2n ** 64n - 100n }],
    ['cannot be written', { key: 0xdead }],
    ['cannot be written', { address: 4096n, length: 2 ** 32 - 1 }],
  ])('%s', async (words, changes) => {
    const socket = dial();
    socket.write('PING\r\n');
    const [error] = await Promise.all([
      errorOf(socket),
      mock.accept({ announce: false }).then((peer) => peer.announce(changes)),
    ]);
    expect(error).toMatchObject(broken(words));
  });
});

describe('connecting fails with the cause', () => {
  test('when nobody listens', async () => {
    mock.listener.close();
    expect(await errorOf(dial())).toMatchObject({ code: 'ECONNREFUSED' });
  });

  test('when the server disconnects at once', async () => {
    const failed = errorOf(dial());
    (await mock.accept({ announce: false })).connection.close();
    expect(await failed).toMatchObject({ code: 'ECONNRESET', message: expect.stringContaining('protected mode') });
  });

  test('when the server never announces a buffer', async () => {
    const [error] = await Promise.all([errorOf(dial({ handshakeTimeout: 1000 })), mock.accept({ announce: false })]);
    expect(error).toMatchObject({ code: 'ETIMEDOUT', message: expect.stringContaining('rdma-port') });
  });

  test('when its signal is aborted', async () => {
    expect(await errorOf(dial({ signal: AbortSignal.abort() }))).toMatchObject({ name: 'AbortError' });
    expect(await errorOf(dial({ signal: AbortSignal.timeout(20) }))).toMatchObject({ name: 'AbortError' });
  });

  test('on iWARP, before anything is dialled', async () => {
    const outcome = await onCard('iwarp', async ({ standIn }) => {
      const socket = require('rdma-verbs/valkey').connect({ host: process.env.RDMA_VERBS_ADDRESS });
      const [{ code, message }] = await require('node:events').once(socket, 'error');
      return { code, message, dialled: standIn.calls('rdma_connect') };
    });
    expect(outcome).toEqual({ code: 'ERR_RDMA_UNSUPPORTED', message: expect.stringContaining('iWARP'), dialled: 0 });
  });
});

describe('options', () => {
  test.each([
    [{ bufferBytes: 4095 }, 'bufferBytes'],
    [{ bufferBytes: 2 ** 24 + 1 }, 'bufferBytes'],
    [{ bufferbytes: 4096 }, 'bufferbytes'],
    [{ handshakeTimeout: 0 }, 'handshakeTimeout'],
    [{ typeOfService: 256 }, 'typeOfService'],
    [{ localAddress: 1 }, 'localAddress'],
    [{ port: 0 }, 'port'],
    [{ port: 'redis' }, 'port'],
    [{ host: ' ' }, 'host'],
    [{ signal: {} }, 'signal'],
  ])('%j is refused by name', (options, name) => {
    expect(() => connect({ ...mock.address, ...options })).toThrow(name);
    expect(() => Connector.with(options)).toThrow(name);
  });

  test('are read as people type them', async () => {
    const [socket] = await pair({ host: ` ${ADDRESS} `, port: ` 0x${mock.address.port.toString(16)} ` });
    expect(socket.remotePort).toBe(mock.address.port);
  });
});

describe.each(['ioredis', 'iovalkey'])('%s', (name) => {
  const Client = require(name);
  /** It sends nothing of its own accord. */
  const QUIET = { enableReadyCheck: false, disableClientInfo: true, protocol: 2, maintNotifications: 'disabled' };

  function open(options) {
    const client = new Client({ ...mock.address, Connector, ...QUIET, retryStrategy: () => 5, ...options });
    cleanUps.push(() => client.disconnect());
    return client.on('error', () => {});
  }

  async function answerPings() {
    const peer = await mock.accept();
    return peer.on('data', () => peer.write('+PONG\r\n'));
  }

  test('tries again until the server is there, and after it has left', async () => {
    mock.listener.close();
    const client = open({ Connector: Connector.with(SMALL).with({ typeOfService: 8 }), maxRetriesPerRequest: null });
    expect(await next(client, 'error')).toMatchObject({ code: 'ECONNREFUSED' });
    await mock.listen(mock.address.port);
    for (let round = 0; round < 2; round++) {
      const [reply, peer] = await Promise.all([client.ping(), answerPings()]);
      expect([reply, peer.announcements]).toEqual(['PONG', [SMALL.bufferBytes]]);
      await Promise.all([next(client, 'close'), peer.connection.close()]);
    }
  });

  test('has its connectTimeout', async () => {
    const error = await next(open({ connectTimeout: 20, retryStrategy: null }), 'error');
    expect(error).toMatchObject({ code: 'ETIMEDOUT' });
  });

  test('disconnects while connecting, and from a busy server after its disconnectTimeout', async () => {
    const client = open({ disconnectTimeout: 20 });
    const [peer] = await Promise.all([mock.accept(), next(client, 'ready')]);
    peer.pause();
    const [error] = await Promise.all([failure(client.ping()), next(peer.connection, 'close'), client.disconnect()]);
    expect(error.message).toBe('Connection is closed.');

    const early = open();
    await Promise.all([next(early, 'end'), early.disconnect()]);
  });

  test.each([{ tls: {} }, { path: 'valkey.sock' }, { sentinels: [{}] }])('refuses %j', (options) => {
    expect(() => open(options)).toThrow(`no ${Object.keys(options)[0]} option`);
  });
});
