// Which test files a suite has. A file's first line can say which drivers it needs, as in `// Drivers: rxe`.
const { readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT } = require('./setup');

const WORDS = ['rxe', 'siw', 'stand-in', 'no stand-in'];

function filesUnder(path) {
  if (path.endsWith('.js')) return [path];
  const names = readdirSync(join(ROOT, path), { recursive: true });
  return names.filter((name) => name.endsWith('.test.js')).map((name) => join(path, name));
}

function driversOf(file) {
  const [, written = 'rxe, siw'] = /^\/\/ Drivers:(.*)/.exec(readFileSync(join(ROOT, file), 'utf8')) ?? [];
  const words = written.split(',').map((word) => word.trim().toLowerCase());
  const wrong = words.find((word) => !WORDS.includes(word));
  if (wrong !== undefined) throw new Error(`${file} names the driver '${wrong}'. Choose from: ${WORDS.join(', ')}.`);
  return words;
}

/** With `whole`, a real driver also gets the files that do not need it. The stand-in gets all that it can run. */
function filesOf({ tests, without, driver }, whole) {
  const files = tests.flatMap((path) => filesUnder(join('test', path))).filter((file) => file !== `test/${without}`);
  if (driver === 'stand-in') return files.filter((file) => !driversOf(file).includes('no stand-in'));
  return driver === undefined || whole ? files : files.filter((file) => driversOf(file).includes(driver));
}

module.exports = { filesOf };
