// Runs in: unit
const { existsSync } = require('node:fs');
const { join } = require('node:path');
const SUITES = require('../../scripts/suites');
const { readFirstLine, readTestFiles } = require('../../scripts/test-files');
const { ROOT } = require('../helpers/processes');

test('a first line names suites, some of them only for --all', () => {
  expect(readFirstLine('a.test.js', '// Runs in: simulated, siw (--all)\n// More.')).toEqual([
    { name: 'simulated', onlyWithAll: false },
    { name: 'siw', onlyWithAll: true },
  ]);
});

test.each(['', '// Runs in: \nunit', '\n// Runs in: unit'])('a file that begins with %j is refused', (text) => {
  expect(() => readFirstLine('a.test.js', text)).toThrow('The first line of a.test.js must name its suites');
});

test('every file names only suites that take files by their first lines', () => {
  const known = ['cards', ...Object.keys(SUITES).filter((name) => !SUITES[name].files)];
  const strays = readTestFiles().filter(({ suites }) => suites.some(({ name }) => !known.includes(name)));
  expect(strays).toEqual([]);
});

test('every file that a suite repeats exists', () => {
  const repeated = Object.values(SUITES).flatMap((suite) => suite.files?.(true) ?? []);
  expect(repeated.filter((file) => !existsSync(join(ROOT, file)))).toEqual([]);
});
