// Runs in: simulated, rxe, siw
// One table for node:net and rdma-verbs/net: whatever is expected here is what Node's own sockets do.
const { AsyncLocalStorage } = require('node:async_hooks');
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { Duplex } = require('node:stream');
const { setTimeout: delay } = require('node:timers/promises');
const { promisify } = require('node:util');
const { eventually } = require('../helpers/device');
const { ADDRESS, driver } = require('../helpers/drivers');
const { next, outcomeOf, readAll, useSockets } = require('../helpers/sockets');
const { SETUP, withOptions, withSetup } = require('../helpers/with-setup');

function record(socket, names) {
  const events = [];
  for (const name of names) socket.on(name, (...values) => events.push([name, ...values].join(' ')));
  return events;
}

const ours = require('rdma-verbs/net');
const MODULES = { 'node:net': require('node:net'), 'rdma-verbs/net': withSetup(ours) };
if (driver.standIn) MODULES["transport 'tcp'"] = withOptions(ours, { ...SETUP, transport: 'tcp' });

describe.each(Object.keys(MODULES))('%s', (name) => {
  const net = MODULES[name];
  const lab = useSockets(net);

  test('states, events and counts over a whole life', async () => {
    const server = await lab.serve({}, (socket) => socket.pipe(socket));
    const socket = lab.dial(server);
    const events = record(socket, ['connect', 'ready', 'finish', 'end', 'close']);
    expect(socket).toBeInstanceOf(Duplex);
    expect([socket.connecting, socket.pending, socket.readyState]).toEqual([true, true, 'opening']);
    socket.write('early ');
    await once(socket, 'connect');
    expect([socket.connecting, socket.pending, socket.readyState]).toEqual([false, false, 'open']);
    expect(socket.setNoDelay(true).setKeepAlive(true, 5000).unref().ref()).toBe(socket);
    expect(socket.end('é').readyState).toBe('readOnly');
    const [echo] = await Promise.all([readAll(socket), once(socket, 'close')]);
    expect(String(echo)).toBe('early é');
    expect(events).toEqual(['connect', 'ready', 'finish', 'end', 'close false']);
    expect([socket.bytesRead, socket.bytesWritten, socket.readyState]).toEqual([8, 8, 'closed']);
  });

  test('addresses', async () => {
    const [client, accepted, server] = await lab.pair();
    const address = { address: ADDRESS, family: 'IPv4', port: client.remotePort };
    expect([server.address(), accepted.address()]).toEqual([address, address]);
    expect(client).toMatchObject({ remoteAddress: ADDRESS, remoteFamily: 'IPv4', localAddress: ADDRESS });
    expect(accepted.remotePort).toBe(client.localPort);
    expect([new net.Socket().address(), net.createServer().address()]).toEqual([{}, null]);
  });

  test('the server speaks first, to a client that gave its port as text', async () => {
    const server = await lab.serve({}, (socket) => socket.end('220 ready'));
    const connected = jest.fn();
    const socket = net.createConnection(String(server.address().port), ADDRESS, connected);
    expect(String(await readAll(socket))).toBe('220 ready');
    expect(connected).toHaveBeenCalledTimes(1);
  });

  test('corked writes of every kind arrive in order', async () => {
    const [client, accepted] = await lab.pair();
    client.cork();
    for (const part of [['a'], [''], ['62', 'hex'], [Buffer.from('c')], [Uint8Array.of(100)]]) client.write(...part);
    expect(client.writableLength).toBeGreaterThanOrEqual(4);
    client.uncork();
    client.end();
    expect(String(await readAll(accepted))).toBe('abcd');
  });

  test('a half-open socket goes on writing', async () => {
    const [client, accepted] = await lab.pair({}, { allowHalfOpen: true });
    client.end('question');
    expect(String(await readAll(accepted))).toBe('question');
    await delay(50);
    expect(accepted.readyState).toBe('writeOnly');
    accepted.end('answer');
    expect(String(await readAll(client))).toBe('answer');
  });

  test('otherwise an end closes both sides, even if nobody reads', async () => {
    const [client, accepted] = await lab.pair();
    client.end();
    expect(await Promise.all([once(client, 'close'), once(accepted, 'close')])).toEqual([[false], [false]]);
  });

  test('what was written before destroy arrives, and then the end', async () => {
    const [client, accepted] = await lab.pair();
    const data = randomBytes(500_000);
    client.write(data, () => client.destroy());
    expect((await readAll(accepted)).equals(data)).toBe(true);
  });

  test('a paused reader gets all of it after the peer has gone', async () => {
    const [client, accepted] = await lab.pair({}, { pauseOnConnect: true });
    const data = randomBytes(40_000);
    expect(accepted.isPaused()).toBe(true);
    client.write(data);
    client.destroySoon();
    await once(client, 'close');
    await delay(100);
    expect((await readAll(accepted)).equals(data)).toBe(true);
  });

  test.each(['write', 'end'])('destroying with bytes unread is ECONNRESET after their %s', async (method) => {
    const [client, accepted] = await lab.pair({}, { pauseOnConnect: true });
    const outcome = outcomeOf(client);
    await new Promise((resolve) => client[method](Buffer.alloc(50_000), resolve));
    accepted.destroy();
    expect((await outcome).events).toEqual([...(method === 'end' ? ['finish'] : []), 'ECONNRESET']);
  });

  test('a write to a peer that has gone, even awaited, leaves its message to be read', async () => {
    const [client, accepted] = await lab.pair({}, { pauseOnConnect: true });
    const message = randomBytes(40_000);
    await once(client.end(message), 'finish');
    await once(client.destroy(), 'close');
    await delay(200);
    await new Promise((resolve) => accepted.write('ack', resolve));
    await delay(100);
    const { bytes, events } = await outcomeOf(accepted);
    expect([bytes.equals(message), events[0]]).toEqual([true, 'end']);
  });

  test('a socket that is handed over paused waits with its end too', async () => {
    const [client, accepted] = await lab.pair({}, { pauseOnConnect: true });
    await once(client.end(), 'finish');
    await delay(100);
    accepted.end('late');
    expect(String(await readAll(client))).toBe('late');
  });

  test('onread fills the buffers that it is given, and false or pause stops it', async () => {
    const data = randomBytes(300_000);
    const server = await lab.serve({}, (socket) => socket.end(data));
    const parts = [];
    const callback = (length, buffer) => parts.push(buffer.subarray(0, length)) !== 2;
    const socket = lab.dial(server, { onread: { buffer: () => Buffer.alloc(7001), callback } });
    const onData = jest.fn();
    await eventually(() => expect(parts.length).toBe(2));
    await delay(100);
    socket.resume().pause().on('data', onData);
    await delay(100);
    expect(parts.length).toBe(2);
    await once(socket.resume(), 'end');
    expect([Buffer.concat(parts).equals(data), socket.bytesRead]).toEqual([true, data.length]);
    expect(onData).not.toHaveBeenCalled();
  });

  test('events have the asynchronous context of their socket, and callbacks that of their write', async () => {
    const storage = new AsyncLocalStorage();
    lab.later(() => storage.disable());
    const server = await lab.serve({}, (socket) => socket.on('error', () => {}).pipe(socket));
    const [first, second] = ['first', 'second'].map((store) => storage.run(store, () => lab.dial(server)));
    await Promise.all([once(first, 'connect'), once(second, 'connect')]);
    const contextOf = (start) => new Promise((resolve) => start(() => resolve(storage.getStore())));
    const seen = [first, second].map((socket) => contextOf((note) => socket.on('data', note)));
    first.write('x');
    seen.push(storage.run('writer', () => contextOf((note) => second.write(Buffer.alloc(200_000), note))));
    expect(await Promise.all(seen)).toEqual(['first', 'second', 'writer']);
  });

  test('destroy with an error', async () => {
    const [client] = await lab.pair();
    const events = record(client, ['error', 'close']);
    await next(client.destroy(new Error('enough')), 'close');
    expect(events).toEqual(['error Error: enough', 'close true']);
    expect((await new Promise((resolve) => client.write('x', resolve))).code).toBe('ERR_STREAM_DESTROYED');
  });

  test('a reset is ECONNRESET', async () => {
    const [client, accepted] = await lab.pair();
    client.resetAndDestroy();
    expect((await next(accepted, 'error')).code).toBe('ECONNRESET');
  });

  test('writing to a peer that has gone is EPIPE', async () => {
    const [client, accepted] = await lab.pair({ allowHalfOpen: true });
    accepted.destroy();
    await readAll(client);
    const writer = setInterval(() => client.write('x'), 20);
    lab.later(() => clearInterval(writer));
    expect((await next(client, 'error')).code).toBe('EPIPE');
  });

  test('writing after end', async () => {
    const [client] = await lab.pair();
    client.end().write('x');
    expect((await next(client, 'error')).code).toBe('ERR_STREAM_WRITE_AFTER_END');
  });

  test('a timeout leaves the socket open, comes again after activity, and can be turned off', async () => {
    const [client, accepted] = await lab.pair();
    const cancelled = jest.fn();
    accepted.setTimeout(20, cancelled).setTimeout(0);
    await once(client.setTimeout(50), 'timeout');
    expect([client.timeout, client.readyState]).toEqual([50, 'open']);
    accepted.write('x');
    await once(client, 'timeout');
    expect(cancelled).not.toHaveBeenCalled();
  });

  test('destroying or aborting while it connects', async () => {
    const server = await lab.serve({}, (socket) => socket.on('error', () => {}));
    const destroyed = lab.dial(server);
    const events = record(destroyed, ['connect', 'error', 'close']);
    destroyed.destroy();
    const controller = new AbortController();
    const aborted = lab.dial(server, { signal: controller.signal });
    controller.abort();
    expect((await next(aborted, 'error')).name).toBe('AbortError');
    await delay(100);
    expect(events).toEqual(['close false']);
  });

  test('ECONNREFUSED, EADDRINUSE, and a server in the wrong state', async () => {
    const server = await lab.serve();
    const address = lab.addressOf(server);
    expect((await next(net.createServer().listen(address), 'error')).code).toBe('EADDRINUSE');
    expect(() => server.listen(0)).toThrow(expect.objectContaining({ code: 'ERR_SERVER_ALREADY_LISTEN' }));
    await once(server.close(), 'close');
    expect((await new Promise((resolve) => server.close(resolve))).code).toBe('ERR_SERVER_NOT_RUNNING');
    expect((await next(net.connect(address), 'error')).code).toBe('ECONNREFUSED');
    expect(() => net.connect(65_536)).toThrow(expect.objectContaining({ name: 'RangeError' }));
  });

  test('a closed server waits for its sockets', async () => {
    const [client, accepted, server] = await lab.pair();
    const events = record(server, ['close']);
    expect(await promisify(server.getConnections).call(server)).toBe(1);
    expect(server.close().listening).toBe(false);
    client.write('still here');
    expect(String(await next(accepted, 'data'))).toBe('still here');
    expect(events).toEqual([]);
    client.end();
    await once(server, 'close');
  });

  test('maxConnections drops a client', async () => {
    const [, , server] = await lab.pair();
    server.maxConnections = 1;
    const extra = lab.dial(server).on('error', () => {});
    const [peer] = await Promise.all([next(server, 'drop'), next(extra, 'close')]);
    expect(peer.remoteAddress).toBe(ADDRESS);
  });
});
