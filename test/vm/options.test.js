// Runs in: vm
const { execFileSync } = require('node:child_process');
const { mkdirSync, readdirSync, rmSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { cacheFolder } = require('../../dist/vm/cache');
const { BOOT_TIMEOUT, runVm, temporaryFolder, testWithAll } = require('../helpers/guests');

jest.setTimeout(BOOT_TIMEOUT);

const [empty, modulesOnly, imageOnly] = [temporaryFolder(), temporaryFolder(), temporaryFolder()];
const unpacked = [temporaryFolder(), temporaryFolder()];
mkdirSync(join(modulesOnly, 'usr/lib/modules/7.0.0/kernel'), { recursive: true });
mkdirSync(join(imageOnly, 'usr/lib/modules/7.0.0'), { recursive: true });
writeFileSync(join(imageOnly, 'usr/lib/modules/7.0.0/vmlinuz'), '');

test.each([
  [['--device', 'mlx5'], /--device.*'rxe', 'siw'/],
  [['--timeout', 'soon'], /--timeout.*positive number of seconds/],
  [['--cpus', '0'], /--cpus.*from 1 to/],
  [['--memory', '1G'], /--memory.*'1G'/],
  [['--guests', '3'], /--guests.*'3'/],
  [['--guests', '2', '--loss', '101'], /--loss.*percentage/],
  [['--loss', '5'], /need --guests 2/],
  [['--count-instructions', '--cpus', '2'], /one CPU/],
  [['--writable', __filename], /not a folder/],
  [['--writable', '/'], /its own \/proc/],
  [['--kernel', '/no/such/folder'], /--kernel.*\/no\/such\/folder/],
  [['--kernel', empty], /boot\/vmlinuz-RELEASE/],
  [['--kernel', modulesOnly], /usr\/lib\/modules\/RELEASE\/vmlinuz, but found 0/],
  [['--kernel', imageOnly], /Unpack all.*linux-base, linux-binary and linux-modules/],
  [['--suite', 'sid main'], /--suite.*a Debian suite/],
  [['--suite', ' Sid', '--kernel', empty], /--kernel.*when --suite is given/],
  [['--user', 'no such user'], /--user 'no such user'.*no such user/],
  [['--memlock', 'lots'], /--memlock.*number of bytes/],
  [['--no-such-option'], /unknown option/],
])('%j is refused with 125 and the cause', async (options, cause) => {
  const result = await runVm([...options, '--', 'true']);
  expect(result).toMatchObject({ status: 125, stdout: '', stderr: expect.stringMatching(cause) });
});

test('a missing command is refused, and --help is not', async () => {
  expect(await runVm([])).toMatchObject({ status: 125, stderr: expect.stringMatching(/missing.*command/) });
  expect(await runVm(['--help'])).toMatchObject({ status: 0, stdout: expect.stringContaining('--writable') });
});

test.each([
  [{ PATH: empty }, /apt-get install .*qemu-system-x86/],
  [{ RDMA_VERBS_CACHE: __filename }, /Cannot write to the cache.*RDMA_VERBS_CACHE/],
])('with %j it says what to do', async (variables, advice) => {
  const result = await runVm(['--', 'true'], { env: { ...process.env, ...variables } });
  expect(result).toMatchObject({ status: 125, stderr: expect.stringMatching(advice) });
});

testWithAll('with --count-instructions, time counts instructions on one CPU', async () => {
  // Each round is a fixed number of instructions, so its cost repeats closely however busy the host is.
  const round = `start=\${EPOCHREALTIME/[.,]}; for ((i = 0; i < 5000; i++)); do :; done; echo $((\${EPOCHREALTIME/[.,]} - start))`;
  const script = `nproc; for round in 1 2 3 4 5 6 7; do ${round}; done`;
  const { stdout } = await runVm(['--count-instructions', '--', 'bash', '-c', script]);
  const [cpus, ...rounds] = stdout.trim().split('\n').map(Number);
  rounds.sort((a, b) => a - b);
  expect(cpus).toBe(1);
  expect(rounds[3] / rounds[0]).toBeLessThan(1.01);
});

testWithAll('--kernel takes the three packages of a newer kernel, unpacked into one folder', async () => {
  const { stdout: release } = await runVm(['--suite', ' Trixie-Backports', '--', 'uname', '-r']);
  const [archive, downloads, tree] = [join(cacheFolder(), 'apt-trixie-backports'), ...unpacked];
  const sources = [
    `Dir::State::Lists=${archive}/lists`,
    `Dir::Cache=${downloads}`,
    `Dir::Etc::SourceList=${archive}/sources.list`,
    'Dir::Etc::SourceParts=/dev/null',
  ];
  const packages = ['base', 'binary', 'modules'].map((part) => `linux-${part}-${release.trim()}`);
  execFileSync('apt-get', [...sources.flatMap((option) => ['-o', option]), 'download', ...packages], {
    cwd: downloads,
    stdio: 'pipe',
  });
  for (const file of readdirSync(downloads).filter((name) => name.endsWith('.deb')))
    execFileSync('dpkg', ['-x', file, tree], { cwd: downloads });
  const before = readdirSync(cacheFolder());
  const result = await runVm(['--kernel', tree, '--', 'sh', '-c', 'uname -r; ls /sys/class/infiniband']);
  // Each unpacking is a new kernel to the cache.
  for (const name of readdirSync(cacheFolder()).filter(
    (each) => each.startsWith('folder-') && !before.includes(each),
  )) {
    rmSync(join(cacheFolder(), name), { recursive: true });
  }
  expect(result).toMatchObject({ status: 0, stdout: `${release}rxe0\n` });
});
