// Runs in: stand-in
// What particular drivers put in their ports and GID tables.
const { CLI, startNode, startScript } = require('../helpers/processes');
const { variablesFor } = require('../stand-in/profiles');
const { onCard } = require('../stand-in/scenario');

const ADDRESS = '198.51.100.1';
const environmentOf = (cards) => ({ ...process.env, ...variablesFor(cards) });

/** What each of the ways to ask makes of a machine. */
async function verdictsOn(cards) {
  const env = environmentOf(cards);
  function ask(require) {
    const { isAvailable, openDevice, whyUnavailable } = require('rdma-verbs');
    let opened;
    try {
      opened = openDevice().name;
    } catch ({ code, message }) {
      opened = { code, message };
    }
    const reasons = [{}, { connections: true }].map((options) => whyUnavailable(options)?.code ?? 'none');
    console.log(JSON.stringify({ available: isAvailable(), opened, reasons }));
  }
  const asked = await startScript(ask, {}, { env }).done;
  const doctor = await startNode([CLI, 'doctor', '--json'], { env }).done;
  return { ...JSON.parse(asked.stdout), healthy: JSON.parse(doctor.stdout).healthy };
}

async function throughLocalhost() {
  const { connect, listen } = require('rdma-verbs');
  const listener = await listen({ host: 'localhost' });
  const accepting = listener[Symbol.asyncIterator]().next();
  const ends = await Promise.all([
    connect({ host: 'localhost', port: listener.address().port }),
    accepting.then(({ value }) => value.accept()),
  ]);
  const { address } = ends[0].remoteAddress;
  for (const each of [listener, ...ends]) each.close();
  return address;
}

async function routeOfWrite({ pair, source, target }) {
  const [a] = pair({}, { ackTimeout: 1 });
  await a.write(source, target.remote());
  return { own: a.endpoint.gid, to: a.query().address.gid, arrived: target.buffer.equals(source.buffer) };
}

test('on mlx5, the unused places of an InfiniBand GID table are no addresses', async () => {
  const gid = 'fe80::200:0:0:1';
  expect(await onCard('mlx5-virtual', routeOfWrite)).toEqual({ own: gid, to: gid, arrived: true });
  expect(await onCard('mlx5-virtual', async ({ device }) => device.ports[0].gids)).toMatchObject([{ gid }]);
});

test("in a pod, the GIDs of other network namespaces are not taken for one's own", async () => {
  const gid = `::ffff:${ADDRESS}`;
  expect(await onCard('mlx5-pod', routeOfWrite)).toEqual({ own: gid, to: gid, arrived: true });
  const gids = await onCard('mlx5-pod', async ({ device }) => device.ports[0].gids);
  expect(gids.filter((entry) => entry.gid.includes('192.0.2.') && entry.networkInterface)).toEqual([]);
});

test('a card without GIDs is passed over', async () => {
  expect(await verdictsOn('mlx5-no-gids,mlx5-roce')).toMatchObject({ available: true, opened: 'mlx5_1' });
  expect(await verdictsOn('mlx5-no-gids')).toEqual({
    available: false,
    opened: { code: expect.stringMatching(/^ERR_RDMA_/), message: expect.stringContaining('GID') },
    healthy: false,
    reasons: ['ERR_RDMA_PORT_DOWN', 'ERR_RDMA_PORT_DOWN'],
  });
});

test('on EFA, isAvailable, openDevice and doctor agree', async () => {
  const { available, opened, healthy, reasons } = await verdictsOn('efa');
  expect([opened === 'efa_0', healthy]).toEqual([available, available]);
  expect(reasons).toEqual(['none', 'ERR_RDMA_UNSUPPORTED']);
});

test.each([
  ['InfiniBand, whose GIDs name no interface', 'mlx5-infiniband'],
  ['iWARP with Linux 6.1, whose GID is only a MAC address', 'cxgb4'],
  ['RoCE in a pod', 'mlx5-pod'],
])('localhost and doctor find the address on %s', async (_, card) => {
  expect(await onCard(card, throughLocalhost)).toBe(ADDRESS);
  expect(await verdictsOn(card)).toMatchObject({ available: true, healthy: true, reasons: ['none', 'none'] });
});

test('on mlx5, where asking about a port is a firmware command, connecting does not ask each time', async () => {
  const result = await onCard('mlx5-roce', async ({ standIn, device, pair, connected, raise, outcomes }) => {
    const connectBothWays = async () => [pair(), await connected()];
    await connectBothWays();
    const before = standIn.calls('ibv_query_port');
    for (let count = 0; count < 10; count++) await connectBothWays();
    const queries = standIn.calls('ibv_query_port') - before;
    await raise('portDown', device, 'portDown');
    return { queries, whileDown: await outcomes([connectBothWays()]) };
  });
  expect(result).toMatchObject({ queries: 0, whileDown: [{ code: 'ERR_RDMA_PORT_DOWN' }] });
});

test("without IPoIB or without rdma_cm, the errors of sockets and calls name setup: 'tcp', and so does doctor", async () => {
  async function attempt(require, { withoutCm }) {
    if (withoutCm)
      require('./test/stand-in/control').standIn.failCall('rdma_create_event_channel', 'ENOENT', { times: 99 });
    const { connect, listen } = require('rdma-verbs/rpc');
    const attempts = [connect({ host: '198.51.100.1', port: 1 }), listen({ host: '198.51.100.1' })];
    for (const { reason } of await Promise.allSettled(attempts)) console.log(reason.message);
  }
  const advice = expect.stringContaining("With setup: 'tcp'");
  for (const card of ['mlx5-no-ipoib', 'mlx5-roce']) {
    const { stdout } = await startScript(attempt, { withoutCm: card === 'mlx5-roce' }, { env: environmentOf(card) })
      .done;
    expect(stdout.split('\n')).toEqual([advice, advice, '']);
  }
  expect((await startNode([CLI, 'doctor'], { env: environmentOf('mlx5-no-ipoib') }).done).stdout).toEqual(advice);
});

test("a socket with setup: 'tcp' says that its own device has failed", async () => {
  async function fail(require) {
    const { connect, createServer } = require('rdma-verbs/net');
    const server = createServer({ setup: 'tcp' }, (socket) => socket.on('error', () => {})).listen(
      0,
      '127.0.0.1',
      () => {
        const socket = connect({ setup: 'tcp', ...server.address(), host: '127.0.0.1' });
        socket.on('connect', () => require('./test/stand-in/control').standIn.raise('deviceFatal'));
        socket.on('error', ({ code }) => (console.log(code), server.close()));
      },
    );
  }
  expect((await startScript(fail, {}, { env: environmentOf('roce') }).done).stdout).toBe('ERR_RDMA_DEVICE_LOST\n');
});
