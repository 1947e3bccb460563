// Each guide opens with a whole program, which prints what its comments say and then exits by itself.
const { codeOf, promisedOutput } = require('../support/manual');
const { startNode } = require('../support/processes');

// The stand-in has no counters, so two-hosts/manual.test.js runs the example of fabric.md.
const GUIDES = ['connections', 'features', 'from-c', 'rpc', 'safety', 'troubleshooting', 'tuning', 'verbs'];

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
