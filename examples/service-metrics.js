// Prometheus metrics of a service's own sockets, calls, transfers and locked memory, beside the port counters of prometheus-exporter.js.
// Needs `npm install prom-client`. Run by itself, it starts a small service, and prints its metrics.
//   npx rdma-verbs vm -- node examples/service-metrics.js
const { subscribe } = require('node:diagnostics_channel');
const { once } = require('node:events');
const http = require('node:http');
const { Counter, Gauge, Histogram, register } = require('prom-client');
const { pinnedMemory } = require('rdma-verbs');
const { Agent, serve } = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');

/** `methods` are the names that become labels. A peer can send any other, and must not make a series of each. */
function watchEvents(methods) {
  const count = (channel, name, help, labelsOf, labelNames) => {
    const counter = new Counter({ name, help, labelNames });
    subscribe(channel, (message) => counter.inc(labelsOf(message)));
  };
  const connected = ({ side, socket }) => ({ side, transport: socket.transport });
  const failed = ({ error }) => ({ code: error?.code ?? '' });
  count('rdma-verbs:net:connect', 'rdma_socket_connects_total', 'Sockets opened.', connected, ['side', 'transport']);
  count('rdma-verbs:net:close', 'rdma_socket_closes_total', 'Sockets closed.', failed, ['code']);
  count('rdma-verbs:fallback', 'rdma_fallbacks_total', 'Times that TCP was used instead.', failed, ['code']);

  const labelNames = ['method', 'direction', 'outcome'];
  const buckets = [1e-5, 1e-4, 1e-3, 0.01, 0.1, 1];
  const calls = new Histogram({ name: 'rdma_call_seconds', help: 'How long calls took.', labelNames, buckets });
  subscribe('rdma-verbs:rpc:call', ({ name, direction, error, milliseconds }) => {
    const method = methods.includes(name) ? name : 'other';
    calls.observe({ method, direction, outcome: error ? 'failed' : 'ok' }, milliseconds / 1000);
  });
}

/** Where the time of transfers goes, and how fast each device's rails are: their bytes over their seconds. */
function watchTransfers() {
  const counter = (name, help, ...labelNames) => new Counter({ name: `rdma_transfer_${name}_total`, help, labelNames });
  const seconds = counter('seconds', 'What transfers spent their time on.', 'part');
  const retries = counter('retries', 'Slices that were lost and posted again.');
  const staged = counter('staged_bytes', 'Bytes that were copied through staging.');
  const railBytes = counter('rail_bytes', 'Bytes that arrived over a device.', 'device');
  const railSeconds = counter('rail_seconds', 'How long transfers had slices on a device.', 'device');
  subscribe('rdma-verbs:transfer', (transfer) => {
    for (const part of ['memory', 'registering', 'queued', 'peer', 'moving'])
      seconds.inc({ part }, transfer[`${part}Milliseconds`] / 1000);
    retries.inc(transfer.retries);
    staged.inc(transfer.stagedBytes);
    for (const { device = 'tcp', bytes, milliseconds } of transfer.rails) {
      railBytes.inc({ device }, bytes);
      railSeconds.inc({ device }, milliseconds / 1000);
    }
  });
}

/** A metric that is read at each scrape. */
function read(Type, name, help, valueOf) {
  return new Type({
    name,
    help,
    collect() {
      this.reset();
      if (Type === Gauge) this.set(valueOf());
      else this.inc(valueOf());
    },
  });
}

function watchMemory() {
  new Gauge({
    name: 'rdma_pinned_bytes',
    help: 'Locked memory, by what it is for.',
    labelNames: ['purpose'],
    collect() {
      for (const [purpose, bytes] of Object.entries(pinnedMemory().byPurpose)) this.set({ purpose }, bytes);
    },
  });
  read(Gauge, 'rdma_pinned_limit_bytes', 'The locked-memory limit.', () => pinnedMemory().limitBytes);
  read(Gauge, 'rdma_pinned_reserve_bytes', 'How much of it is kept for staging.', () => pinnedMemory().reserveBytes);
  read(Counter, 'rdma_pinned_shortages_total', 'Times that work waited for room.', () => pinnedMemory().shortages);
}

function watchServer(server) {
  const stat = (Type, name, help, field, scale = 1) =>
    read(Type, `rdma_server_${name}`, help, () => server.stats()[field] * scale);
  stat(Gauge, 'connections', 'Open sockets.', 'connections');
  stat(Gauge, 'pinned_bytes', 'Memory that sockets pin.', 'pinnedBytes');
  stat(Counter, 'read_bytes_total', 'Bytes received.', 'bytesRead');
  stat(Counter, 'written_bytes_total', 'Bytes written.', 'bytesWritten');
  stat(Counter, 'stalled_seconds_total', 'Time that writes waited for credit.', 'stalledMilliseconds', 0.001);
}

/** Each field of an rpc server's statistics. Those that are named here only grow. */
function watchRpcServer(server) {
  for (const field of Object.keys(server.stats())) {
    const name = `rdma_rpc_${field.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`)}`;
    const grows = /^(calls|bytes|total)/.test(field);
    read(
      grows ? Counter : Gauge,
      grows ? `${name}_total` : name,
      `The server's ${field}.`,
      () => server.stats()[field],
    );
  }
}

async function main() {
  const methods = { ping: () => 'pong', page: () => Buffer.alloc(2 ** 18) };
  watchEvents(Object.keys(methods));
  watchTransfers();
  watchMemory();
  const web = http.createServer(async (request, response) => response.end(await register.metrics()));
  watchServer(await serve(web, { host: 'localhost', transport: 'auto' }));
  const calls = await rpc.listen({ host: 'localhost', methods });
  watchRpcServer(calls);

  const peer = await rpc.connect({ port: calls.address().port });
  await peer.call('ping');
  await peer.call('page');
  const [response] = await once(http.get({ port: web.address().port, agent: new Agent() }), 'response');
  response.pipe(process.stdout);
  web.close();
  await calls.close();
}

module.exports = { watchEvents, watchMemory, watchRpcServer, watchServer, watchTransfers };

if (require.main === module) main();
