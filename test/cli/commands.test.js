// Runs in: unit
const { mkdtempSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { version } = require('../../package.json');
const { CLI, ROOT, startCli, startNode } = require('../helpers/processes');

const COMMANDS = ['info', 'probe', 'doctor', 'ping', 'bench', 'counters', 'path'];

test.each(COMMANDS)('%s has --help, --json and --version, and exits 2 on a usage error', async (command) => {
  const [help, versioned, wrong] = await Promise.all(
    ['--help', '--version', '--nonsense'].map((flag) => startCli(command, flag).done),
  );
  expect(help).toMatchObject({ status: 0, stdout: expect.stringContaining('--json') });
  expect(versioned).toMatchObject({ status: 0, stdout: `${version}\n` });
  expect(wrong).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining('--nonsense') });
});

test.each([
  [['probe', '--require', 'read,teleport'], "received 'teleport'"],
  [['ping'], 'give the host'],
  [['ping', 'localhost', '--size', '5'], 'from 26 to 65535'],
])('%j names what is wrong', async (words, message) => {
  expect(await startCli(...words).done).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
});

test('a missing device is a failure that says so', async () => {
  const result = await startCli('info', '--device', 'nothing0').done;
  expect(result).toMatchObject({
    status: 1,
    stdout: '',
    stderr: expect.stringMatching(/no RDMA device.*ERR_RDMA_NO_DEVICE/),
  });
});

test('without rdma-core, the package loads and says what to install', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'rdma-verbs-'));
  // A copy of the addon that asks for a release of libibverbs that does not exist.
  const binary = readFileSync(require('node-gyp-build').path(ROOT), 'latin1');
  writeFileSync(join(folder, 'addon.node'), binary.replaceAll('libibverbs.so.1', 'libibverbs.so.9'), 'latin1');
  const env = { ...process.env, RDMA_VERBS_ADDON: join(folder, 'addon.node') };
  const { status, stdout } = await startNode([CLI, 'doctor', '--json'], { env }).done;
  rmSync(folder, { recursive: true });
  const finding = {
    code: 'ERR_RDMA_NO_LIBRARY',
    message: expect.stringMatching(/rdma-core is not installed.*libibverbs1/),
  };
  expect([status, JSON.parse(stdout)]).toMatchObject([1, { healthy: false, findings: [finding] }]);
});
