// `npm run check`: the quick answer. It builds what has changed, which checks the types, and runs ESLint beside every
// test that needs no guest and no registry.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { text } = require('node:stream/consumers');
const { readChoice, runSuites } = require('./run-suites');
const { ROOT, runScript, setup } = require('./setup');

runScript(async () => {
  const { names, packages, options } = readChoice(['quick']);
  setup(...packages);
  const eslint = spawn('npx', ['eslint', '--max-warnings=0', '.'], { cwd: ROOT, stdio: ['ignore', 'pipe', 'inherit'] });
  const [passed, findings, [status]] = await Promise.all([
    runSuites(names, options),
    text(eslint.stdout),
    once(eslint, 'close'),
  ]);
  console.log(status === 0 ? 'ESLint found nothing.' : `${findings}ESLint failed.`);
  return passed && status === 0 ? 0 : 1;
});
