// `npm run lint`: the type check, ESLint, Prettier, the API report and reference, clang-format and clang-tidy.
const { execFileSync, spawnSync } = require('node:child_process');
const { readFileSync } = require('node:fs');
const { availableParallelism } = require('node:os');
const { join } = require('node:path');
const { ROOT, runScript, setup } = require('./setup');

const C_PROJECTS = { native: 'lint', 'scripts/bench/c': 'lint-bench' };

function passes(program, words, input) {
  console.log(`lint: ${[program, ...words].join(' ').slice(0, 100)}`);
  return spawnSync(program, words, { cwd: ROOT, input, stdio: ['pipe', 'inherit', 'inherit'] }).status === 0;
}

function isTidy([folder, name]) {
  const output = require('./cmake').cmake('configure', folder, name);
  const files = new Set(
    JSON.parse(readFileSync(join(output, 'compile_commands.json'), 'utf8')).map(({ file }) => file),
  );
  const jobs = ['--null', '--max-args=1', `--max-procs=${availableParallelism()}`];
  return passes('xargs', [...jobs, 'clang-tidy', '--quiet', '-p', output], [...files].join('\0'));
}

runScript(() => {
  setup('lint');
  const listing = ['ls-files', '--cached', '--others', '--exclude-standard', '*.c', '*.cpp', '*.h'];
  const sources = execFileSync('git', listing, { cwd: ROOT, encoding: 'utf8' }).trim().split('\n');
  const results = [
    passes('npx', ['tsc', '--noEmit']),
    passes('npx', ['eslint', '--max-warnings=0', '.']),
    passes('npx', ['prettier', '--check', '.']),
    passes(process.execPath, ['scripts/api-report.js']),
    passes(process.execPath, ['scripts/reference.js', '--check']),
    passes('clang-format', ['--dry-run', '--Werror', ...sources]),
    ...Object.entries(C_PROJECTS).map(isTidy),
  ];
  return results.every(Boolean) ? 0 : 1;
});
