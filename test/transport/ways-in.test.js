// Runs in: simulated, rxe, siw
// A client takes a way that works: past silent addresses and rails, past silent clients, and to a server that was busy.
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const { text } = require('node:stream/consumers');
const { connect } = require('rdma-verbs');
const net = require('rdma-verbs/net');
const { ADDRESS: host, driver, testLogic } = require('../helpers/drivers');
const { freshPort, listenTo } = require('../helpers/rollout');
const { railStates, useRpc } = require('../rpc/peers');
const { useSockets } = require('../helpers/sockets');

const lab = useSockets(net);
const calls = useRpc({ host, railTimeout: 60_000 });
/** Longer than a test may take, so that a test fails if it waits for this. */
const FOR_EVER = 600_000;

/** An address on the device's network that takes requests and answers none. */
function silentAddress() {
  if (driver.standIn) {
    require('../stand-in/control').standIn.lose('request');
    return process.env.RDMA_VERBS_ADDRESS6;
  }
  const address = host.replace(/\d+$/, '177');
  const device = ['dev', process.env.RDMA_VERBS_INTERFACE];
  execFileSync('ip', ['neighbour', 'replace', address, 'lladdr', '02:00:00:00:01:77', ...device]);
  return address;
}

// Only a guest's network is the test's own to change.
if (driver.software || driver.standIn) {
  test("a name's second address is reached when its first is silent", async () => {
    const server = await lab.serve({}, (socket) => socket.end('second'));
    const addresses = [silentAddress(), host].map((address) => ({ address, family: net.isIP(address) }));
    const lookup = (_, __, callback) => callback(null, addresses);
    expect(await text(lab.dial(server, { host: 'service.invalid', lookup, handshakeTimeout: FOR_EVER }))).toBe(
      'second',
    );
  });

  test('a silent rail does not hold up a peer whose other rail is up', async () => {
    const server = await calls.listen();
    const hosts = [silentAddress(), host];
    const peer = await calls.connect(server, { host: undefined, hosts, handshakeTimeout: FOR_EVER });
    expect([await peer.call('echo', 1), railStates(peer)]).toEqual([1, ['down', 'up']]);
  });

  testLogic('nor does it make the connecting time out', async () => {
    const server = await calls.listen();
    const timeout = driver.standIn ? 900 : 20_000;
    const peer = await calls.connect(server, { host: undefined, hosts: [silentAddress(), host], timeout });
    expect(await peer.call('echo', 1)).toBe(1);
  });
}

/** Connects as a socket of rdma-verbs/rpc would, and then says nothing. */
async function connectSilently(port) {
  const hello = '52445653 01 27 0103070000 10 00 0000 00000004 0000000000001000 00000001 0000000000001000';
  const privateData = Buffer.from(hello.replaceAll(' ', ''), 'hex');
  calls.keep(await connect({ host, port, privateData, sendDepth: 1, receiveDepth: 1 }));
}

testLogic('more silent clients than there may be handshakes keep no peer out', async () => {
  const server = await calls.listen({ handshakeTimeout: FOR_EVER });
  const { port } = server.address();
  await Promise.all(Array.from({ length: 64 }, () => connectSilently(port)));
  // These get further: they are welcome as sockets, and never send an opening.
  await Promise.all(Array.from({ length: 8 }, () => once(lab.dial(server, { handshake: 'RDVR' }), 'connect')));
  const peer = await calls.connect(server, { handshakeTimeout: FOR_EVER });
  expect(await peer.call('echo', 1)).toBe(1);
});

describe('a server whose event loop is busy', () => {
  /** It stays busy from when it listens until `wake` is called. */
  async function startBusy(layer) {
    const where = { host, port: freshPort(), rdmaPort: freshPort(), transport: 'auto' };
    const flag = new Int32Array(new SharedArrayBuffer(4));
    async function script(net, { layer, where: { transport, ...where }, flag }, report, load) {
      if (layer === 'rpc') await load('rdma-verbs/rpc').listen({ transport, ...where });
      else {
        const server = net.createServer({ transport }, (socket) => socket.on('error', () => {}).end('hello'));
        await new Promise((resolve) => server.listen(where, resolve));
      }
      report('listening');
      Atomics.wait(flag, 0, 0);
    }
    await once(lab.startWorker(script, { layer, where, flag }).worker, 'message');
    const wake = () => (Atomics.store(flag, 0, 1), Atomics.notify(flag, 0));
    lab.later(wake);
    return { where, wake };
  }

  testLogic("gets an 'auto' peer by RDMA all the same", async () => {
    const { where, wake } = await startBusy('rpc');
    // Soft-iWARP gives a request up after 10 seconds.
    const fallbackDelay = driver.standIn ? 2000 : driver.iwarp ? 7000 : 15_000;
    setTimeout(wake, fallbackDelay + 500);
    const peer = await calls.connect({ address: () => where }, { ...where, fallbackDelay });
    expect(peer.transport).toBe('rdma');
  });

  testLogic('is not remembered as one without RDMA', async () => {
    const { where, wake } = await startBusy('net');
    const fallbacks = listenTo(lab, 'rdma-verbs:fallback');
    const first = lab.own(net.connect({ ...where, fallbackDelay: 10 }));
    await once(first, 'connect');
    wake();
    expect([await text(first), first.transport]).toEqual(['hello', 'tcp']);
    const second = lab.own(net.connect({ ...where, fallbackDelay: FOR_EVER }));
    expect([await text(second), second.transport, fallbacks.length]).toEqual(['hello', 'rdma', 1]);
  });
});

test.each(['rdma', 'tcp', 'auto'])('a server on %s listens, closes and listens in one tick', async (transport) => {
  const where = { host, port: freshPort(), rdmaPort: transport === 'auto' ? freshPort() : undefined };
  const server = net.createServer({ transport }, (socket) => socket.end('again'));
  lab.later(() => server.close());
  await once(server.listen(where).close().listen(where), 'listening');
  await once(server.close().listen(where), 'listening');
  expect(await text(net.connect({ ...where, transport, fallbackDelay: FOR_EVER }))).toBe('again');
});
