// Runs in: unit
const { spawn, spawnSync } = require('node:child_process');
const { once } = require('node:events');
const { writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { createInterface } = require('node:readline');
const { CLI, ROOT } = require('../helpers/processes');
const { onePort, useSysfsTrees } = require('../helpers/sysfs-tree');

const EXPORTER = join(ROOT, 'examples/prometheus-exporter.js');
const sysfsOf = useSysfsTrees();
const mlx5 = (words) => ({ mlx5_0: onePort({ counters: { port_xmit_data: words, link_downed: 255 } }) });
const cli = (...parameters) => spawnSync(process.execPath, [CLI, ...parameters], { encoding: 'utf8', timeout: 60_000 });

const children = [];
afterEach(() => children.splice(0).forEach((child) => child.kill()));
function start(...parameters) {
  const child = spawn(process.execPath, parameters);
  children.push(child);
  return { child, lines: createInterface({ input: child.stdout })[Symbol.asyncIterator]() };
}

describe('rdma-verbs counters', () => {
  const sysfs = sysfsOf({ ...mlx5(2n ** 60n), siw0: onePort() });

  test('prints a table for every port', () => {
    expect(cli('counters', '--sysfs', sysfs).stdout.split('\n')).toEqual([
      'mlx5_0 port 1',
      '  bytesSent  4611686018427387904',
      '  linkDowns  255                  saturated',
      'siw0 port 1',
      '  This port has no counters.',
      '',
    ]);
    expect(cli('counters', '--sysfs', sysfs, '--raw').stdout).toMatch(/counters\/port_xmit_data +1152921504606846976/);
  });

  test('prints JSON', () => {
    expect(JSON.parse(cli('counters', '--sysfs', sysfs, '--device', 'mlx5_0', '--json').stdout)).toMatchObject({
      schemaVersion: 1,
      ports: [{ device: 'mlx5_0', port: 1, counters: { bytesSent: '4611686018427387904' } }],
    });
  });

  test('--watch adds rates, and --count ends it', () => {
    const { status, stdout } = cli('counters', '--sysfs', sysfs, '--watch', '0.01', '--count', '3');
    expect([status, stdout.match(/bytesSent +\d+ +0\/s/g).length]).toEqual([0, 3]);
  });

  test('--watch takes no value too', () => {
    const { ports } = JSON.parse(cli('counters', '--sysfs', sysfs, '--watch', '--count', '1', '--json').stdout);
    expect(ports[0].rates.perSecond).toEqual({ bytesSent: 0 });
  });

  test('--watch ends when its reader leaves', async () => {
    const { child, lines } = start(CLI, 'counters', '--sysfs', sysfs, '--watch', '0.01');
    await lines.next();
    child.stdout.destroy();
    expect(await once(child, 'exit')).toEqual([0, null]);
  });

  test('fails for a device that is not there', () => {
    const { status, stderr } = cli('counters', '--sysfs', sysfs, '--device', 'mlx5_9');
    expect([status, stderr]).toEqual([1, expect.stringContaining('ERR_RDMA_NO_DEVICE')]);
  });
});

test.each([
  ['counters --watch 0', '--watch'],
  ['counters --count 2', '--count needs --watch'],
  ['counters --remote-port 2', '--remote-port needs --lid'],
  ['counters --lid 0', '--lid'],
  ['counters --device ../x', '--device'],
  ['path', '--dlid or --dgid'],
  ['path --dlid 1 --dgid fe80::1', 'cannot be used with'],
  ['path --dgid host', '--dgid'],
  ['path --dlid 1 --pkey 0x8000', '--pkey'],
  ['path --dlid 1 --qos-class 4096', '--qos-class'],
  ['path --dlid 1 --service-id 1.5', '--service-id'],
])('`%s` is a usage error', (line, complaint) => {
  const { status, stdout, stderr } = cli(...line.split(' '));
  expect([status, stdout, stderr]).toEqual([2, '', expect.stringContaining(complaint)]);
});

test.each([
  ['a device', false, 'ERR_RDMA_NO_DEVICE'],
  ['libibumad', true, 'apt-get install libibumad3'],
])('rdma-verbs path says when %s is missing', (_, hideLibrary, advice) => {
  const directory = sysfsOf({});
  // The loader stops at the first file of this name, and cannot load an empty one.
  if (hideLibrary) writeFileSync(join(directory, 'libibumad.so.3'), '');
  const options = { encoding: 'utf8', env: { ...process.env, LD_LIBRARY_PATH: directory } };
  const { status, stderr } = spawnSync(process.execPath, [CLI, 'path', '--dlid', '1', '--device', 'absent0'], options);
  expect([status, stderr]).toEqual([1, expect.stringContaining(advice)]);
});

describe('the Prometheus exporter', () => {
  const serve = async (sysfs) => (await start(EXPORTER, '--port', '0', '--sysfs', sysfs).lines.next()).value;
  const scrape = async (url) => (await (await fetch(url)).text()).split('\n');

  test('serves fresh counters on loopback, and none that the device lacks', async () => {
    const sysfs = sysfsOf(mlx5(10));
    const url = await serve(sysfs);
    expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/metrics$/);
    expect(await scrape(url)).toContain('rdma_port_bytes_sent_total{device="mlx5_0",port="1"} 40');
    sysfsOf(mlx5(25), sysfs);
    const lines = await scrape(url);
    expect(lines).toContain('rdma_port_bytes_sent_total{device="mlx5_0",port="1"} 100');
    expect(lines).toContain('rdma_port_raw{device="mlx5_0",port="1",counter="counters/port_xmit_data"} 25');
    expect(lines).toContain('rdma_port_saturated{device="mlx5_0",port="1",counter="linkDowns"} 1');
    expect(lines.join()).not.toContain('bytes_received');
    expect((await fetch(new URL('/other', url))).status).toBe(404);
  });

  test("a device's name stays text", async () => {
    const url = await serve(sysfsOf({ 'a"} 1\nb': onePort({ hw_counters: { sent_pkts: 2 } }) }));
    expect(await scrape(url)).toContain('rdma_port_packets_sent_total{device="a\\"} 1\\nb",port="1"} 2');
  });

  test('fails the scrape when there is no device', async () => {
    const response = await fetch(await serve(sysfsOf({})));
    expect([response.status, await response.text()]).toEqual([503, expect.stringContaining('no RDMA device')]);
  });
});
