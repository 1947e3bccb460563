// Runs in: simulated, rxe (--all), siw (--all)
const { readFileSync, rmSync } = require('node:fs');
const { hostname, networkInterfaces, release, tmpdir } = require('node:os');
const { join } = require('node:path');
const { useDevice } = require('../helpers/device');
const { DEVICE, driver } = require('../helpers/drivers');
const { startCli } = require('../helpers/processes');

const lab = useDevice();

test('doctor --report tries every layer, and says what ran but not where', async () => {
  const file = join(tmpdir(), `rdma-verbs-report-${process.pid}.json`);
  const result = await startCli('doctor', '--device', DEVICE, '--report', file).done;
  const text = readFileSync(file, 'utf8');
  rmSync(file);
  expect(result).toMatchObject({ status: 0 });

  const { system, devices, unfinishedStep } = JSON.parse(text);
  const { model, features, layers, measurements, services } = devices.find((device) => device.layers);
  expect(unfinishedStep).toBeUndefined();
  expect(system.kernel).toBe(release());
  if (!driver.standIn)
    expect(system.libraries.join()).toMatch(/^libibverbs\.so\.1\.\d+\.\d+.*,librdmacm\.so\.1\.\d+\.\d+/);
  expect(model.firmwareVersion).toBe(lab.device.firmwareVersion);
  if (driver.software) expect(model.driver).toBe(driver.iwarp ? 'siw' : 'rdma_rxe');
  for (const name of driver.supported)
    expect(features[name]).toMatchObject({ status: 'supported', evidence: 'executed' });
  expect(layers.filter(({ status }) => status === 'ok').map(({ check }) => check)).toEqual(
    expect.arrayContaining([
      'probe',
      'connection',
      'socket',
      'group',
      'counters',
      'verbs by promise',
      'verbs by batch',
      'calls',
      'transfers',
      'set-up over TCP',
    ]),
  );
  expect(measurements.filter(({ bytesPerSecond }) => bytesPerSecond > 0)).toHaveLength(12);
  expect(services.filter(({ bytesPerSecond }) => bytesPerSecond > 0)).toHaveLength(6);

  const { guid, ports } = lab.device;
  const secrets = [
    ...[DEVICE, guid, guid.replaceAll(':', ''), ...ports.flatMap(({ gids }) => gids.map(({ gid }) => gid))],
    ...Object.values(networkInterfaces()).flatMap((entries) => entries.flatMap(({ address, mac }) => [address, mac])),
  ];
  expect(secrets.filter((secret) => text.includes(secret))).toEqual([]);
  expect(text.split(/[^\w.-]+/)).not.toContain(hostname());
}, 300_000);
