// Runs in: simulated
// The manual's programs print what it says, and then exit by themselves. tutorial.test.js runs those that need
// two hosts or counters.
const { mkdirSync, rmSync } = require('node:fs');
const { join } = require('node:path');
const { codeOf, promisedOutput, savePrograms, STEPS } = require('../helpers/manual');
const { ROOT, start, startNode } = require('../helpers/processes');

/** Inside the checkout, where the package's name resolves. */
const FOLDER = join(ROOT, 'build/manual');
const GUIDES = ['clusters', 'connections', 'features', 'from-c', 'rpc', 'safety', 'troubleshooting', 'tuning', 'verbs'];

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

test.each(GUIDES)('the opening example of %s.md', async (name) => {
  const [code] = codeOf(`docs/${name}.md`, 'js');
  const stdout = promisedOutput(code);
  expect(stdout).not.toBe('');
  expect(await startNode(['--input-type=module', '--eval', code]).done).toMatchObject({
    status: 0,
    stdout,
    stderr: '',
  });
});
