// Runs in: simulated
// The manual's programs print what it says, and then exit by themselves. tutorial.test.js runs those that need
// two hosts or counters.
const { mkdirSync, rmSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { transformSync } = require('esbuild');
const { ADDRESS } = require('../helpers/drivers');
const { examplesOf, GUIDES, promisedOutput, savePrograms, STEPS } = require('../helpers/manual');
const { ROOT, start, startNode } = require('../helpers/processes');
const { variablesFor } = require('../stand-in/profiles');
const { SCENES } = require('./scenes');

/** Inside the checkout, where the package's name resolves. */
const FOLDER = join(ROOT, 'build/manual');
/** These need nothing around them. Each name is a page, and the place of an example on it. */
const WHOLE = [
  ...['clusters 0', 'connections 0', 'features 0', 'from-c 0', 'rpc 0', 'safety 0', 'statistics 0'],
  ...['troubleshooting 0', 'tuning 0', 'verbs 0'],
];
const UNCOMMENTED_OUTPUT = {
  'sockets 0': 'hello',
  'runtimes 0': 'Hello over RDMA\n',
  'runtimes 1': 'You asked for /page\n',
};
const PROFILES = { 'fabric 2': 'mlx5-infiniband' };
/** net/frameworks runs those of services, fabric/examples those that need a subnet, and valkey/real-server Valkey's. */
const ELSEWHERE = /^(README |tutorial |services |testing |valkey |fabric [013]$)/;

const EXAMPLES = new Map(
  GUIDES.flatMap((page) => examplesOf(page).map((code, index) => [`${/([\w-]+)\.md/.exec(page)[1]} ${index}`, code])),
);

beforeAll(() => {
  rmSync(FOLDER, { recursive: true, force: true });
  mkdirSync(FOLDER);
  savePrograms(FOLDER);
});

test.each(STEPS.filter((step) => !step.bothGuests && !step.needsCounters))('$command', async ({ command, output }) => {
  const env = { ...process.env, FORCE_COLOR: undefined };
  const result = await start('sh', ['-c', `exec ${command}`], { cwd: FOLDER, env }).done;
  expect(result).toMatchObject({ status: 0, stdout: expect.stringContaining(output), stderr: '' });
});

test.each([...WHOLE, ...Object.keys(UNCOMMENTED_OUTPUT)])('the example %s', async (name) => {
  const code = EXAMPLES.get(name);
  const stdout = UNCOMMENTED_OUTPUT[name] ?? promisedOutput(code);
  expect(stdout).not.toBe('');
  expect(await startNode(['--input-type=module', '--eval', code]).done).toMatchObject({
    status: 0,
    stdout,
    stderr: '',
  });
});

test.each(Object.keys(SCENES))('the fragment %s', async (name) => {
  const file = join(FOLDER, `${name.replace(' ', '-')}.mjs`);
  // Every host is this one, and so an equal has another port.
  const code = EXAMPLES.get(name)
    .replace(/192\.0\.2\.\d|198\.51\.100\.\d/g, ADDRESS)
    .replace('7471, id', '7472, id');
  writeFileSync(file, transformSync(code, { loader: 'ts' }).code);
  const env = { ...process.env, ...(PROFILES[name] && variablesFor(PROFILES[name])) };
  const { status, stderr } = await startNode([require.resolve('./scenes'), name, file], { cwd: FOLDER, env }).done;
  // The pool says that its second server is down.
  expect({ status, stderr: stderr.replace(/^Nobody is listening at .*:7472.*\n/gm, '') }).toEqual({
    status: 0,
    stderr: '',
  });
});

test('no example is left out', () => {
  const isRun = (name) => WHOLE.includes(name) || name in UNCOMMENTED_OUTPUT || name in SCENES || ELSEWHERE.test(name);
  expect([...EXAMPLES.keys()].filter((name) => !isRun(name))).toEqual([]);
});
