// Runs in: simulated, rxe, siw
// Names, zones and ports, and errors that must send people the right way.
const { execFileSync } = require('node:child_process');
const dns = require('node:dns/promises');
const { once } = require('node:events');
const { readFileSync, writeFileSync } = require('node:fs');
const { createServer } = require('node:net');
const { networkInterfaces } = require('node:os');
const { text } = require('node:stream/consumers');
const { connect, isAvailable, joinMulticast, listen, listenDatagram, lookupDatagram } = require('rdma-verbs');
const net = require('rdma-verbs/net');
const { eventually, failure, nextRequest, useDevice } = require('../helpers/device');
const { ADDRESS, DEVICE, driver, has } = require('../helpers/drivers');
const { startScript } = require('../helpers/processes');

const { RDMA_VERBS_ADDRESS6: ADDRESS6, RDMA_VERBS_INTERFACE: INTERFACE } = process.env;
const lab = useDevice();
const opened = [];
const undoings = [];
afterEach(() => {
  for (const closable of opened.splice(0)) closable.close();
  for (const undo of undoings.splice(0).reverse()) undo();
  jest.restoreAllMocks();
});

const keep = async (opening) => (opened.push(await opening), opened.at(-1));
const address = (verb, cidr) => execFileSync('ip', ['address', verb, cidr, 'dev', INTERFACE]);
const explained = (code, part) => ({ code, message: expect.stringMatching(part) });

/** Connects, and checks that bytes arrive. */
async function join(listener, options) {
  const accepting = nextRequest(listener).then((request) => request?.accept());
  const ends = await Promise.all([connect({ port: listener.address().port, ...options }), accepting].map(keep));
  const [client, server] = ends;
  const inbox = server.protectionDomain.allocate(5);
  const sending = client.queuePair.send(client.protectionDomain.register(Buffer.from('hello')));
  await Promise.all([server.queuePair.receive(inbox), sending]);
  expect(String(inbox.buffer)).toBe('hello');
  return ends;
}

function nameWith(...addresses) {
  jest.spyOn(dns, 'lookup').mockResolvedValue(addresses.map((each) => ({ address: each })));
  return 'server.example';
}

test('localhost finds the address of the device, and isAvailable agrees', async () => {
  expect([isAvailable(), isAvailable({ connections: true })]).toEqual([true, true]);
  await join(await keep(listen({ host: 'localhost' })), { host: 'localhost' });
});

test('a port that a wildcard would share is in use, whichever came first', async () => {
  for (const [first, second] of [
    [{}, {}],
    [{}, { host: ADDRESS }],
    [{ host: ADDRESS }, {}],
  ]) {
    const { port } = (await keep(listen(first))).address();
    expect(await failure(listen({ ...second, port }))).toMatchObject(explained('EADDRINUSE', `:${port} is in use`));
  }
});

if (driver.software) {
  test('each address of a name is tried, past one without a route and one without the server', async () => {
    const listener = await keep(listen({ host: '0.0.0.0' }));
    const prepared = [];
    const prepare = ({ queuePair }) => prepared.push(queuePair);
    const [client] = await join(listener, { host: nameWith('203.0.113.9', ADDRESS6, ADDRESS), prepare });
    expect(client.remoteAddress.address).toBe(ADDRESS);
    expect(prepared.map(({ closed }) => closed)).toEqual([true, false]);

    listener.close();
    const host = nameWith('203.0.113.9', ADDRESS, '203.0.113.8');
    expect((await failure(connect({ host, port: listener.address().port }))).code).toBe('ECONNREFUSED');
  });

  test('a refusal with a reason is final', async () => {
    const listener = await keep(listen());
    const connecting = failure(connect({ host: nameWith(ADDRESS6, ADDRESS), port: listener.address().port }));
    (await nextRequest(listener)).reject(Buffer.from('no'));
    expect((await connecting).privateData.toString('latin1', 0, 2)).toBe('no');
  });

  test("another of the server's addresses is refused with advice to check the listening one", async () => {
    const { port } = (await keep(listen({ host: ADDRESS }))).address();
    expect(await failure(connect({ host: ADDRESS6, port }))).toMatchObject(
      explained(driver.iwarp ? 'ECONNREFUSED' : 'ERR_RDMA_REJECTED', 'that the server listens on this address'),
    );
  });

  test('a link-local address keeps its zone, and asks for one', async () => {
    const bare = networkInterfaces()[INTERFACE].find(({ scopeid }) => scopeid).address;
    const zoned = `${bare}%${INTERFACE}`;
    const listener = await keep(listen({ host: zoned }));
    expect(listener.address().address).toBe(zoned);
    const ends = await join(listener, { host: listener.address().address });
    expect(ends.flatMap((end) => [end.localAddress.address, end.remoteAddress.address])).toEqual(Array(4).fill(zoned));
    for (const attempt of [listen, connect]) {
      expect(await failure(attempt({ host: bare, port: 7000 }))).toMatchObject(explained('EINVAL', `zone.*${zoned}`));
    }
  });

  test('a listener on localhost follows the address that it stands for', async () => {
    const listener = await keep(listen({ host: 'localhost' }));
    const moved = ADDRESS.replace(/\d+$/, '77');
    address('del', `${ADDRESS}/24`);
    undoings.push(() => address('add', `${ADDRESS}/24`));
    address('add', `${moved}/24`);
    undoings.push(() => address('del', `${moved}/24`));
    await eventually(() => expect(listener.address().address).toBe(moved));
    expect((await join(listener, { host: 'localhost' }))[0].remoteAddress.address).toBe(moved);
  });

  if (!driver.iwarp)
    test('a user who may not have a port, or who changed too late, is told so', async () => {
      async function asNobody(require, { host, late }) {
        const { listDevices, listen } = require('rdma-verbs');
        listDevices();
        if (late) (await listen({ host })).close();
        process.setuid(65534);
        await listen({ host, port: 80 }).catch(({ code, message }) => console.log(code, message));
      }
      const said = async (late) => (await startScript(asNobody, { host: ADDRESS, late }).done).stdout;
      expect(await said(false)).toMatch(/^EACCES .*:80 needs root or CAP_NET_BIND_SERVICE/);
      expect(await said(true)).toMatch(/^EACCES .*setuid\(\) before/);
    });
}

if (driver.iwarp) {
  test('a datagram service says at once that iWARP has none', async () => {
    for (const attempt of [listenDatagram, lookupDatagram]) {
      expect((await failure(attempt({ host: ADDRESS, port: 7000 }))).code).toBe('ERR_RDMA_UNSUPPORTED');
    }
  });
}

if (driver.software && driver.iwarp) {
  test('a local port that TCP holds is passed over, unless it was asked for or there is no other', async () => {
    const [setting, first] = ['/proc/sys/net/ipv4/ip_local_port_range', 61_000];
    const listener = await keep(listen({ host: ADDRESS }));
    const server = await keep(net.createServer((socket) => socket.end('hello')).listen({ host: ADDRESS }));
    await once(server, 'listening');
    const range = readFileSync(setting);
    undoings.push(() => writeFileSync(setting, range));
    for (let port = first; port < first + 30; port++) await once(await keep(createServer().listen(port)), 'listening');
    const prepare = jest.fn();
    const to = { host: ADDRESS, port: listener.address().port, prepare };

    expect(await failure(connect({ ...to, localPort: first }))).toMatchObject(explained('EADDRINUSE', 'localPort'));
    expect(prepare).toHaveBeenCalledTimes(1);
    writeFileSync(setting, `${first} ${first + 29}`);
    expect(await failure(connect(to))).toMatchObject(explained('EADDRINUSE', 'ip_local_port_range'));

    // The kernel picks at random, so connect until it has picked a port that is taken.
    writeFileSync(setting, `${first} ${first + 119}`);
    for (const source of [{}, { localAddress: ADDRESS }]) {
      let tries = 0;
      for (let count = 0; count < 60 && tries < 2; count++) {
        prepare.mockClear();
        await join(listener, { ...to, ...source });
        tries = prepare.mock.calls.length;
      }
      expect(tries).toBeGreaterThan(1);
    }
    for (let count = 0; count < 12; count++) {
      expect(await text(net.connect({ host: ADDRESS, port: server.address().port }))).toBe('hello');
    }
  });
}

if (driver.software && has('multicast')) {
  test('a member of a group goes on sending when its address has changed', async () => {
    const queuePair = lab.domain.createQueuePair({ type: 'ud' });
    const { addressHandle } = await keep(joinMulticast({ group: '239.255.7.9', queuePair }));
    const moved = ADDRESS.replace(/^\d+\.\d+\.\d+/, '203.0.113');
    address('add', `${moved}/24`);
    undoings.push(() => address('del', `${moved}/24`));
    address('del', `${ADDRESS}/24`);
    undoings.push(() => address('add', `${ADDRESS}/24`));
    await eventually(() => expect(lab.device.ports[0].gids.map(({ gid }) => gid)).not.toContain(`::ffff:${ADDRESS}`));
    const [source, inbox] = [lab.random(50), lab.target(50)];
    const [{ sender }] = await Promise.all([queuePair.receive(inbox), queuePair.send(source, { to: addressHandle })]);
    expect([inbox.buffer, sender.gid]).toEqual([source.buffer, `::ffff:${moved}`]);
  });

  test('a group can be joined from localhost, and an IPv6 one is refused with the reason', async () => {
    const queuePair = lab.domain.createQueuePair({ type: 'ud' });
    expect((await keep(joinMulticast({ group: '239.255.7.9', queuePair, localAddress: 'localhost' }))).closed).toBe(
      false,
    );
    expect(await failure(joinMulticast({ group: 'ff05::9', queuePair }))).toMatchObject(
      explained('ERR_RDMA_UNSUPPORTED', 'Use an IPv4 group'),
    );
  });

  test('an endpoint has the MTU that the interface has now', () => {
    const queuePair = lab.domain.createQueuePair();
    const setMtu = (bytes) => execFileSync('ip', ['link', 'set', INTERFACE, 'mtu', bytes]);
    expect(queuePair.endpoint.mtuBytes).toBe(1024);
    setMtu('9000');
    undoings.push(() => setMtu('1500'));
    expect(queuePair.endpoint.mtuBytes).toBe(4096);
  });

  test("in another network namespace, the host's addresses are not offered", async () => {
    async function look(require, { name }) {
      const { isAvailable, listen, openDevice } = require('rdma-verbs');
      const named = openDevice(name).ports[0].gids.filter(({ networkInterface }) => networkInterface);
      const { message } = await listen({ host: 'localhost' }).catch((error) => error);
      console.log(JSON.stringify([named, isAvailable(), isAvailable({ connections: true }), message]));
    }
    const script = `(${look})(require, ${JSON.stringify({ name: DEVICE })})`;
    const seen = JSON.parse(execFileSync('unshare', ['--net', process.execPath, '--eval', script]));
    expect(seen).toEqual([[], true, false, expect.stringMatching(/another network namespace/)]);
    expect(seen[3]).not.toContain(ADDRESS);
  });
}
