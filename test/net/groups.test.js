// Runs in: simulated, siw, rxe (--all)
const { once } = require('node:events');
const net = require('rdma-verbs/net');
const { eventually, failure } = require('../helpers/device');
const { DEVICE } = require('../helpers/drivers');
const { holdings } = require('../helpers/processes');
const { next, readAll, useSockets } = require('../helpers/sockets');

const lab = useSockets(net);

async function expectToMatch(ours, theirs, count) {
  const numbers = Array.from({ length: count }, (_, index) => String(index));
  for (const group of [ours, theirs]) group.channels.forEach((channel, index) => channel.end(numbers[index]));
  const read = (group) => Promise.all(group.channels.map(async (channel) => String(await readAll(channel))));
  const closed = Promise.all([next(ours, 'close'), next(theirs, 'close')]);
  expect(await Promise.all([read(ours), read(theirs)])).toEqual([numbers, numbers]);
  expect(await closed).toEqual([undefined, undefined]);
}

test('a client opens channels with their own options, and the server gets them together', async () => {
  const connected = jest.fn();
  const server = await lab.serve(
    { handshake: ({ groupId, peerHandshake }) => `${groupId} ${peerHandshake}` },
    connected,
  );
  const channels = [{}, { typeOfService: 32 }, { windowBytes: 4096 }];
  const [theirs, ours] = await Promise.all([
    next(server, 'group'),
    net.connectGroup({ ...lab.addressOf(server), id: ' shard-é ', channels, handshake: 'hello' }),
  ]);
  expect([theirs.id, String(ours.channels[2].peerHandshake)]).toEqual(['shard-é', 'shard-é hello']);
  await expectToMatch(ours, theirs, 3);
  expect(connected).not.toHaveBeenCalled();
});

test('a crossed dial of 8 channels leaves one connection for each', async () => {
  // Neither server answers until all 16 requests have arrived, so the dials really cross.
  let arrived = 0;
  let release;
  const allArrived = new Promise((resolve) => (release = resolve));
  const handshake = () => (++arrived === 16 && release(), allArrived);
  const [a, b] = [await lab.serve({ handshake }), await lab.serve({ handshake })];
  const unasked = jest.fn();
  const open = (from, to) => from.on('group', unasked).connectGroup({ ...lab.addressOf(to), id: 'a+b', channels: 8 });
  const [ours, theirs] = await Promise.all([open(a, b), open(b, a)]);
  await eventually(() => expect(holdings(DEVICE).mr).toBe(2 * 16));
  expect(await open(a, b)).toBe(ours);
  await expectToMatch(ours, theirs, 8);
  expect(unasked).not.toHaveBeenCalled();
});

test('a restarted peer replaces its group', async () => {
  const server = await lab.serve();
  const options = { ...lab.addressOf(server), id: 'worker', channels: 2 };
  const open = () => Promise.all([net.connectGroup(options), next(server, 'group')]);
  const closed = Promise.all((await open()).map((group) => next(group, 'close')));
  const [ours, theirs] = await open();
  expect((await closed).map(({ code }) => code)).toEqual(['ECONNRESET', 'ECONNRESET']);
  await expectToMatch(ours, theirs, 2);
});

test('one refused channel fails the group and frees the rest', async () => {
  let seen = 0;
  const server = await lab.serve({ handshake: ({ refuse }) => void (++seen === 3 && refuse('Two are enough')) });
  const error = await failure(net.connectGroup({ ...lab.addressOf(server), channels: 3 }));
  expect(error).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'Two are enough' });
  await eventually(() => expect(holdings(DEVICE).mr).toBe(0), 8000);
});

test('a second call for a group that is being opened keeps its own limits, and closing the server ends the first', async () => {
  const [server, silent] = [await lab.serve(), await lab.serve({ handshake: () => new Promise(() => {}) })];
  const open = (limits) => failure(server.connectGroup({ ...lab.addressOf(silent), id: 'a', channels: 1, ...limits }));
  const first = open();
  const others = await Promise.all([open({ timeout: 50 }), open({ signal: AbortSignal.timeout(50) })]);
  server.close();
  expect([...others, await first].map(({ code }) => code)).toEqual(['ETIMEDOUT', 'ABORT_ERR', 'ERR_RDMA_CLOSED']);
});

test('a group that would pass maxConnections is refused', async () => {
  const server = Object.assign(await lab.serve(), { maxConnections: 1 });
  const error = await failure(net.connectGroup({ ...lab.addressOf(server), channels: 2 }));
  expect(error).toMatchObject({ code: 'ECONNREFUSED', message: expect.stringMatching(/too many connections/) });
});

test('a client fails at once where nobody listens, and a server waits for its peer', async () => {
  const [early, late] = [await lab.serve(), await lab.serve()];
  const address = lab.addressOf(late);
  await once(late.close(), 'close');
  expect((await failure(net.connectGroup({ ...address, channels: 2 }))).code).toBe('ECONNREFUSED');
  expect((await failure(early.connectGroup({ ...address, channels: 2, timeout: 300 }))).code).toBe('ETIMEDOUT');
  setTimeout(() => late.listen(address), 300);
  const groups = await Promise.all([early.connectGroup({ ...address, channels: 2 }), next(late, 'group')]);
  await expectToMatch(...groups, 2);
});
