// Two workers of a cluster share a port. It kills the owner, and later the other, and prints what the clients saw.
const cluster = require('node:cluster');
const { once } = require('node:events');
const net = require('rdma-verbs/net');

const [port, count] = process.argv.slice(2).map(Number);
const where = { host: process.env.RDMA_VERBS_ADDRESS, port, windowBytes: 4096 };

async function startWorker() {
  const worker = cluster.fork();
  await once(worker, 'message');
  return worker;
}

/** The number of the worker that answers, or the code of the error. */
function ask(socket) {
  return new Promise((resolve) => {
    if (socket.destroyed) return resolve(socket.errored.code);
    socket.once('data', (id) => resolve(String(id))).once('error', ({ code }) => resolve(code));
    socket.write('?');
  });
}

async function tally(sockets) {
  const counts = {};
  for (const answer of await Promise.all(sockets.map(ask))) counts[answer] = (counts[answer] ?? 0) + 1;
  return counts;
}

async function open(length) {
  const sockets = [];
  while (sockets.length < length) {
    const wave = Array.from({ length: Math.min(10, length - sockets.length) }, () =>
      net.connect(where).on('error', () => {}),
    );
    await Promise.all(wave.map((socket) => once(socket, 'connect')));
    sockets.push(...wave);
  }
  return sockets;
}

async function kill(worker) {
  worker.process.kill('SIGKILL');
  await once(worker, 'exit');
}

async function primary() {
  const [owner, second] = [await startWorker(), await startWorker()];
  const first = await open(count);
  const report = { shared: await tally(first) };
  await kill(owner);
  report.withoutOwner = await tally(first);
  const later = await open(4);
  report.afterOwner = await tally(later);
  const third = await startWorker();
  const last = await open(4);
  report.replaced = await tally(last);
  await kill(third);
  report.withoutMember = await tally(last);
  const final = await open(4);
  report.afterMember = await tally(final);
  for (const socket of [...first, ...later, ...last, ...final]) socket.destroy();
  [report.status] = await once(second.disconnect(), 'exit');
  console.log(JSON.stringify(report));
}

if (cluster.isPrimary) {
  primary().catch((error) => (console.error(error), process.exit(1)));
} else {
  const answer = (socket) => socket.on('data', () => socket.write(String(cluster.worker.id))).on('error', () => {});
  net.createServer({ windowBytes: 4096 }, answer).listen(port, where.host, () => process.send('listening'));
}
