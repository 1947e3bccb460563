// Serves every local RDMA port's counters to Prometheus. Needs `npm install prom-client`.
// service-metrics.js adds what only a service's own process knows: its sockets, fallbacks and calls.
//
//   node prometheus-exporter.js [--host 127.0.0.1] [--port 9879] [--sysfs /sys]
const { createServer } = require('node:http');
const { parseArgs } = require('node:util');
const { Counter, Gauge, Registry } = require('prom-client');
const { readAllCounters } = require('rdma-verbs/fabric');

const { values: flags } = parseArgs({
  options: {
    host: { type: 'string', default: '127.0.0.1' },
    port: { type: 'string', default: '9879' },
    sysfs: { type: 'string', default: '/sys' },
  },
});

/** A new registry for each scrape, so that a port or counter that has gone leaves no stale series. */
function registryOf(samples) {
  const registry = new Registry();
  const metric = (Type, name, help, ...moreLabels) =>
    registry.getSingleMetric(name) ??
    new Type({ name, help, labelNames: ['device', 'port', ...moreLabels], registers: [registry] });

  for (const { device, port, counters, raw, saturated } of samples) {
    for (const [name, value] of Object.entries(counters)) {
      const words = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
      metric(Counter, `rdma_port_${words}_total`, `The port's ${name} counter.`).inc({ device, port }, Number(value));
    }
    // Some drivers list levels, such as active_qps, among their counters.
    for (const [counter, value] of Object.entries(raw)) {
      metric(Gauge, 'rdma_port_raw', 'A value as the driver gives it.', 'counter').set(
        { device, port, counter },
        Number(value),
      );
    }
    for (const counter of saturated) {
      metric(Gauge, 'rdma_port_saturated', 'A counter stuck at its maximum.', 'counter').set(
        { device, port, counter },
        1,
      );
    }
  }
  return registry;
}

// Scrapes that overlap share one reading, so clients cannot pile up work on the adapter.
let reading;
function scrape() {
  reading ??= readAllCounters({ sysfs: flags.sysfs })
    .then((samples) => registryOf(samples).metrics())
    .finally(() => (reading = undefined));
  return reading;
}

const server = createServer(async (request, response) => {
  const reply = (status, body, type = 'text/plain') => response.writeHead(status, { 'content-type': type }).end(body);
  if (request.url.split('?')[0] !== '/metrics') return reply(404, 'The metrics are at /metrics.\n');
  try {
    reply(200, await scrape(), Registry.PROMETHEUS_CONTENT_TYPE);
  } catch (error) {
    reply(503, `${error.message}\n`);
  }
});
server.maxConnections = 64;
server.listen({ host: flags.host, port: Number(flags.port) }, () => {
  const { address, family, port } = server.address();
  console.log(`http://${family === 'IPv6' ? `[${address}]` : address}:${port}/metrics`);
});
