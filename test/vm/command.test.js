const { randomBytes } = require('node:crypto');
const fs = require('node:fs');
const { join } = require('node:path');
const { setTimeout: delay } = require('node:timers/promises');
const { BOOT_TIMEOUT, runVm, startVm, temporaryFolder } = require('./runner');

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
    writes: ['here', '/etc/rdma-verbs-test', '../scratch', '/dev/shm/scratch', `${more}/file`].map(write),
  };
  fs.writeFileSync(`${results}/facts.json`, JSON.stringify(facts));
  require('node:child_process').spawn('sleep', ['1000'], { stdio: 'inherit', detached: true }).unref();
  const input = fs.readFileSync(0);
  fs.writeFileSync('/dev/stdout', input);
  fs.writeFileSync('/dev/stderr', input.reverse());
  process.exitCode = 42;
}

const environment = { ...process.env, AWKWARD: AWKWARD.join('|'), 'not.a-shell name': '=', EMPTY: '' };
let result, facts;

beforeAll(async () => {
  expect(await runVm(['--', 'true'])).toMatchObject({ status: 0, stdout: '' });
  fs.mkdirSync(working);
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

test('only writable folders change on the host', () => {
  expect(facts.writes).toEqual(['EROFS', 'EROFS', 'ok', 'ok', 'ok']);
  expect(fs.readFileSync(join(more, 'file'), 'utf8')).toBe('written');
  expect(fs.readdirSync(parent).sort()).toEqual(['more', 'neighbour', 'work']);
});
