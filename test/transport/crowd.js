// More 'auto' clients than the locked memory holds, all connected at once. It prints what each kind was served by.
const { fork } = require('node:child_process');
const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const { createServer, get } = require('node:http');
const { text } = require('node:stream/consumers');
const { openDevice } = require('rdma-verbs');
const { Agent, serve } = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');

const [HTTP_CLIENTS, PEERS] = [100, 20];
const host = process.env.RDMA_VERBS_ADDRESS;
/** With these times only a lack of memory leads to TCP, and never a slow guest. */
const AUTO = { transport: 'auto', handshakeTimeout: 600_000 };
const CLIENT = { ...AUTO, fallbackDelay: 600_000 };

async function serveOn(port, options) {
  const held = [];
  // Nobody is answered until all have come, so no client can reuse the memory of another.
  const server = createServer({ headersTimeout: 0, requestTimeout: 0 }, (request, response) => {
    held.push(() => response.end(request.url));
    if (held.length === HTTP_CLIENTS) for (const answer of held.splice(0)) answer();
  });
  await serve(server, { host, port, ...AUTO, ...options });
}

async function runServer() {
  await serveOn(8080);
  // With these windows only the server runs out.
  await serveOn(8082, { windowBytes: 2 ** 17 });
  process.once('disconnect', () => process.exit()).send('listening');
}

function tally(words) {
  const counts = {};
  for (const word of words) counts[word] = (counts[word] ?? 0) + 1;
  return counts;
}

async function fetchAll(port) {
  const agent = new Agent(CLIENT);
  async function fetchOne(_, index) {
    const [response] = await once(get({ host, port, path: `/${index}`, agent }), 'response');
    const { transport } = response.socket;
    return (await text(response)) === `/${index}` ? transport : 'wrong';
  }
  return tally(await Promise.all(Array.from({ length: HTTP_CLIENTS }, fetchOne)));
}

async function callAll() {
  // This leaves room for about half of them.
  const device = openDevice();
  const ballast = device.createProtectionDomain().allocate(6.4 * 1024 * 1000);
  const options = { host, port: 8081, railTimeout: 600_000 };
  const server = await rpc.listen({ ...options, ...AUTO, methods: { echo: (value) => value } });
  const peers = [];
  while (peers.length < PEERS) peers.push(await rpc.connect({ ...options, ...CLIENT }));
  const ask = async (peer, index) => ((await peer.call('echo', index)) === index ? peer.transport : 'wrong');
  const transports = await Promise.all(peers.map(ask));
  await server.close();
  // Until here, the garbage collector must not give it back.
  ballast.close();
  device.close();
  return tally(transports);
}

async function runClients() {
  const server = fork(__filename);
  await once(server, 'message');
  const limit = /^Max locked memory\s+(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))[1];
  const report = { user: process.getuid(), limit: Number(limit) };
  report.peers = await callAll();
  report.clients = await fetchAll(8080);
  report.wideClients = await fetchAll(8082);
  server.disconnect();
  console.log(JSON.stringify(report));
}

(process.send ? runServer() : runClients()).catch((error) => {
  console.error(error);
  process.exit(1);
});
