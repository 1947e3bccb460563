// One end of rstream's bandwidth test over rdma-verbs/net: in each round the client sends COUNT writes of SIZE bytes,
// and then the server does. The client prints the gigabits per second of each round as JSON.
// Usage: node socket-peer.js server|client HOST PORT SIZE COUNT ROUNDS
const { once } = require('node:events');
const { connect, createServer } = require('../../dist/net');

const [role, host] = process.argv.slice(2);
const [port, size, count, rounds] = process.argv.slice(4).map(Number);
const chunk = Buffer.alloc(size, 1);

async function sendAll(socket) {
  for (let sent = 0; sent < count; sent++) if (!socket.write(chunk)) await once(socket, 'drain');
}

/** Emits `turn` on the socket each time that the peer's half of a round has arrived. */
function countTurns(socket) {
  let received = 0;
  return socket.on('data', ({ length }) => (received += length) % (size * count) === 0 && socket.emit('turn'));
}

async function runClient() {
  const socket = countTurns(connect({ host, port }));
  await once(socket, 'connect');
  const rates = [];
  while (rates.length < rounds) {
    const start = process.hrtime.bigint();
    await Promise.all([once(socket, 'turn'), sendAll(socket)]);
    rates.push((2 * size * count * 8) / Number(process.hrtime.bigint() - start));
  }
  socket.end();
  console.log(JSON.stringify(rates));
}

function runServer() {
  const server = createServer((socket) => {
    countTurns(socket).on('turn', () => sendAll(socket));
    server.close();
  });
  server.listen({ host, port });
}

if (role === 'server') runServer();
else void runClient();
