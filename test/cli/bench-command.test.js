// Runs in: simulated, rxe (--all), siw (--all)
const { connect } = require('rdma-verbs');
const { failure } = require('../helpers/device');
const { ADDRESS, DEVICE, driver, has } = require('../helpers/drivers');
const { startCli } = require('../helpers/processes');

const BRIEFLY = ['--duration', '0.2', '--warm-up', '0.05'];
const OPERATIONS = ['send', 'write', 'read', 'fetchAdd', 'compareSwap'].filter((name) => has(name));

const bench = (...words) => startCli('bench', ...words);

async function startServer(...words) {
  const server = bench('--server', ADDRESS, '--port', '0', ...words);
  const [, port] = await server.printed(/Listening on .*:(\d+)/);
  return { ...server, port };
}

// In a guest, the test against a server covers promises.
const STYLES = driver.software && !process.env.RDMA_VERBS_WHOLE ? ['Batch'] : ['promise', 'Batch'];

test.each(STYLES)('measures every operation in loopback, by %s', async (style) => {
  const words = ['-d', DEVICE, '--style', style, '-s', ' 4 KiB', '-t', '4', '-q', '2', '--json', ...BRIEFLY];
  const { status, stdout, stderr } = await bench(...words).done;
  expect({ status, stderr }).toEqual({ status: 0, stderr: expect.stringContaining(`[1/${OPERATIONS.length}] send`) });
  const { results, ...settings } = JSON.parse(stdout);
  expect(settings).toMatchObject({ device: DEVICE, peer: 'loopback', style: style.toLowerCase(), queuePairs: 2 });
  expect(settings.softwareDevice).toBe(Boolean(driver.software));
  expect(results.map(({ operation }) => operation)).toEqual(OPERATIONS);
  for (const { operation, sizeBytes, operations, seconds, bytesPerSecond, latencyMicroseconds: latency } of results) {
    expect(sizeBytes).toBe(['fetchAdd', 'compareSwap'].includes(operation) ? 8 : 4096);
    expect(operations).toBeGreaterThanOrEqual(8);
    expect(bytesPerSecond * seconds).toBeCloseTo(operations * sizeBytes);
    expect(latency.minimum).toBeGreaterThan(0);
    expect(latency.p50).toBeLessThanOrEqual(latency.p99);
  }
});

// The stand-in does not reach another process.
if (!driver.standIn) {
  test('measures against a server, which ends with its client', async () => {
    const server = await startServer();
    const { status, stdout } = await bench(ADDRESS, '-p', server.port, '-o', 'SEND,read', '-s', '0x10,1k', ...BRIEFLY)
      .done;
    expect(status).toBe(0);
    expect(stdout.match(/^\w+ +\d+/gm).map((row) => row.split(/ +/).join(' '))).toEqual([
      'send 16',
      'send 1024',
      'read 16',
      'read 1024',
    ]);
    expect((await server.done).status).toBe(0);
  });

  test.each(['cm', 'tcp'])(
    'compares calls with TCP in loopback, with set-up by %s',
    async (setup) => {
      const words = ['-d', DEVICE, '--layer', ' Call', '--against', 'tcp', '--setup', setup, '-s', '64', ...BRIEFLY];
      const { status, stdout, stderr } = await bench(...words).done;
      expect({ status, stderr }).toEqual({ status: 0, stderr: '[1/1] call, 64 bytes\n' });
      expect(stdout).toMatch(/peer CPU %.*\ncall +64 +RDMA +\d.*\n +TCP +\d.*\n +ratio +\d+\.\d\d×/);
      expect(stdout.includes('is a software device')).toBe(Boolean(driver.software));
    },
    300_000,
  );

  test('a server refuses strangers and too much memory, and ends a client that stays too long', async () => {
    const server = await startServer('--persistent', '--max-memory', '1M', '--max-time', '6');
    try {
      const stranger = await failure(connect({ host: ADDRESS, port: Number(server.port) }));
      expect(stranger.privateData.toString()).toContain('not this version of rdma-verbs bench');

      const [greedy, lingering] = await Promise.all([
        bench(ADDRESS, '-p', server.port, '-s', '2M').done,
        bench(ADDRESS, '-p', server.port, '-s', '64', '-t', '1', '-D', '90', '--style', 'batch').done,
      ]);
      expect(greedy).toMatchObject({ status: 1, stderr: expect.stringContaining('--max-memory of 1048576 bytes') });
      expect(lingering).toMatchObject({ status: 1, stdout: '', stderr: expect.stringContaining('[ECONNRESET]') });
    } finally {
      server.child.kill();
      await server.done;
    }
  });
}
