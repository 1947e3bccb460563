// Runs in: rxe, siw (--all)
const { once } = require('node:events');
const { get } = require('node:http');
const { text } = require('node:stream/consumers');
const { ADDRESS, DEVICE, driver } = require('../helpers/drivers');
const { startNode } = require('../helpers/processes');

test('the tour moves data in every way that the device has', async () => {
  const { status, stdout } = await startNode(['examples/tour.js']).done;
  expect([status, stdout.match(/all checked/g).length]).toEqual([0, driver.iwarp ? 3 : 4]);
});

test('a key-value client fetches values by reads', async () => {
  const server = startNode(['examples/key-value.js', 'serve', '0', 'colour=red', 'size=a = b', 'colour=blue']);
  try {
    const [, port] = await server.printed(/port (\d+)/);
    const client = await startNode(['examples/key-value.js', 'get', ADDRESS, port, 'colour', 'size', 'shape']).done;
    expect(client).toMatchObject({ status: 0, stdout: 'colour=blue\nsize=a = b\nshape is not there\n' });
  } finally {
    server.child.kill();
  }
});

test("the exporter serves the device's counters", async () => {
  const exporter = startNode(['examples/prometheus-exporter.js', '--port', '0']);
  try {
    const [url] = await exporter.printed(/http:\S+/);
    const [response] = await once(get(url), 'response');
    const metrics = await text(response);
    expect(response.statusCode).toBe(200);
    // Soft-iWARP has no counters.
    expect(metrics.includes(`rdma_port_packets_sent_total{device="${DEVICE}",port="1"}`)).toBe(!driver.iwarp);
  } finally {
    exporter.child.kill();
  }
});
