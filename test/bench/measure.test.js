// Runs in: simulated, rxe (--all), siw (--all)
// rdma-verbs/bench, with both sides in this process.
const { pinnedMemory } = require('rdma-verbs');
const { measure, plot, serve } = require('rdma-verbs/bench');
const rpc = require('rdma-verbs/rpc');
const { WORKLOADS } = require('../../dist/bench/layers/workloads');
const { eventually, failure } = require('../helpers/device');
const { ADDRESS: host, DEVICE } = require('../helpers/drivers');
const { holdings } = require('../helpers/processes');

const LAYERS = ['socket', 'http', 'call', 'stream', 'transfer'];
const BRIEFLY = { duration: 20, warmUp: 0, depth: 2, sizes: [100], timeout: 120_000 };

let server;
afterEach(() => {
  server?.close();
  jest.restoreAllMocks();
});

async function start(options) {
  server = await serve({ host, port: 0, ...options });
  return { host, port: server.address().port, setup: options?.setup, ...BRIEFLY };
}

test.each(['cm', 'tcp'])(
  'every layer is compared with TCP, with set-up by %s',
  async (setup) => {
    const lines = [];
    const place = await start({ setup, once: true });
    const sizes = [1, 200_001];
    const report = await measure({ ...place, against: ' TCP', sizes, onProgress: (line) => lines.push(line) });
    expect(report).toMatchObject({ device: DEVICE, peer: `${host}:${place.port}`, setup, results: [] });
    expect(report.layers.map(({ layer, sizeBytes }) => [layer, sizeBytes])).toEqual(
      LAYERS.flatMap((layer) => sizes.map((size) => [layer, size])),
    );
    expect(lines.at(-1)).toBe('[10/10] transfer, 200001 bytes');
    for (const { tcp, ratio, sizeBytes, ...rdma } of report.layers) {
      for (const { operations, seconds, bytesPerSecond, latencyMicroseconds, peerCpuPercent } of [rdma, tcp]) {
        expect((bytesPerSecond * seconds) / sizeBytes).toBeCloseTo(operations);
        expect(latencyMicroseconds.samples).toBe(operations);
        expect(peerCpuPercent).toBeGreaterThanOrEqual(0);
      }
      expect(ratio.rate).toBe(rdma.operationsPerSecond / tcp.operationsPerSecond);
    }
    await server.ended;
  },
  600_000,
);

test('the verbs go with the other layers, and all is given back afterwards', async () => {
  const run = async () => {
    const report = await measure({ ...(await start({ once: true })), layers: ['call', 'verbs'], operations: ['read'] });
    await server.ended;
    return report;
  };
  const { results, layers } = await run();
  expect([results, layers]).toMatchObject([[{ operation: 'read', sizeBytes: 100 }], [{ layer: 'call' }]]);
  const sockets = () => process.getActiveResourcesInfo().filter((kind) => /TCP/.test(kind)).length;
  const before = await eventually(() => {
    expect(pinnedMemory().byPurpose.connections).toBe(0);
    return [holdings(DEVICE), sockets()];
  });
  await run();
  await eventually(() => expect([holdings(DEVICE), sockets()]).toEqual(before));
});

test.each(LAYERS)('one wrong byte fails a measurement of the layer %s', async (layer) => {
  const { serve: serveRightly } = WORKLOADS[layer];
  jest.spyOn(WORKLOADS[layer], 'serve').mockImplementation((way, work, admits) => {
    work.bytes[99] ^= 1;
    return serveRightly(way, work, admits);
  });
  await expect(measure({ ...(await start()), layers: [layer] })).rejects.toMatchObject({ code: 'ERR_RDMA_PROTOCOL' });
});

test.each(['verbs', 'socket', 'transfer'])(
  'a signal or the end of the server ends a measurement of %s',
  async (layer) => {
    const place = { ...(await start()), layers: [layer], duration: 600_000 };
    const giveUp = new AbortController();
    const soon = (action) => () => setTimeout(action, 100);
    const aborted = await failure(measure({ ...place, signal: giveUp.signal, onProgress: soon(() => giveUp.abort()) }));
    expect(aborted.code).toBe('ABORT_ERR');
    expect(await failure(measure({ ...place, onProgress: soon(() => server.close()) }))).toBeInstanceOf(Error);
  },
);

test('a server bounds what a client asks for', async () => {
  const place = await start({ setup: 'tcp', maxMemory: 2 ** 20 });
  await expect(measure({ ...place, sizes: [2 ** 20] })).rejects.toThrow(/max-memory of 1048576 bytes/);
  const peer = await rpc.connect({ host, port: place.port, setup: 'tcp' });
  const order = { layer: 'call', transport: 'tcp', size: 1, depth: 1, seed: Buffer.of(1) };
  for (const [name, value] of Object.entries({ layer: '__proto__', size: 2 ** 40, depth: 0, seed: 'text' }))
    await expect(peer.call('begin', { ...order, [name]: value })).rejects.toThrow(name);
  const other = await rpc.connect({ host, port: place.port, setup: 'tcp' });
  await peer.call('begin', { ...order, layer: 'http', depth: 600 });
  await expect(other.call('begin', { ...order, layer: 'http', depth: 600 })).rejects.toThrow('1028 connections');
  await Promise.all([peer.close(), other.close()]);
});

test.each([
  [{ layers: [] }, 'layers'],
  [{ layers: ['quic'] }, "one of 'verbs'"],
  [{ layers: ['verbs'], against: 'tcp' }, 'no counterpart'],
  [{ layers: ['verbs'], host, setup: 'tcp' }, 'rdma_cm'],
  [{ layers: ['call'], sizes: [2 ** 27] }, 'sizes'],
  [{ host, device: 'rxe0' }, 'the address chooses the device'],
  [{ size: 64 }, 'each option'],
])('%j is refused', (options, complaint) => expect(measure(options)).rejects.toThrow(complaint));

test('a name stays text in a plot, and a report of the verbs alone has no TCP', () => {
  const figures = { operationsPerSecond: 1000, cpuPercent: 0, latencyMicroseconds: { p50: 5 } };
  const results = [{ operation: 'read', sizeBytes: 4096, ...figures }];
  const drawing = plot({ device: '<script>&"\0', peer: 'loopback', depth: 1, results, layers: [] });
  expect(drawing).toContain('&#60;script&#62;&#38;&#34; ');
  expect(drawing).toContain('read, 4,096 B');
  expect(drawing).not.toMatch(/NaN|undefined|TCP/);
});
