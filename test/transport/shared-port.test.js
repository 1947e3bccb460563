// Runs in: simulated, rxe (--all), siw (--all)
const { once } = require('node:events');
const { text } = require('node:stream/consumers');
const net = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');
const { eventually, failure } = require('../helpers/device');
const { ADDRESS: host, testLogic } = require('../helpers/drivers');
const { freshPort } = require('../helpers/rollout');
const { breakRail, railStates, until, useRpc } = require('../rpc/peers');
const { next, useSockets } = require('../helpers/sockets');

const lab = useSockets(net);
const calls = useRpc({ host });

async function join(port, name, options) {
  const server = net.createServer((socket) => socket.end(`${name} ${socket.localPort}`));
  server.on('group', (group) => group.channels.forEach((channel) => channel.end(name)));
  lab.later(() => server.close());
  await once(server.listen({ host, port, reusePort: true, ...options }), 'listening');
  return server;
}

async function namesAt(port, count) {
  const names = [];
  while (names.length < count) {
    const socket = net.connect({ host, port });
    const [name, localPort] = (await text(socket)).split(' ');
    expect([socket.remotePort, Number(localPort)]).toEqual([port, port]);
    names.push(name);
  }
  return names.sort().join('');
}

test('threads share a port, and one that ends leaves it to the other', async () => {
  const port = freshPort();
  const script = (net, where, report) =>
    net.createServer((socket) => socket.end(`a ${socket.localPort}`)).listen(where, () => report('listening'));
  const { worker } = lab.startWorker(script, { host, port, reusePort: true });
  await once(worker, 'message');
  expect((await join(port, 'b')).address().port).toBe(port);
  expect(await namesAt(port, 4)).toBe('aabb');
  await worker.terminate();
  expect(await namesAt(port, 2)).toBe('bb');
});

testLogic('servers that start together, and close in turn, always leave the port served', async () => {
  const port = freshPort();
  const servers = await Promise.all([...'abc'].map((name) => join(port, name)));
  expect(await namesAt(port, 6)).toBe('aabbcc');
  servers[0].close();
  expect(await namesAt(port, 1)).toMatch(/[bc]/);
  await eventually(async () => expect(await namesAt(port, 2)).toBe('bc'));
  servers[2].close();
  expect(await namesAt(port, 2)).toBe('bb');
});

testLogic('a port is shared only if both ask for it, and speak one protocol', async () => {
  const [mine, ours] = [freshPort(), freshPort()];
  await Promise.all([join(mine, 'a', { reusePort: false }), join(ours, 'a')]);
  const attempts = [
    join(mine, 'b'),
    join(ours, 'b', { reusePort: false }),
    rpc.listen({ host, port: ours, reusePort: true }),
  ];
  expect(await Promise.all(attempts.map(failure))).toMatchObject(Array(3).fill({ code: 'EADDRINUSE' }));
  await expect(rpc.listen({ host, reusePort: true, transport: 'auto' })).rejects.toThrow(/cannot share a port/);
});

testLogic("a group's channels stay on one worker, where its successor finds it", async () => {
  const port = freshPort();
  await Promise.all([...'ab'].map((name) => join(port, name)));
  const workerOf = async (id) => {
    const { channels } = await net.connectGroup({ host, port, id, channels: 3, windowBytes: 4096 });
    const names = new Set(await Promise.all(channels.map(text)));
    expect(names.size).toBe(1);
    return [...names][0];
  };
  const workers = [];
  while (new Set(workers).size < 2 && workers.length < 40) workers.push(await workerOf(`group ${workers.length}`));
  expect(new Set(workers).size).toBe(2);
  for (const [index, worker] of workers.entries()) expect(await workerOf(`group ${index}`)).toBe(worker);
});

test("a peer's rails and lanes stay on one worker, also when a rail comes back", async () => {
  const [port, servers] = [freshPort(), []];
  const pool = await calls.random(1 << 20);
  const methods = { open: async (_, { peer }) => (await peer.lend(pool, { read: true })).token };
  while (servers.length < 2) servers.push(await calls.listen({ port, reusePort: true, methods }));
  for (let count = 0; count < 40 && servers.some(({ peers }) => peers.length === 0); count++) {
    const peer = await calls.connect(servers[0], { rails: 2 });
    expect(railStates(peer)).toEqual(['up', 'up']);
    const broken = peer.session.rails.at(1);
    breakRail(peer, 1);
    await until(() => peer.session.rails.at(1) !== broken && railStates(peer)[1] === 'up');
    const mine = await calls.zeros(1 << 20);
    await peer.read(mine, await peer.call('open'));
    expect(mine.buffer.equals(pool.buffer)).toBe(true);
  }
  expect(servers.map(({ peers }) => peers.length > 0)).toEqual([true, true]);
});

testLogic("the owner's limit does not turn away another worker's client", async () => {
  const port = freshPort();
  (await join(port, 'a')).maxConnections = 0;
  await join(port, 'b');
  expect((await next(net.connect({ host, port }), 'error')).message).toMatch(/too many/);
  expect(await namesAt(port, 1)).toBe('b');
});
