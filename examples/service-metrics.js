// Prometheus metrics of a service's own sockets and calls, beside the port counters of prometheus-exporter.js.
// Needs `npm install prom-client`. Run by itself, it starts a small service, and prints its metrics.
//   npx rdma-verbs vm -- node examples/service-metrics.js
const { subscribe } = require('node:diagnostics_channel');
const { once } = require('node:events');
const http = require('node:http');
const { Counter, Gauge, Histogram, register } = require('prom-client');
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

function watchServer(server) {
  const read = (Type, name, help, valueOf) =>
    new Type({
      name: `rdma_server_${name}`,
      help,
      collect() {
        this.reset();
        this.inc(valueOf(server.stats()));
      },
    });
  read(Gauge, 'connections', 'Open sockets.', (stats) => stats.connections);
  read(Gauge, 'pinned_bytes', 'Memory that sockets pin.', (stats) => stats.pinnedBytes);
  read(Counter, 'read_bytes_total', 'Bytes received.', (stats) => stats.bytesRead);
  read(Counter, 'written_bytes_total', 'Bytes written.', (stats) => stats.bytesWritten);
  read(
    Counter,
    'stalled_seconds_total',
    'Time that writes waited for credit.',
    (stats) => stats.stalledMilliseconds / 1000,
  );
}

async function main() {
  const methods = { ping: () => 'pong' };
  watchEvents(Object.keys(methods));
  const web = http.createServer(async (request, response) => response.end(await register.metrics()));
  watchServer(await serve(web, { host: 'localhost', transport: 'auto' }));
  const calls = await rpc.listen({ host: 'localhost', methods });

  const peer = await rpc.connect({ port: calls.address().port });
  await peer.call('ping');
  const [response] = await once(http.get({ port: web.address().port, agent: new Agent() }), 'response');
  response.pipe(process.stdout);
  web.close();
  await calls.close();
}

module.exports = { watchEvents, watchServer };

if (require.main === module) main();
