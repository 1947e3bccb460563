// One end of rstream's bandwidth test over rdma-verbs/net: in each round the client sends COUNT writes of SIZE bytes,
// and then the server does. The client prints the gigabits per second of each round as JSON.
// Usage: node socket-peer.js server|client HOST PORT SIZE COUNT ROUNDS [WINDOW_BYTES]
const { once } = require('node:events');
const { connect, createServer } = require('../../dist/net');

const [role, host] = process.argv.slice(2);
const [port, size, count, rounds, windowBytes] = process.argv.slice(4).map(Number);
/**
 * The compiler wants thousands of calls of each function. Small writes in a window as tight provide them soonest,
 * once large ones have shown it the paths that they take.
 */
const WARM_UPS = [
  { size, windowBytes, rounds: 1 },
  { size: 2340, windowBytes: 4096, highWaterMark: 512, rounds: 60 },
];

async function sendAll(socket, chunk) {
  for (let sent = 0; sent < count; sent++) if (!socket.write(chunk)) await once(socket, 'drain');
}

/** Emits `turn` on the socket each time that the peer's half of a round has arrived. */
function countTurns(socket, chunk) {
  let received = 0;
  return socket.on('data', ({ length }) => (received += length) % (chunk.length * count) === 0 && socket.emit('turn'));
}

async function runClient(port, { size, rounds, ...options }) {
  const chunk = Buffer.alloc(size, 1);
  const socket = countTurns(connect({ host, port, ...options }), chunk);
  await once(socket, 'connect');
  const rates = [];
  while (rates.length < rounds) {
    const start = process.hrtime.bigint();
    await Promise.all([once(socket, 'turn'), sendAll(socket, chunk)]);
    rates.push((2 * size * count * 8) / Number(process.hrtime.bigint() - start));
  }
  socket.end();
  return rates;
}

function runServer(port, { size, windowBytes, highWaterMark }) {
  const chunk = Buffer.alloc(size, 1);
  const server = createServer({ windowBytes, highWaterMark }, (socket) => {
    countTurns(socket, chunk).on('turn', () => sendAll(socket, chunk));
    server.close();
  });
  return once(server.listen({ host, port }), 'listening');
}

async function main() {
  const run = role === 'server' ? runServer : runClient;
  for (const [index, warmUp] of WARM_UPS.entries()) await run(port + 1 + index, warmUp);
  const rates = await run(port, { size, rounds, windowBytes });
  if (role === 'client') console.log(JSON.stringify(rates));
}

void main();
