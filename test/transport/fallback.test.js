// Runs in: simulated
const { once } = require('node:events');
const tcp = require('node:net');
const { text } = require('node:stream/consumers');
const { listen } = require('rdma-verbs');
const net = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');
const { standIn } = require('../stand-in/control');
const { eventually, failure, nextRequest } = require('../helpers/device');
const { ADDRESS: host } = require('../helpers/drivers');
const { freshPort, listenTo } = require('../helpers/rollout');
const { next, useSockets } = require('../helpers/sockets');

const lab = useSockets(net);
const keep = (server) => (lab.later(() => server.close()), server);
const start = (server, port) => once(keep(server).listen(port, host), 'listening').then(() => server);
const onTcp = (port, listener = (socket) => socket.on('error', () => {}).end('tcp')) =>
  start(tcp.createServer(listener), port);
const onRdma = (port, options) =>
  start(
    net.createServer(options, (socket) => socket.end('rdma')),
    port,
  );
const dial = (port, options) => lab.own(net.connect({ host, port, transport: 'auto', ...options }));

test('a client remembers that TCP worked, until it does not', async () => {
  const [port, fallbacks] = [freshPort(), listenTo(lab, 'rdma-verbs:fallback')];
  const old = await onTcp(port);
  expect(await text(dial(port))).toBe('tcp');
  await onRdma(port);
  expect(await text(dial(port))).toBe('tcp');
  expect(fallbacks.map(({ remembered, error }) => [remembered, error.code])).toEqual([
    [false, 'ECONNREFUSED'],
    [true, 'ECONNREFUSED'],
  ]);
  old.close();
  expect(await text(dial(port))).toBe('rdma');
});

test('early writes go once, by TCP, when RDMA is silent', async () => {
  const [port, fallbacks] = [freshPort(), listenTo(lab, 'rdma-verbs:fallback')];
  keep(await listen({ host, port }));
  await onTcp(port, (socket) => socket.pipe(socket));
  expect(await text(dial(port, { fallbackDelay: 10 }).end('early'))).toBe('early');
  expect(fallbacks).toMatchObject([{ error: { code: 'ETIMEDOUT' } }]);
});

test('a slow server is waited for if there is no TCP', async () => {
  const port = freshPort();
  const listener = keep(await listen({ host, port }));
  const failing = next(dial(port, { fallbackDelay: 1 }), 'error');
  const request = await nextRequest(listener);
  setTimeout(async () => {
    request.reject();
    for await (const another of listener) another.reject();
  }, 100);
  expect((await failing).message).toMatch(/gave no reason/);
});

test.each([
  [
    'its application',
    { handshake: ({ refuse }) => new Promise((done) => setTimeout(() => done(refuse('no')), 300)) },
    'ERR_RDMA_REJECTED',
  ],
  ['its block list', { blockList: Object.assign(new tcp.BlockList(), { check: () => true }) }, 'ERR_RDMA_REJECTED'],
  ['its limit', {}, 'ECONNREFUSED'],
])('a refusal by %s is not got round', async (_, options, code) => {
  const [port, byTcp] = [freshPort(), jest.fn()];
  await onTcp(port, byTcp);
  (await onRdma(port, options)).maxConnections = code === 'ECONNREFUSED' ? 0 : undefined;
  expect(await next(dial(port, { fallbackDelay: 200 }), 'error')).toMatchObject({ code, address: host, port });
  expect(byTcp).not.toHaveBeenCalled();
});

test.each([
  ['ibv_reg_mr', 'ENOMEM'],
  ['ibv_create_qp', 'ENOMEM'],
  ['ibv_alloc_pd', 'ENOMEM'],
  ['rdma_accept', 'ENOMEM'],
])("a server whose %s fails with %s gets an 'auto' client by TCP, and the next by RDMA", async (name, code) => {
  const server = await lab.serve({ transport: 'auto' }, (socket) => socket.end(socket.transport));
  const { port } = server.address();
  expect(await text(dial(port))).toBe('rdma');
  // The client's own calls come first, and as many again are the server's.
  const before = standIn.calls(name);
  expect(await text(dial(port))).toBe('rdma');
  standIn.failCall(name, code, { after: standIn.calls(name) - before - 1 });
  expect([await text(dial(port)), await text(dial(port))]).toEqual(['tcp', 'rdma']);
});

test('the refusal of a peer is not got round, and the handshake holds over TCP too', async () => {
  const handshake = jest.fn(({ refuse }) => refuse('no'));
  const server = keep(await rpc.listen({ host, transport: 'auto', handshake }));
  for (const transport of ['auto', 'tcp']) {
    expect(await failure(rpc.connect({ ...lab.addressOf(server), transport }))).toMatchObject({ reason: 'no' });
  }
  expect(handshake).toHaveBeenCalledTimes(2);
});

test('a peer that reconnects changes its transport with the server, and its rails go together', async () => {
  const where = { port: freshPort(), methods: { echo: (value) => value } };
  const old = await rpc.listen({ ...where, host, transport: 'tcp' });
  const peer = keep(await rpc.connect({ ...where, hosts: [host, host], transport: 'auto', reconnect: true }));
  expect(peer.stats().rails).toMatchObject(Array(2).fill({ transport: 'tcp', state: 'up' }));
  await old.close();
  keep(await rpc.listen({ ...where, host }));
  await once(peer, 'reconnect');
  expect([await peer.call('echo', 1), peer.transport]).toEqual([1, 'rdma']);
  peer.close();
});

test('destroying a socket ends both attempts', async () => {
  const port = freshPort();
  const listener = keep(await listen({ host, port }));
  const server = await onTcp(port, jest.fn());
  const socket = dial(port, { fallbackDelay: 20 });
  const request = await nextRequest(listener);
  socket.destroy();
  await eventually(async () => expect(await failure(request.accept({ timeout: 100 }))).toBeDefined());
  expect(server._connections).toBe(0);
});

describe.each(['rdma', 'tcp'])('options of node:net over %s', (transport) => {
  test('lookup, family and blockList choose the addresses', async () => {
    const server = await lab.serve({ transport }, (socket) => socket.end('here'));
    const lookup = jest.fn((_, __, callback) => callback(null, host, 4));
    const options = { transport, host: 'service.invalid', lookup, family: 'IPv4', hints: 0 };
    expect(await text(lab.dial(server, options))).toBe('here');
    expect(lookup.mock.calls).toEqual([['service.invalid', { family: 4, hints: 0, all: true }, expect.any(Function)]]);
    const blockList = new tcp.BlockList();
    blockList.addAddress(host);
    for (const name of [host, options.host]) {
      expect((await next(lab.dial(server, { ...options, host: name, blockList }), 'error')).code).toBe(
        'ERR_IP_BLOCKED',
      );
    }
    const failing = (_, __, callback) => callback(Object.assign(new Error('no'), { code: 'ENOTFOUND' }));
    expect((await next(lab.dial(server, { ...options, lookup: failing }), 'error')).code).toBe('ENOTFOUND');
  });

  test("a library's own options are ignored", async () => {
    const server = await lab.serve({ transport }, (socket) => socket.end('here'));
    const others = { path: '/chat', key: 'pem', headers: {}, protocolVersion: 13, localAddress: null, exclusive: true };
    expect(await text(lab.dial(server, { transport, ...others }))).toBe('here');
  });
});
