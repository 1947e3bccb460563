// Moves checked bytes through each layer and each kind of memory, then prints where it ran and what it moved.
const assert = require('node:assert/strict');
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { readFileSync, writeFileSync } = require('node:fs');
const { buffer } = require('node:stream/consumers');
const { openDevice, requireFeatures } = require('rdma-verbs');
const net = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');

/** More than two of the largest pages, and a multiple of no page. */
const BYTES = 150_001;
/** On a page boundary only where pages have 4 KiB. */
const FILE_OFFSET = 5 * 4096;
const host = process.env.RDMA_VERBS_ADDRESS;
const sent = randomBytes(BYTES);

const device = openDevice();
const domain = device.createProtectionDomain();

async function readBack(source) {
  const [a, b] = [domain.createQueuePair(), domain.createQueuePair()];
  a.connect(b.endpoint);
  b.connect(a.endpoint);
  const sink = domain.allocate(BYTES);
  await a.read(sink, source.remote());
  assert.ok(sink.buffer.equals(sent));
}

function filled(options) {
  const region = domain.allocate(BYTES, { remoteRead: true, ...options });
  sent.copy(region.buffer);
  return region;
}

const STEPS = {
  probe: () => requireFeatures(device, ['send', 'write', 'read', 'fetchAdd', 'unreliableDatagram']),
  allocated: () => readBack(filled()),
  registered: () => readBack(domain.register(sent, { remoteRead: true })),
  huge: () => readBack(filled({ hugePages: true })),
  async file() {
    const [path, start, end] = ['/dev/shm/mapped', FILE_OFFSET, FILE_OFFSET + BYTES];
    writeFileSync(path, Buffer.concat([randomBytes(start), sent]));
    await readBack(domain.mapFile(path, { start, end, remoteRead: true }));
  },
  async socket() {
    const server = net.createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket));
    await once(server.listen(0, host), 'listening');
    assert.ok((await buffer(net.connect(server.address().port, host).end(sent))).equals(sent));
    server.close();
  },
  async call() {
    const [source, sink] = await Promise.all([rpc.allocate(BYTES), rpc.allocate(BYTES)]);
    sent.copy(source.buffer);
    const methods = { put: (token, { peer }) => peer.read(sink, token) };
    const server = await rpc.listen({ host, port: 0, methods });
    const peer = await rpc.connect({ host, port: server.address().port });
    await peer.call('put', (await peer.lend(source, { read: true })).token);
    assert.ok(sink.buffer.equals(sent));
    await peer.close();
    await server.close();
  },
};

async function main() {
  const moved = [];
  for (const [name, step] of Object.entries(STEPS)) {
    await step();
    moved.push(name);
  }
  device.close();
  const glibc = process.report.getReport().header.glibcVersionRuntime;
  const pageBytes = 1024 * /KernelPageSize: +(\d+)/.exec(readFileSync('/proc/self/smaps', 'utf8'))[1];
  console.log(JSON.stringify({ arch: process.arch, glibc, pageBytes, moved }));
}

main();
