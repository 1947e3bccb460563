// One server with many sockets, and then with many rpc clients, which are in a second process. It prints what arrived, and
// what the kernel says that the server had pinned.
const { fork } = require('node:child_process');
const { createHash, randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const { setTimeout: delay } = require('node:timers/promises');
const net = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');

const plan = JSON.parse(process.argv[2]);
const host = process.env.RDMA_VERBS_ADDRESS;
/** An emulated guest can stand still for seconds. */
const SOCKET = { host, port: 8080, keepAlive: false, handshakeTimeout: 600_000 };
const PEER = { host, port: 8081, railTimeout: 600_000, handshakeTimeout: 600_000 };
const ECHO_BYTES = 50_000;

const pinnedBytes = () => 1024 * Number(/VmPin:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'latin1'))[1]);
const hashOf = (bytes) => createHash('md5').update(bytes).digest('hex');

async function runServer() {
  const entries = new Map();
  const methods = {
    put: ({ key, value }) => (entries.set(key, value), hashOf(value)),
    get: (key) => entries.get(key),
    pull: async (token, { peer }) => {
      const bytes = Buffer.alloc(plan.hugeBytes);
      for (let at = 0; at < bytes.length; at += token.length)
        await peer.read(bytes.subarray(at, at + token.length), token);
      return hashOf(bytes);
    },
  };
  await once(
    net
      .createServer({ keepAlive: false, handshakeTimeout: 600_000 }, (socket) => socket.pipe(socket))
      .listen(8080, host),
    'listening',
  );
  await rpc.listen({ ...PEER, methods });
  let most = 0;
  setInterval(() => (most = Math.max(most, pinnedBytes())), 200);
  process.on('message', () => {
    process.send({ now: pinnedBytes(), most });
    most = 0;
  });
  process.once('disconnect', () => process.exit()).send('listening');
}

async function openAll(count, open) {
  const all = [];
  while (all.length < count) all.push(...(await Promise.all(Array.from({ length: 10 }, open))));
  return all;
}

async function echo(socket) {
  const [bytes, chunks] = [randomBytes(ECHO_BYTES), []];
  socket.on('data', (chunk) => chunks.push(chunk)).write(bytes);
  while (socket.bytesRead < bytes.length) await once(socket, 'data');
  return bytes.equals(Buffer.concat(chunks));
}

async function putAndGet(peer, key, length) {
  const value = Buffer.alloc(length, randomBytes(1001));
  return (await peer.call('put', { key, value })) === hashOf(value) && value.equals(await peer.call('get', key));
}

async function runClients() {
  const server = fork(__filename, process.argv.slice(2));
  await once(server, 'message');
  const ask = async () => (server.send('?'), (await once(server, 'message'))[0]);
  async function fallTo(bytes) {
    for (let tries = 0; tries < 60 && (await ask()).now > bytes; tries++) await delay(1000);
    return (await ask()).now;
  }
  const count = async (promises) => (await Promise.all(promises)).filter(Boolean).length;
  const limit = /^Max locked memory\s+(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))[1];
  const pinned = {};
  const report = { user: process.getuid(), limit: Number(limit), pinned };

  const sockets = await openAll(plan.sockets, async () => {
    const socket = net.connect(SOCKET);
    await once(socket, 'connect');
    return socket;
  });
  pinned.idleSockets = (await ask()).now;
  report.echoes = await count(sockets.map(echo));
  pinned.quietSockets = await fallTo(pinned.idleSockets);
  await Promise.all(sockets.map((socket) => once(socket.end(), 'close')));
  await fallTo(0);

  const peers = await openAll(plan.peers, () => rpc.connect(PEER));
  pinned.idlePeers = (await ask()).now;
  report.values = await count(peers.map((peer, key) => putAndGet(peer, key, plan.valueBytes)));
  pinned.most = (await ask()).most;
  const memory = await rpc.allocate(2 ** 20);
  memory.buffer.fill(randomBytes(1001));
  const lease = await peers[0].lend(memory, { read: true });
  const pulled = (await peers[0].call('pull', lease.token)) === hashOf(Buffer.alloc(plan.hugeBytes, memory.buffer));
  report.huge = [await putAndGet(peers[0], 'huge', plan.hugeBytes), pulled];
  pinned.quietPeers = await fallTo(pinned.idlePeers);
  console.log(JSON.stringify(report));
  server.disconnect();
  process.exit();
}

(process.send ? runServer() : runClients()).catch((error) => {
  console.error(error);
  process.exit(1);
});
