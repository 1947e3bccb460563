// Runs in: two-cards
// Which pairs of cards `setup: 'tcp'` takes, and what it does about one that does not answer.
const { once } = require('node:events');
const fs = require('node:fs');
const { BlockList } = require('node:net');
const { setTimeout: delay } = require('node:timers/promises');
const { QueuePair } = require('rdma-verbs');
const plainNet = require('rdma-verbs/net');
const { railsWith, rankPairs } = require('../../dist/transport/meeting');
const { ownCards } = require('../../dist/transport/meeting/own-cards');
const { next, useSockets } = require('../helpers/sockets');
const { withOptions } = require('../helpers/with-setup');
const { railStates, range, until, useRpc } = require('../rpc/peers');
const { startProxy } = require('./proxy');

const host = '127.0.0.1';
const net = withOptions(plainNet, { setup: 'tcp' });
const sockets = useSockets(net);
const lab = useRpc({ host, setup: 'tcp' });
afterEach(() => jest.restoreAllMocks());

async function serve(options) {
  const server = net.createServer(options, (socket) => sockets.own(socket).on('error', () => {}));
  sockets.later(() => server.close());
  server.on('handshakeError', (error) => (server.error = error));
  return once(server.listen(0, host), 'listening').then(() => server);
}

async function connected(where, options) {
  const socket = sockets.own(net.connect({ host, port: where.address().port, ...options }));
  await once(socket, 'connect');
  return socket;
}

/** Makes the queue pairs of these cards of the server's unreachable, by giving the client numbers that nobody has. */
async function silencing(server, cards) {
  const silenced = new Set();
  const alter = (message) => {
    if (message[5] === 3 && cards.includes(message[12])) silenced.add(message.readUInt32BE(8));
    if (message[5] === 4 && silenced.delete(message.readUInt32BE(8))) message.writeUInt32BE(0xff_fff0, 12);
  };
  const proxy = await startProxy({ host, port: server.address().port }, { alter });
  sockets.later(proxy.close);
  return proxy;
}

test('a peer gets a rail for each pair, and devices narrows that on either side', async () => {
  const railsOf = async (serverOptions, clientOptions) => {
    const { client } = await lab.pair(serverOptions, clientOptions);
    await until(() => railStates(client).every((state) => state === 'up'));
    return client
      .stats()
      .rails.map(({ device, remoteAddress }) => `${device} ${remoteAddress}`)
      .sort();
  };
  expect(await railsOf({}, {})).toEqual(['mlx5_0 198.51.100.1', 'mlx5_1 198.51.100.2']);
  expect(await railsOf({}, { devices: ['mlx5_1'] })).toEqual(['mlx5_1 198.51.100.1', 'mlx5_1 198.51.100.2']);
  expect(await railsOf({ devices: 'mlx5_0' }, { devices: ['mlx5_1'] })).toEqual(['mlx5_1 198.51.100.1']);
});

test('sockets spread over equal cards, and go to the one on their NUMA node where sysfs names one', async () => {
  const server = await serve();
  const devicesUsed = async () => {
    const used = new Set();
    for (const chance of [0, 0.9]) {
      jest.spyOn(Math, 'random').mockReturnValueOnce(chance);
      used.add((await connected(server)).stats().device);
    }
    return [...used];
  };
  expect(await devicesUsed()).toEqual(['mlx5_0', 'mlx5_1']);
  const { readFileSync } = fs;
  const lists = { mlx5_0: '5000-5007,5016\n', mlx5_1: '5008,0-4095\n' };
  jest.spyOn(fs, 'readFileSync').mockImplementation((path, ...rest) => {
    const [, name] = /infiniband\/(\w+)\/device\/local_cpulist/.exec(path) ?? [];
    return lists[name] ?? readFileSync(path, ...rest);
  });
  await until(() => ownCards().some(({ isNear }) => isNear));
  expect(await devicesUsed()).toEqual(['mlx5_1']);
  jest.restoreAllMocks();
  await until(() => !ownCards().some(({ isNear }) => isNear));
});

test('a pair that does not answer is not waited for, and the statistics say why', async () => {
  jest.spyOn(Math, 'random').mockReturnValue(0);
  const why = { device: 'mlx5_0', remoteAddress: '198.51.100.1', error: { code: 'ETIMEDOUT' } };
  const server = await serve();
  const socket = await connected(await silencing(server, [0]));
  expect(socket.stats()).toMatchObject({ device: 'mlx5_1', skippedPairs: [why] });
  // A pair that had run out of time would have a cause.
  expect([socket.stats().skippedPairs[0].error.cause, server.error]).toEqual([undefined, undefined]);

  // The server's first address leads nowhere, whichever way the queue pairs are agreed.
  const calls = await lab.listen();
  const { connect } = QueuePair.prototype;
  jest.spyOn(QueuePair.prototype, 'connect').mockImplementation(function (endpoint, options) {
    const isLost = endpoint.gids?.[0].gid.endsWith('.1');
    connect.call(this, isLost ? { ...endpoint, queuePairNumber: 0xff_fff0 } : endpoint, options);
  });
  const client = await lab.connect(calls);
  expect([await client.call('echo', 1), client.stats().rails[1].error]).toEqual([1, undefined]);
  await until(() => client.stats().rails[1].error);
  expect(client.stats().rails).toMatchObject([
    { device: 'mlx5_1', state: 'up' },
    { ...why, state: 'down' },
  ]);
  jest.restoreAllMocks();
  await until(() => String(railStates(client)) === 'up,up');
});

test("with no pair that answers, 'auto' stays on TCP and remembers, and 'rdma' says which cards are silent", async () => {
  const server = await serve({ transport: 'auto', devices: 'mlx5_1' });
  const proxy = await silencing(server, [0]);
  expect((await connected(proxy, { transport: 'auto', fallbackDelay: 50 })).transport).toBe('tcp');
  expect((await connected(server, { transport: 'auto' })).transport).toBe('tcp');
  const error = await next(net.connect(proxy.where), 'error');
  expect(error).toMatchObject({ code: 'ETIMEDOUT', message: expect.stringMatching(/mlx5_1 at 198.51.100.2 does not/) });
  await delay(10);
  expect(server.error).toBeUndefined();
});

describe('the pairing', () => {
  function roceCard(name, address, more) {
    const gids = [{ gid: `::ffff:${address}`, type: 'roceV2', index: 0, networkInterface: name }];
    const subnets = new BlockList();
    subnets.addSubnet(address, 24);
    const port = { number: 1, linkLayer: 'ethernet', lidMaskBits: 0, gids };
    return { kind: 'roce', name, isNear: false, gigabits: 100, gids, subnets, port, ...more };
  }
  const hostWith = (count, subnetOf, last) =>
    range(count).map((index) => roceCard(index, `10.0.${subnetOf(index)}.${last}`));
  const named = (pairs) => pairs.map(({ local, remote }) => `${local.name}${remote.name}`).join(' ');
  const railsOf = (locals, remotes) => {
    const pairs = rankPairs(locals, remotes, 0);
    return named(railsWith(pairs[0], pairs, 8));
  };

  test('goes by subnet, then by order, and tries 16 at most', () => {
    const [client, crossed] = [hostWith(8, (index) => index, 1), hostWith(8, (index) => 7 - index, 2)];
    expect(railsOf(client, crossed)).toBe('07 16 25 34 43 52 61 70');
    expect(
      railsOf(
        client,
        hostWith(8, () => 99, 2),
      ),
    ).toBe('00 11 22 33 44 55 66 77');
    expect(railsOf([client[3]], crossed.slice(3, 6))).toBe('34 33 35');
    expect(rankPairs(client, crossed, 0)).toHaveLength(16);
  });

  test('puts the faster first, and joins only cards of one kind and InfiniBand subnet', () => {
    const locals = [roceCard('a', '10.0.0.1', { gigabits: 25 }), roceCard('b', '10.0.1.1')];
    expect(railsOf(locals, [roceCard('x', '10.0.0.2'), roceCard('y', '10.0.1.2')])).toBe('by ax');
    const infiniband = (name, gid) => ({ kind: 'infiniband', name, gids: [{ gid, type: 'infiniband' }] });
    const remotes = [infiniband('x', 'fec0::2'), infiniband('y', 'fe80::2')];
    expect(named(rankPairs([...locals, infiniband('c', 'fe80::1')], remotes, 0))).toBe('cy');
  });
});
