// Runs in: simulated, rxe (--all), siw (--all)
// Sockets and groups between this build and the first release, each way round. Both are loaded into this process.
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { join } = require('node:path');
const { exchangeRandom } = require('../helpers/random-stream');
const { releasedFolder } = require('./released');
const { next, readAll, useSockets } = require('../helpers/sockets');

const modules = { current: require('rdma-verbs/net') };
const lab = useSockets(modules.current);

beforeAll(async () => {
  const folder = await releasedFolder();
  // That names a build of this tree's addon, which the release must not load.
  const { RDMA_VERBS_ADDON } = process.env;
  delete process.env.RDMA_VERBS_ADDON;
  require(join(folder, 'dist')).listDevices();
  if (RDMA_VERBS_ADDON) process.env.RDMA_VERBS_ADDON = RDMA_VERBS_ADDON;
  modules.released = require(join(folder, 'dist/net'));
}, 600_000);

describe.each([
  ['current', 'released'],
  ['released', 'current'],
])('a %s client and a %s server', (clientName, serverName) => {
  const host = process.env.RDMA_VERBS_ADDRESS;

  async function serve(name, options) {
    const server = modules[name].createServer({ allowHalfOpen: true, ...options });
    lab.later(() => server.close());
    return once(server.listen(0, host), 'listening').then(() => server);
  }

  async function pair(clientOptions, serverOptions) {
    const server = await serve(serverName, serverOptions);
    const client = modules[clientName].connect({ ...lab.addressOf(server), allowHalfOpen: true, ...clientOptions });
    const [accepted] = await Promise.all([next(server, 'connection'), once(client, 'connect')]);
    return [client, accepted].map(lab.own);
  }

  // The first is long enough for this build to ask for a wider window.
  test.each([
    [4_000_000, undefined, undefined],
    [100_000, 4099, 300_001],
    [100_000, 300_001, 4099],
  ])('exchange handshakes and %i bytes, with windows of %s and %s', async (length, ours, theirs) => {
    const handshake = randomBytes(1000);
    const ends = await pair({ handshake, windowBytes: ours }, { handshake, windowBytes: theirs });
    expect(ends.map(({ peerHandshake }) => peerHandshake.equals(handshake))).toEqual([true, true]);
    const closed = Promise.all(ends.map((socket) => once(socket, 'close')));
    const [first, second] = await Promise.all(ends.map((socket) => exchangeRandom(socket, length)));
    expect(first).toEqual({ sent: second.received, received: second.sent, bytesRead: length });
    expect(await closed).toEqual([[false], [false]]);
  });

  test('outlast the frame credit with small writes, and destroy ends the stream', async () => {
    const [client, accepted] = await pair();
    const reading = readAll(accepted);
    for (let count = 0; count < 60; count++)
      await new Promise((resolve) => client.write('x', () => setImmediate(resolve)));
    client.destroy();
    expect(String(await reading)).toBe('x'.repeat(60));
  });

  test('understand a reset and a refusal', async () => {
    const [client, accepted] = await pair();
    client.resetAndDestroy();
    expect((await next(accepted, 'error')).code).toBe('ECONNRESET');
    const server = await serve(serverName, { handshake: ({ refuse }) => refuse('No') });
    expect((await next(modules[clientName].connect(lab.addressOf(server)), 'error')).reason).toBe('No');
  });

  test.each(['one side dials', 'both dial'])('make a group when %s', async (how) => {
    const [first, second] = [await serve(clientName), await serve(serverName)];
    const options = (server) => ({ ...lab.addressOf(server), id: 'pair', channels: 2 });
    const groups = await Promise.all(
      how === 'both dial'
        ? [first.connectGroup(options(second)), second.connectGroup(options(first))]
        : [modules[clientName].connectGroup(options(second)), next(second, 'group')],
    );
    const closed = Promise.all(groups.map((group) => next(group, 'close')));
    const channels = groups.flatMap((group) => group.channels);
    const received = await Promise.all(channels.map((channel, index) => readAll(channel.end(String(index)))));
    expect([received.join(''), await closed]).toEqual(['2301', [undefined, undefined]]);
  });
});

test('on a shared port, the owner serves the clients that cannot follow a redirect', async () => {
  const where = { host: process.env.RDMA_VERBS_ADDRESS, port: 7481 };
  for (const name of ['owner', 'other']) {
    const server = modules.current.createServer((socket) => socket.end(name));
    lab.later(() => server.close());
    await once(server.listen({ ...where, reusePort: true }), 'listening');
  }
  const answers = [];
  for (const name of ['released', 'released', 'current', 'current']) {
    answers.push(String(await readAll(modules[name].connect(where))));
  }
  expect(answers).toEqual(['owner', 'owner', 'owner', 'other']);
});
