// Exchanges messages with rdma-core's ibv_rc_pingpong, or with itself, in either role.
//
//   node rc-pingpong.js [--port N] [--size BYTES] [--iterations N]          against  ibv_rc_pingpong -g INDEX HOST
//   node rc-pingpong.js [--port N] [--size BYTES] [--iterations N] HOST     against  ibv_rc_pingpong -g INDEX
//
// The two sides swap endpoints over TCP, as "LID:QPN:PSN:GID" in hexadecimal, and then take turns to send.
const { once } = require('node:events');
const net = require('node:net');
const { parseArgs } = require('node:util');
const { openDevice } = require('rdma-verbs');

const ENDPOINT_BYTES = 52;
/** What ibv_rc_pingpong uses unless it is given -m. */
const MTU_BYTES = 1024;

const hex = (value, digits) => value.toString(16).padStart(digits, '0');

/** The 32 digits of a GID. The URL parser rewrites an IPv4 tail as hexadecimal groups. */
function gidDigits(gid) {
  const halves = new URL(`http://[${gid}]`).hostname.slice(1, -1).split('::');
  const [head, tail = ''] = halves.map((half) => half.replace(/([^:]+):?/g, (_, group) => group.padStart(4, '0')));
  return head + tail.padStart(32 - head.length, '0');
}

function format({ lid, queuePairNumber, sequenceNumber, gid }) {
  return `${hex(lid, 4)}:${hex(queuePairNumber, 6)}:${hex(sequenceNumber, 6)}:${gidDigits(gid)}\0`;
}

async function read(socket, length) {
  let bytes;
  while ((bytes = socket.read(length)) === null && !socket.readableEnded) {
    await Promise.race([once(socket, 'readable'), once(socket, 'end')]);
  }
  if (bytes?.length !== length) throw new Error('The peer hung up while endpoints were being swapped');
  return bytes.toString('latin1', 0, length - 1);
}

async function readEndpoint(socket) {
  const [lid, number, sequence, gid] = (await read(socket, ENDPOINT_BYTES)).split(':');
  return { lid: `0x${lid}`, queuePairNumber: `0x${number}`, sequenceNumber: `0x${sequence}`, gid, mtuBytes: MTU_BYTES };
}

async function meetServer(queuePair, host, port) {
  const socket = net.connect(port, host);
  socket.write(format(queuePair.endpoint));
  queuePair.connect(await readEndpoint(socket));
  socket.end('done\0');
}

async function meetClient(queuePair, port) {
  const server = net.createServer().listen(port, () => console.error(`Listening on port ${server.address().port}`));
  const [socket] = await once(server, 'connection');
  server.close();
  queuePair.connect(await readEndpoint(socket));
  socket.write(format(queuePair.endpoint));
  await read(socket, 'done\0'.length);
  socket.end();
}

async function main() {
  const option = (value) => ({ type: 'string', default: value });
  const { values, positionals } = parseArgs({
    options: { port: option('18515'), size: option('4096'), iterations: option('1000') },
    allowPositionals: true,
  });
  const [host] = positionals;
  const [port, size, iterations] = [values.port, values.size, values.iterations].map(Number);

  const device = openDevice(process.env.RDMA_VERBS_DEVICE);
  const domain = device.createProtectionDomain();
  const queuePair = domain.createQueuePair();
  const region = domain.allocate(size);
  let incoming = queuePair.receive(region);
  await (host ? meetServer(queuePair, host, port) : meetClient(queuePair, port));

  // Like the C program, this sends from the buffer that it receives into. The client begins.
  const start = performance.now();
  let bytes = 0;
  for (let round = 1; round <= iterations; round++) {
    if (host) await queuePair.send(region);
    bytes += (await incoming).byteLength;
    if (round < iterations) incoming = queuePair.receive(region);
    if (!host) await queuePair.send(region);
  }
  const microseconds = ((performance.now() - start) * 1000) / iterations;
  console.log(`${bytes} bytes received in ${iterations} round trips of ${microseconds.toFixed(1)} µs`);
  console.log(`The last message ended with 0x${hex(region.buffer.at(-1), 2)}`);
  device.close();
}

main();
