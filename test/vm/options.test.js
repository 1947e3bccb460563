const { mkdirSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { BOOT_TIMEOUT, runVm, temporaryFolder } = require('./runner');

jest.setTimeout(BOOT_TIMEOUT);

const [empty, modulesOnly, imageOnly] = [temporaryFolder(), temporaryFolder(), temporaryFolder()];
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

test('with --count-instructions, time counts instructions on one CPU', async () => {
  // Each round is a fixed number of instructions, so its cost repeats closely however busy the host is.
  const round = `start=\${EPOCHREALTIME/[.,]}; for ((i = 0; i < 5000; i++)); do :; done; echo $((\${EPOCHREALTIME/[.,]} - start))`;
  const script = `nproc; for round in 1 2 3 4 5 6 7; do ${round}; done`;
  const { stdout } = await runVm(['--count-instructions', '--', 'bash', '-c', script]);
  const [cpus, ...rounds] = stdout.trim().split('\n').map(Number);
  rounds.sort((a, b) => a - b);
  expect(cpus).toBe(1);
  expect(rounds[3] / rounds[0]).toBeLessThan(1.01);
});
