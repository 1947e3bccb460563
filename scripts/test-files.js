// Which test files a suite has. The first line of each file says so, as in `// Runs in: simulated, rxe, siw (--all)`.
const { readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT } = require('./setup');

const ONLY_WITH_ALL = ' (--all)';

/** The suites that a file's text names, each as `{ name, onlyWithAll }`. */
function readFirstLine(file, text) {
  const [, list] = /^\/\/ Runs in: (\S.*)/.exec(text) ?? [];
  if (!list) throw new Error(`The first line of ${file} must name its suites, as in: // Runs in: simulated, rxe`);
  return list.split(',').map((written) => ({
    name: written.replace(ONLY_WITH_ALL, '').trim(),
    onlyWithAll: written.includes(ONLY_WITH_ALL),
  }));
}

/** Every test file, as `{ file, suites }`. */
function readTestFiles() {
  const names = readdirSync(join(ROOT, 'test'), { recursive: true });
  const files = names.filter((name) => name.endsWith('.test.js')).map((name) => join('test', name));
  return files.sort().map((file) => ({ file, suites: readFirstLine(file, readFileSync(join(ROOT, file), 'utf8')) }));
}

/** With `whole`, a suite also gets the files that name it only for `--all`. */
function filesIn(suite, whole) {
  const fits = ({ name, onlyWithAll }) => name === suite && (whole || !onlyWithAll);
  return readTestFiles()
    .filter(({ suites }) => suites.some(fits))
    .map(({ file }) => file);
}

module.exports = { filesIn, readFirstLine, readTestFiles };
