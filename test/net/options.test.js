// Runs in: unit
jest.mock('../../dist/support/timers', () => require('./fakeable-timers'));

const net = require('rdma-verbs/net');
const { KeepAlive } = require('../../dist/transport/link/keep-alive');

const tooLong = Buffer.alloc(65_537);

test.each([
  [() => net.connect({ port: 1, handshake: tooLong }), /at most 65536 bytes, but received 65537/],
  [() => net.createServer({ handshake: tooLong }), /at most 65536 bytes/],
  [() => new net.Agent({ handshake: tooLong }), /at most 65536 bytes/],
  [() => net.connect({ port: 1, handshake: 7 }), /handshake to be a Buffer/],
  [() => net.connect({ port: 1, handshak: '' }), /handshak'/],
  [() => net.connect({ port: 1, windowbytes: 4096 }), /windowBytes to be spelt so/],
  [() => net.connect({ port: 1, hots: 'a' }), /host to be spelt so/],
  [() => net.connect({ port: 1, transports: 'tcp' }), /transport to be spelt so/],
  [() => net.connect({ port: 1, transport: 'udp' }), /one of 'rdma', 'tcp', 'auto'/],
  [() => net.connect({ port: 1, family: 5 }), /Expected family/],
  [() => net.connect({ port: 1, lookup: 'dns' }), /Expected lookup/],
  [() => net.connect({ path: '/run/service.sock' }), /Expected port/],
  [() => net.connector({ trasport: 'tcp' }), /transport to be spelt so/],
  [() => net.connect({ host: 'localhost' }), /Expected port/],
  [() => net.connect('/run/service.sock'), /Expected port/],
  [() => net.connect({ port: 1, windowBytes: 4095 }), /windowBytes to be an integer from 4096/],
  [() => net.connect({ port: 1, timeout: -1 }), /Expected timeout/],
  [() => net.connect({ port: 1, onread: { buffer: Buffer.alloc(0), callback() {} } }), /onread.buffer/],
  [() => new net.Socket({ onread: { buffer: Buffer.alloc(1) } }), /onread.callback/],
  [() => new net.Agent({ typeOfService: 256 }), /typeOfService/],
  [() => net.createServer({ keepAliveTimeout: '1s' }), /keepAliveTimeout/],
  [() => net.createServer().listen(70_000), /Expected port/],
])('%s throws at once', (call, message) => {
  expect(call).toThrow(message);
});

test.each([
  [{ channels: 0 }, /number of channels/],
  [{ channels: 65 }, /number of channels/],
  [{ channels: [{ port: 2 }] }, /one of typeOfService, windowBytes/],
  [{ channels: 1, id: 'é'.repeat(128) }, /at most 255 bytes/],
  [{ channels: 1, signal: AbortSignal.abort() }, /aborted/],
])('connectGroup(%j) rejects', (options, message) => {
  return expect(net.connectGroup({ port: 1, ...options })).rejects.toThrow(message);
});

test.each([
  ['connect', { port: 1 }, (options) => net.connect(options).destroy()],
  ['Socket', {}, (options) => new net.Socket(options)],
  ['createServer', { handshake: 'a' }, (options) => net.createServer(options)],
  [
    'connectGroup',
    { port: 1, channels: 1, id: 'a', signal: AbortSignal.abort() },
    (options) => net.connectGroup(options).catch(() => {}),
  ],
])('%s reads each option once', async (_, own, call) => {
  const reads = [];
  const get = (target, name) => (reads.push(name), target[name]);
  await call(new Proxy({ windowBytes: 4096, keepAlive: false, ...own }, { get }));
  expect(reads).toContain('windowBytes');
  expect(reads).toEqual([...new Set(reads)]);
});

test('a call that throws changes nothing', () => {
  const socket = new net.Socket();
  expect(() => socket.setTimeout(5, 'listener')).toThrow(TypeError);
  expect(() => socket.connect({ port: 1, timeout: 5, onread: {} })).toThrow(TypeError);
  expect([socket.timeout, socket.connecting]).toEqual([undefined, false]);
  socket.connect(1);
  expect(() => socket.connect({ port: 1, timeout: 5 })).toThrow(/connects once/);
  expect(socket.destroy().timeout).toBe(undefined);
});

test.each([2 ** 31, Infinity])('a time of %d ms is cut down to what timers take', (time) => {
  const socket = net.connect({ port: 1, timeout: time, keepAliveInitialDelay: time, handshakeTimeout: time });
  expect(socket.setTimeout(time).setKeepAlive(true, time).destroy().timeout).toBe(time);
});

test.each([-1, NaN, null, '5000', 'soon'])('setKeepAlive takes a delay of %p, as in node:net', (delay) => {
  expect(() => new net.Socket().setKeepAlive(true, delay)).not.toThrow();
});

describe('keep-alives', () => {
  beforeEach(() => jest.useFakeTimers());
  afterEach(() => jest.useRealTimers());

  test('1,000 idle sockets share one timer, and each is probed once for each delay', async () => {
    const [probe, onDead] = [jest.fn((index) => all[index].heard()), jest.fn()];
    const all = Array.from({ length: 1000 }, (_, index) => new KeepAlive(() => probe(index), onDead));
    for (const keepAlive of all) keepAlive.start(60_000, 10_000);
    expect(jest.getTimerCount()).toBe(1);
    await jest.advanceTimersByTimeAsync(180_000);
    expect([probe.mock.calls.length, onDead.mock.calls.length]).toEqual([3000, 0]);
    for (const keepAlive of all) keepAlive.stop();
    expect(jest.getTimerCount()).toBe(0);
  });

  test.each([
    [1, 10_000, 10],
    [1, 399, 100],
    [25, 75, 400],
  ])('a delay of %d ms with a timeout of %d ms makes %d probes in 10 s', async (delay, timeout, count) => {
    const probe = jest.fn(() => keepAlive.heard());
    const keepAlive = new KeepAlive(probe, () => {});
    keepAlive.start(delay, timeout);
    await jest.advanceTimersByTimeAsync(10_000);
    keepAlive.stop();
    expect(probe.mock.calls.length / count).toBeCloseTo(1, 1);
  });

  test('a peer that talks is not probed, and a silent one fails within the delay and the timeout', async () => {
    const [probe, onDead] = [jest.fn(), jest.fn()];
    const keepAlive = new KeepAlive(probe, onDead);
    keepAlive.start(1000, 300);
    for (let count = 0; count < 10; count++) await jest.advanceTimersByTimeAsync(400).then(() => keepAlive.heard());
    await jest.advanceTimersByTimeAsync(999);
    expect(probe).not.toHaveBeenCalled();
    await jest.advanceTimersByTimeAsync(305);
    expect([probe.mock.calls.length, onDead.mock.calls.length]).toEqual([1, 1]);
    keepAlive.stop();
  });
});
