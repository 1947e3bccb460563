// Runs in: unit
const { mkdtempSync, readFileSync, rmSync } = require('node:fs');
const { hostname, tmpdir } = require('node:os');
const { join } = require('node:path');
const { anonymize } = require('../../dist/cli/doctor/anonymize');
const { startCli } = require('../helpers/processes');

test.each([
  ['Nobody is listening at 192.0.2.1:7000.', 'Nobody is listening at <address>:7000.'],
  ['[2001:db8::1]:7000 is in use', '[<address>]:7000 is in use'],
  ['at [fe80::5054:ff:fe00:1%eth9]:1', 'at [<address>]:1'],
  ['(from GID ::ffff:192.0.2.1, roceV2, MTU 1024)', '(from GID <address>, roceV2, MTU 1024)'],
  ['from LID 4 to LID 17', 'from LID <address> to LID <address>'],
  ['GUID 0002:c903:00a1:b2c3 or 0002c90300a1b2c3', 'GUID <address> or <address>'],
  ['MAC 52:54:00:00:00:01', 'MAC <address>'],
  ['rocex525400000001 opens.', '<device 1> opens.'],
  [`Connecting to ${hostname()} timed out.`, 'Connecting to <host> timed out.'],
])('%s loses what identifies the machine', (message, expected) => {
  expect(anonymize(message, ['mlx5_0', 'rocex525400000001'])).toBe(expected);
});

test('a report is written even when nothing works, and a file that cannot be written is named first', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'rdma-verbs-test-'));
  const file = join(folder, 'report.json');
  const [failed, unwritable] = await Promise.all(
    [file, folder].map((path) => startCli('doctor', '--device', 'absent', '--report', path).done),
  );
  const report = JSON.parse(readFileSync(file, 'utf8'));
  rmSync(folder, { recursive: true });
  expect([failed.status, report]).toMatchObject([1, { schemaVersion: 1, findings: [{ code: 'ERR_RDMA_NO_DEVICE' }] }]);
  expect(unwritable).toMatchObject({ status: 1, stdout: '', stderr: expect.stringMatching(/Cannot write the report/) });
});
