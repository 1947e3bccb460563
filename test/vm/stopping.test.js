// Runs in: vm
const { setTimeout: delay } = require('node:timers/promises');
const { BOOT_TIMEOUT, HANG_LIMIT, isRunning, qemuOf, ROOT, runVm, startVm, testWithAll } = require('../helpers/guests');

jest.setTimeout(BOOT_TIMEOUT);

test('--timeout leaves out the boot, and gives 124 after output that came while the command ran', async () => {
  const seconds = 8;
  const { child, result } = startVm(['--timeout', String(seconds), '--', 'sh', '-c', 'echo started; sleep 1000']);
  const qemu = await qemuOf(child);
  // This makes the boot outlast the timeout on any host.
  process.kill(qemu, 'SIGSTOP');
  await delay(1000 * seconds);
  process.kill(qemu, 'SIGCONT');
  expect(await result).toMatchObject({ status: 124, stdout: 'started\n', stderr: expect.stringMatching(/timed out/) });
  expect(isRunning(qemu)).toBe(false);
});

test.each([
  ['SIGINT', 130],
  ['SIGTERM', 143],
])('%s ends QEMU before the runner exits with %i', async (signal, status) => {
  const { child, result } = startVm(['--', 'sleep', '1000']);
  const qemu = await qemuOf(child);
  child.kill(signal);
  expect(await result).toMatchObject({ status });
  expect(isRunning(qemu)).toBe(false);
});

test('QEMU ends even when the runner is killed outright', async () => {
  const { child, said } = startVm(['--', 'sh', '-c', 'echo started; sleep 1000']);
  await said('stdout', 'started');
  const qemu = await qemuOf(child);
  expect(isRunning(qemu)).toBe(true);
  child.kill('SIGKILL');
  // The command outlasts the test's own limit, so only the loss of the runner can end this wait.
  while (isRunning(qemu)) await delay(50);
});

testWithAll('a reader that goes away ends the run, as in a pipeline', async () => {
  const { child, result, said } = startVm(['--', 'yes']);
  await said('stdout', 'y\n');
  child.stdout.destroy();
  expect(await result).toMatchObject({ status: 141 });
});

test("an oops gives 125 at once, with the kernel's first lines", async () => {
  // Soft-iWARP follows a null pointer when a plain TCP server answers it.
  function dialHttp(require, host) {
    const server = require('node:http').createServer();
    server.listen(7000, host, () => {
      require('rdma-verbs')
        .connect({ host, port: 7000 })
        .catch(({ code }) => console.log(`survived with ${code}`))
        .finally(() => setTimeout(process.exit, 2000));
    });
  }
  const script = `console.log(os.release()); (${dialHttp})(require, process.env.RDMA_VERBS_ADDRESS)`;
  const options = ['--device', 'siw', '--cpus', '1', ...HANG_LIMIT];
  const { status, stdout, stderr } = await runVm([...options, '--', process.execPath, '-e', script], { cwd: ROOT });
  // Only a later kernel may have the fix.
  if (status === 0 && !stdout.startsWith('6.12.122')) return expect(stdout).toMatch(/survived with E/);
  expect(status).toBe(125);
  expect(stderr).toMatch(/its kernel had an oops:\n.*(BUG|Oops)[^]*siw_cm/);
});

testWithAll("a guest that crashes gives 125 and the kernel's last messages", async () => {
  const { status, stderr } = await runVm(['--', 'sh', '-c', 'echo c > /proc/sysrq-trigger']);
  expect(status).toBe(125);
  expect(stderr).toMatch(/The guest vanished[^]*Kernel panic/);
});
