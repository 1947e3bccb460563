// Runs in: simulated
const { once } = require('node:events');
const { setTimeout: delay } = require('node:timers/promises');
const net = require('rdma-verbs/net');
const { eventually, failure } = require('../helpers/device');
const { ADDRESS: host, DEVICE } = require('../helpers/drivers');
const { startNode } = require('../helpers/processes');
const { listenTo } = require('../helpers/rollout');
const { useRpc } = require('../rpc/peers');
const { next, readAll, useSockets } = require('../helpers/sockets');

const lab = useSockets(net);
const calls = useRpc({ host });

test('stats count bytes, frames, stalls and pinned memory, and outlast the socket', async () => {
  const [client, accepted, server] = await lab.pair({ windowBytes: 4096 }, { windowBytes: 4096, pauseOnConnect: true });
  const pinnedBytes = 2 * 4096 + 8193;
  expect(client.stats()).toMatchObject({ transport: 'rdma', device: DEVICE, stalledMilliseconds: 0, pinnedBytes });
  expect(server.stats()).toMatchObject({ connections: 1, tcpConnections: 0, devices: [DEVICE], pinnedBytes });
  client.end(Buffer.alloc(40_960)).resume();
  await delay(60);
  expect(client.stats().stalledMilliseconds).toBeGreaterThan(50);
  await Promise.all([readAll(accepted), once(client, 'close'), once(accepted, 'close')]);
  const after = client.stats();
  expect(after).toMatchObject({ device: DEVICE, bytesWritten: 40_960, bytesRead: 0, pinnedBytes: 0 });
  expect(accepted.stats().framesReceived).toBeGreaterThanOrEqual(20);
  expect(after.framesSent).toBeGreaterThanOrEqual(accepted.stats().framesReceived);
  await delay(10);
  expect(client.stats()).toEqual(after);
  expect(server.stats()).toMatchObject({
    connections: 0,
    totalConnections: 1,
    devices: [],
    bytesRead: 40_960,
    pinnedBytes: 0,
  });
});

test.each(['rdma', 'tcp'])('connects and closes over %s are published', async (transport) => {
  const [connects, closes] = ['connect', 'close'].map((name) => listenTo(lab, `rdma-verbs:net:${name}`));
  const [client, accepted, server] = await lab.pair({ transport }, { transport });
  expect(
    Object.fromEntries(connects.map(({ side, socket }) => [side, socket === (side === 'client' ? client : accepted)])),
  ).toEqual({ client: true, server: true });
  expect(server.stats().tcpConnections).toBe(transport === 'tcp' ? 1 : 0);
  client.resetAndDestroy();
  await next(accepted, 'error');
  expect(closes.map(({ socket, error }) => [socket === client, error?.code])).toEqual([
    [true, undefined],
    [false, 'ECONNRESET'],
  ]);
});

test('peers and calls are published, once each', async () => {
  const [connects, closes, made] = ['connect', 'close', 'call'].map((name) => listenTo(lab, `rdma-verbs:rpc:${name}`));
  const { client, served } = await calls.pair({ methods: { slow: () => delay(30) } });
  await client.call('slow');
  await failure(client.call('missing'));
  await failure(client.call('hang', null, { timeout: 10 }));
  await eventually(() => expect(made).toHaveLength(6));
  await client.close();
  await eventually(() => expect(closes.map(({ error }) => error)).toEqual([undefined, undefined]));
  expect(connects.map(({ side, peer }) => [side, peer === served])).toEqual([
    ['server', true],
    ['client', false],
  ]);
  for (const [direction, peer] of [
    ['outgoing', client],
    ['incoming', served],
  ]) {
    const own = made.filter((message) => message.direction === direction && message.peer === peer);
    expect(own.map(({ name, error }) => [name, error !== undefined])).toEqual([
      ['slow', false],
      ['missing', true],
      ['hang', true],
    ]);
    expect(own[0].milliseconds).toBeGreaterThan(25);
  }
});

test("the example exports a service's metrics", async () => {
  const { status, stdout } = await startNode(['examples/service-metrics.js']).done;
  expect(status).toBe(0);
  expect(stdout).toMatch(/^rdma_socket_connects_total\{side="server",transport="rdma"\} 1$/m);
  expect(stdout).toMatch(/^rdma_server_pinned_bytes [1-9]/m);
  expect(stdout).toMatch(/^rdma_pinned_bytes\{purpose="connections"\} [1-9]/m);
  expect(stdout).toMatch(/^rdma_rpc_calls_served_total 2$/m);
  expect(stdout).toMatch(/^rdma_transfer_rail_bytes_total\{device=".+"\} 262144$/m);
  expect(stdout).toMatch(/^rdma_call_seconds_count\{method="ping",direction="incoming",outcome="ok"\} 1$/m);
});
