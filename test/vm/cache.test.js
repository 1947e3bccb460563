// Runs in: vm
const fs = require('node:fs');
const { dirname, join } = require('node:path');
const { BOOT_TIMEOUT, ROOT, runVm, startVm, temporaryFolder } = require('../helpers/guests');

jest.setTimeout(BOOT_TIMEOUT);

const NOBODY = 65534;
const root = temporaryFolder();
const home = join(root, 'home, sweet home');
const user = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
const env = { ...process.env, XDG_CACHE_HOME: home, RDMA_VERBS_CACHE: '' };
const options = { root, node: join(root, 'node'), cwd: home, env, ...user };

// A copy that a user other than root can read, wherever the checkout and Node are.
beforeAll(() => {
  fs.chmodSync(root, 0o755);
  fs.mkdirSync(home);
  fs.chmodSync(home, 0o777);
  fs.copyFileSync(process.execPath, options.node);
  for (const name of ['dist', 'package.json']) fs.cpSync(join(ROOT, name), join(root, name), { recursive: true });
  for (const name of Object.keys(require('../../package.json').dependencies)) {
    fs.cpSync(dirname(require.resolve(name)), join(root, 'node_modules', name), { recursive: true });
  }
});

test('without root, two runs at once recover from an interrupted download and share one new one', async () => {
  const interrupted = startVm(['--', 'true'], options);
  await interrupted.said('stderr', 'downloading linux-image');
  interrupted.child.kill('SIGKILL');
  await interrupted.result;

  const start = (name) => startVm(['--writable', '.', '--', 'sh', '-c', `ls /sys/class/infiniband > ${name}`], options);
  const first = start('first');
  await first.said('stderr', 'downloading linux-image');
  // The first run stays in the middle of its download for as long as the second takes to get there.
  first.child.kill('SIGSTOP');
  const second = start('second');
  await second.said('stderr', 'waiting for another run');
  first.child.kill('SIGCONT');
  const results = await Promise.all([first.result, second.result]);
  expect(results).toMatchObject([{ status: 0 }, { status: 0 }]);
  const progress = results.map(({ stderr }) => stderr).join('');
  expect(progress.match(/downloading linux-image/g)).toHaveLength(1);
  for (const name of ['first', 'second']) expect(fs.readFileSync(join(home, name), 'utf8')).toBe('rxe0\n');
});

test('a warm run calls no apt, and says only what the command says', async () => {
  const traps = join(root, 'traps');
  fs.mkdirSync(traps);
  for (const name of ['apt-get', 'apt-cache']) fs.symlinkSync('/bin/false', join(traps, name));
  const warm = { ...options, env: { ...env, PATH: `${traps}:/usr/bin:/bin` } };
  const { status, stderr } = await runVm(['--', 'no-such-program'], warm);
  expect(status).toBe(127);
  expect(stderr).toMatch(/^[^\n]*no-such-program[^\n]*\n$/);
});

test('a kernel that is not on offer is refused with those that are', async () => {
  const { status, stderr } = await runVm(['--kernel', '2.4', '--', 'true'], options);
  expect(status).toBe(125);
  expect(stderr).toMatch(/no kernel 2\.4, only \d+\.\d+/);
});
