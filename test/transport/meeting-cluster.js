// Four workers of a cluster share the set-up ports of sockets and of calls. It kills one, and prints what the clients saw.
const cluster = require('node:cluster');
const { once } = require('node:events');
const net = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');

const [WORKERS, CLIENTS] = [4, 8];
const options = { host: '127.0.0.1', setup: 'tcp', transport: process.argv[2], handshakeTimeout: 300_000 };
const patient = { ...options, fallbackDelay: 300_000 };
const LARGE = Buffer.alloc(200_000, 7);

async function work() {
  const { id } = cluster.worker;
  const answer = (socket) => socket.on('data', () => socket.write(String(id))).on('error', () => {});
  const { host, ...ofServer } = options;
  const server = net.createServer(ofServer, answer).listen(0, host);
  await once(server, 'listening');
  // Node gives the workers one port for each call, in the order of the calls.
  const calls = await rpc.listen({ ...options, railTimeout: 20_000, methods: { ask: (bytes) => ({ id, bytes }) } });
  process.send([server.address().port, calls.address().port]);
}

async function openSocket(port) {
  const socket = net.connect({ ...patient, port }).on('error', () => {});
  await once(socket, 'connect');
  const ask = () =>
    new Promise((resolve) => {
      if (socket.destroyed) return resolve('lost');
      socket.once('data', (id) => resolve(String(id))).once('close', () => resolve('lost'));
      socket.write('?');
    });
  return { ask, transport: socket.transport, close: () => socket.destroy() };
}

async function openPeer(port) {
  const peer = await rpc.connect({ ...patient, port, railTimeout: 20_000 });
  const onAnswer = ({ id, bytes }) => (LARGE.equals(bytes) ? id : 'wrong');
  const ask = () => peer.call('ask', LARGE).then(onAnswer, ({ code }) => (code === 'ECONNRESET' ? 'lost' : code));
  return { ask, transport: peer.transport };
}

async function openAll(open, port, count) {
  const clients = [];
  while (clients.length < count) clients.push(await open(port));
  return clients;
}

async function tally(clients) {
  const counts = {};
  for (const answer of await Promise.all(clients.map(({ ask }) => ask()))) counts[answer] = (counts[answer] ?? 0) + 1;
  return counts;
}

async function primary() {
  const workers = [];
  let ports;
  while (workers.length < WORKERS) {
    workers.push(cluster.fork());
    [ports] = await once(workers.at(-1), 'message');
  }
  const openBoth = async (count) => [
    await openAll(openSocket, ports[0], count),
    await openAll(openPeer, ports[1], count),
  ];
  const first = await openBoth(CLIENTS);
  const report = { shared: await Promise.all(first.map(tally)) };
  workers[0].process.kill('SIGKILL');
  await once(workers[0], 'exit');
  report.afterKill = await Promise.all(first.map(tally));
  const later = await openBoth(WORKERS - 1);
  report.later = await Promise.all(later.map(tally));
  const all = [...first, ...later].flat();
  report.transports = [...new Set(all.map(({ transport }) => transport))];
  // A worker that is told to finish waits for its sockets, and drains its peers.
  for (const { close } of all) close?.();
  const exits = await Promise.all(workers.slice(1).map((worker) => once(worker.disconnect(), 'exit')));
  console.log(JSON.stringify({ ...report, statuses: exits.map(([status]) => status) }));
}

(cluster.isPrimary ? primary() : work()).catch((error) => (console.error(error), process.exit(1)));
