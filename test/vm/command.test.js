// Runs in: vm
const { randomBytes } = require('node:crypto');
const fs = require('node:fs');
const { join } = require('node:path');
const { setTimeout: delay } = require('node:timers/promises');
const { BOOT_TIMEOUT, runVm, startVm, temporaryFolder } = require('../helpers/guests');

const AWKWARD = ['', 'two words', `it's "quoted"`, '$(id) `id` $HOME \\', 'line\nbreak', '*', '--help', '--', 'é☃'];
const INPUT = randomBytes(3 * 2 ** 20);

const parent = temporaryFolder(`rdma-verbs, it's "a=b" $x `);
const [working, results, more] = ['work', 'work/results,readonly=on', 'more'].map((name) => join(parent, name));

// Runs in the guest, as a program whose name looks like a variable.
function program() {
  const fs = require('node:fs');
  const [results, more, ...parameters] = process.argv.slice(2);
  const write = (path) => {
    try {
      fs.mkdirSync(require('node:path').dirname(path), { recursive: true });
      return fs.writeFileSync(path, 'written') ?? 'ok';
    } catch (error) {
      return error.code;
    }
  };
  const facts = {
    parameters,
    environment: process.env,
    folder: process.cwd(),
    node: process.execPath,
    neighbour: fs.readFileSync('../neighbour', 'utf8'),
    writes: [
      '../neighbour',
      'node_modules/.cache/file',
      '/etc/rdma-verbs-test',
      '../scratch',
      '/dev/shm/scratch',
      `${more}/file`,
    ].map(write),
  };
  fs.writeFileSync(`${results}/facts.json`, JSON.stringify(facts));
  require('node:child_process').spawn('sleep', ['1000'], { stdio: 'inherit', detached: true }).unref();
  const input = fs.readFileSync(0);
  fs.writeFileSync('/dev/stdout', input);
  fs.writeFileSync('/dev/stderr', input.reverse());
  process.exitCode = 42;
}

const environment = { ...process.env, AWKWARD: AWKWARD.join('|'), 'not.a-shell name': '=', EMPTY: '' };
let result, facts, limited;

beforeAll(async () => {
  fs.mkdirSync(working);
  // This also fills the cache, so that the next run has nothing of its own to say.
  const script = 'echo > lost; ulimit -l; ulimit -l 1024; grep CapEff /proc/self/status';
  limited = await runVm(['--memlock', ' 64 kib', '--', 'sh', '-c', script], { cwd: working });
  fs.writeFileSync(join(parent, 'neighbour'), 'visible');
  fs.writeFileSync(join(working, 'a=b'), `#!/usr/bin/env node\n(${program})()`, { mode: 0o755 });
  const command = ['--writable', results, '--writable', '../more', '--', './a=b', results, more, ...AWKWARD];
  const run = startVm(command, { cwd: working, env: environment, input: INPUT });
  // A reader that falls behind must lose nothing.
  await run.said('stdout', INPUT.subarray(0, 16));
  run.child.stderr.pause();
  await delay(2000);
  run.child.stderr.resume();
  result = await run.result;
  facts = JSON.parse(fs.readFileSync(join(results, 'facts.json'), 'utf8'));
}, BOOT_TIMEOUT);

test("the status is the command's, though it left a process running", () => {
  expect(result.status).toBe(42);
});

test('input, output and errors pass byte for byte, with nothing added', () => {
  expect(result.bytes('stdout').equals(INPUT)).toBe(true);
  expect(result.bytes('stderr').equals(Buffer.from(INPUT).reverse())).toBe(true);
});

test('arguments arrive unchanged', () => {
  expect(facts.parameters).toEqual(AWKWARD);
});

test("the environment is the user's, plus the device's variables", () => {
  expect(facts.environment).toEqual({
    ...environment,
    RDMA_VERBS_DEVICE: 'rxe0',
    RDMA_VERBS_INTERFACE: 'net-rxe',
    RDMA_VERBS_ADDRESS: '192.0.2.1',
    RDMA_VERBS_ADDRESS6: '2001:db8::1',
    RDMA_VERBS_ADDRESS_RXE0: '192.0.2.1',
  });
});

test("it runs in the user's folder with the user's Node, and sees the files around it", () => {
  expect(facts).toMatchObject({ folder: working, node: process.execPath, neighbour: 'visible' });
});

test('it can write anywhere, and only writable folders change on the host', () => {
  expect(facts.writes).toEqual(Array(6).fill('ok'));
  expect(fs.readFileSync(join(parent, 'neighbour'), 'utf8')).toBe('visible');
  expect([join(working, 'node_modules'), '/etc/rdma-verbs-test'].filter(fs.existsSync)).toEqual([]);
  expect(fs.readFileSync(join(more, 'file'), 'utf8')).toBe('written');
  expect(fs.readdirSync(parent).sort()).toEqual(['more', 'neighbour', 'work']);
});

test('a file that is left in the working folder is not lost silently', () => {
  expect(limited.stderr).toMatch(/is discarded. To keep it, pass --writable/);
  expect(fs.existsSync(join(working, 'lost'))).toBe(false);
});

test('--memlock binds root too', () => {
  const CAP_IPC_LOCK = 1n << 14n;
  const [kibibytes, , capabilities] = limited.stdout.split(/\s+/);
  expect([kibibytes, BigInt(`0x${capabilities}`) & CAP_IPC_LOCK]).toEqual(['64', 0n]);
  expect(limited.stderr).toMatch(/ulimit.*not permitted/);
});

test(
  '--user runs the command as that user, who can use the device within the limit',
  async () => {
    const bench = (bytes) => `ibv_rc_pingpong -g 1 -n 1 -s ${bytes}`;
    const script = `
      echo $(id -un) $USER $(ulimit -l)
      ${bench(2 ** 21)}
      ${bench(2 ** 19)} &
      until ss --listening --tcp | grep -q LISTEN; do kill -0 $! || exit; done
      echo listening`;
    const { stdout, stderr } = await runVm(['--user', 'nobody', '--memlock', '1M', '--', 'sh', '-c', script], {
      cwd: '/',
    });
    // The second one got its memory, and waited for a client.
    expect(stdout).toMatch(/^nobody nobody 1024\n[^]*listening\n$/);
    expect(stderr.match(/register MR/g)).toHaveLength(1);
  },
  BOOT_TIMEOUT,
);
