// `npm run coverage [-- ARGUMENT...]`: `npm test` with the same arguments, measured. It merges what V8 and gcov count in
// every process, on the host and in the guests, and leaves reports in build/coverage.
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const { tmpdir } = require('node:os');
const { dirname, join, relative } = require('node:path');
const { pathToFileURL } = require('node:url');
const { readChoice, runSuites } = require('./run-suites');
const { ROOT, runScript, setup } = require('./setup');

const REPORTS = join(ROOT, 'build/coverage');
const MAPPED = join(REPORTS, 'mapped');
const TARGETS = { 'lib/': 90, 'native/': 85 };

const filesIn = (folder, ending) =>
  fs
    .readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith(ending))
    .map((name) => join(folder, name));

/** Tests change their user, so anyone must be able to write there. */
function makeOpenFolder(path) {
  fs.mkdirSync(path, { recursive: true });
  fs.chmodSync(path, 0o777);
  return path;
}

function prepare() {
  // With -pthread the counters are atomic.
  const flags = { CMAKE_CXX_FLAGS_RELEASE: '-O0 --coverage -pthread' };
  const build = require('./cmake').cmake('build', 'native', 'coverage', flags);
  // In the temporary folder, since a guest that a test starts for itself can write nowhere else. What that counts is lost.
  const folder = makeOpenFolder(fs.mkdtempSync(join(tmpdir(), 'rdma-verbs-coverage-')));
  const variablesFor = (suite) => ({
    NODE_V8_COVERAGE: makeOpenFolder(join(folder, 'v8', suite)),
    RDMA_VERBS_ADDON: join(build, 'Release/rdma_verbs.node'),
    // A guest and the host do not see each other's locks, so each suite has counters of its own.
    GCOV_PREFIX: makeOpenFolder(join(folder, 'gcov', suite)),
    GCOV_ERROR_FILE: '/dev/null',
  });
  return { folder, build, variablesFor };
}

/** A process that was killed leaves half a file. */
function readV8Scripts(file) {
  try {
    return JSON.parse(fs.readFileSync(file, 'utf8')).result;
  } catch {
    return [];
  }
}

/** What ships has no source maps, so the library is compiled again with them. Only a last comment differs. */
async function measureLibrary(folder) {
  execFileSync('npx', ['tsc', '--sourceMap', '--inlineSources', '--outDir', MAPPED], { cwd: ROOT });
  const scripts = new Map(
    filesIn(MAPPED, '.js').map((mapped) => {
      const path = join(ROOT, 'dist', relative(MAPPED, mapped));
      const sourceMap = JSON.parse(fs.readFileSync(`${mapped}.map`, 'utf8'));
      sourceMap.sources = [relative(dirname(path), join(dirname(mapped), sourceMap.sources[0]))];
      return [pathToFileURL(path).href, { source: fs.readFileSync(path, 'utf8'), sourceMap }];
    }),
  );
  const report = require('monocart-coverage-reports')({
    name: 'lib',
    baseDir: ROOT,
    outputDir: join(REPORTS, 'lib'),
    // These count lines that have a statement, and so neither comments nor types.
    reports: ['html', 'lcovonly', 'json-summary', ['text', { skipFull: true, maxCols: 160 }]],
  });
  const unloaded = new Set(scripts.keys());
  for (const file of filesIn(join(folder, 'v8'), '.json')) {
    const ours = readV8Scripts(file).filter(({ url }) => scripts.has(url));
    for (const { url } of ours) unloaded.delete(url);
    if (ours.length > 0) await report.add(ours.map((script) => ({ ...script, ...scripts.get(script.url) })));
  }
  for (const url of unloaded) {
    const ranges = [{ startOffset: 0, endOffset: scripts.get(url).source.length, count: 0 }];
    await report.add([{ url, ...scripts.get(url), functions: [{ functionName: '', isBlockCoverage: false, ranges }] }]);
  }
  await report.generate();
  return JSON.parse(fs.readFileSync(join(REPORTS, 'lib/coverage-summary.json'), 'utf8')).total.lines;
}

function measureAddon({ folder, build }) {
  const suites = fs.readdirSync(join(folder, 'gcov')).map((suite) => join(folder, 'gcov', suite, build));
  const merged = suites
    .filter((counters) => fs.existsSync(counters))
    .reduce((sum, counters) => {
      execFileSync('gcov-tool', ['merge', '--output', `${counters}-merged`, sum, counters]);
      return `${counters}-merged`;
    });
  for (const earlier of filesIn(build, '.gcda')) fs.rmSync(earlier);
  // gcov finds its notes and the sources from there.
  fs.cpSync(merged, build, { recursive: true });
  const [summary, page] = [join(REPORTS, 'native.json'), join(REPORTS, 'native/index.html')];
  fs.mkdirSync(dirname(page));
  const outputs = ['--json-summary', summary, '--html-details', page, '--txt', join(REPORTS, 'native.txt')];
  execFileSync('gcovr', ['--root', ROOT, '--filter', 'native/', ...outputs, build], { cwd: ROOT, stdio: 'inherit' });
  console.log(fs.readFileSync(join(REPORTS, 'native.txt'), 'utf8'));
  const { line_covered: covered, line_total: total } = JSON.parse(fs.readFileSync(summary, 'utf8'));
  return { covered, total };
}

runScript(async (words) => {
  const { names, packages, options } = readChoice(words);
  setup('coverage', ...packages);
  const coverage = prepare();
  try {
    const passed = await runSuites(names, { ...options, coverage });
    fs.rmSync(REPORTS, { recursive: true, force: true });
    const figures = { 'lib/': await measureLibrary(coverage.folder), 'native/': measureAddon(coverage) };
    const met = Object.entries(figures).map(([name, { covered, total }]) => {
      const percent = (100 * covered) / total;
      console.log(
        `${name.padEnd(8)} ${percent.toFixed(1)}% of lines (${covered} of ${total}); the target is ${TARGETS[name]}%`,
      );
      return percent >= TARGETS[name];
    });
    console.log(`The lines are in ${relative(ROOT, REPORTS)}/lib/index.html and native/index.html.`);
    // A part of the suites need not reach the targets.
    return passed && (met.every(Boolean) || words.some((word) => word !== '--all')) ? 0 : 1;
  } finally {
    fs.rmSync(coverage.folder, { recursive: true, force: true });
  }
});
