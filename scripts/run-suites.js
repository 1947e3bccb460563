// Runs suites of suites.js, each in a jest of its own, and sums them up.
const { spawn } = require('node:child_process');
const { randomInt } = require('node:crypto');
const { once } = require('node:events');
const { existsSync, mkdirSync, readFileSync, rmSync } = require('node:fs');
const { availableParallelism, totalmem } = require('node:os');
const { join, relative } = require('node:path');
const { createInterface } = require('node:readline');
const { nodeOf } = require('./environments');
const { OFFLINE, ROOT } = require('./setup');
const { shareCores } = require('./share-cores');
const SUITES = require('./suites');

const isLight = ({ guest, needs, slowBuild }) => !guest && !needs && !slowBuild;
/** About what a busy guest or a compiler takes. A core is of no use without it. */
const BYTES_PER_CORE = 1.5 * 2 ** 30;
const CORES = Math.max(1, Math.min(availableParallelism(), Math.floor(totalmem() / BYTES_PER_CORE)));
const SUITE_LIMIT_MINUTES = 60;
const MAX_NAMED_FAILURES = 10;
const REPORTS = join(ROOT, 'build/reports');

const stopping = new AbortController();

/** Node's arguments for one suite. */
function commandOf({ guest, together }, variables, reportFile, { jestArguments = [], coverage }) {
  const jest = [
    require.resolve('jest/bin/jest'),
    ...['--json', `--outputFile=${reportFile}`],
    ...(guest ? ['--cacheDirectory=/dev/shm/jest'] : []),
    ...(jestArguments.length > 0 ? ['--passWithNoTests'] : []),
    ...jestArguments,
  ];
  if (!guest) return jest;
  // A suite's variables are for its tests, not for QEMU.
  const env = ['env', ...Object.entries(variables).map((entry) => entry.join('='))];
  const writable = [REPORTS, ...(coverage ? [coverage.folder] : [])].flatMap((folder) => ['--writable', folder]);
  // Emulating V8's compilers costs more than they save in a short test. The host's suites and --all keep them.
  const node = [process.execPath, ...(together && !variables.RDMA_VERBS_WHOLE ? ['--no-opt', '--no-sparkplug'] : [])];
  // One emulated CPU does about twice the work of each of two.
  return ['dist/cli/main.js', 'vm', '--cpus', '1', ...guest, ...writable, '--', ...env, ...node, ...jest];
}

/** A file that could not be loaded has no tests, and so stands for itself. */
function namesOfFailed({ name, assertionResults }) {
  const file = relative(ROOT, name);
  const failed = assertionResults.filter(({ status }) => status === 'failed');
  return failed.length === 0 ? [file] : failed.map(({ fullName }) => `${file}: ${fullName}`);
}

async function runJest(name, environment, given, print) {
  const reportFile = join(REPORTS, `jest-${name}.json`);
  rmSync(reportFile, { force: true });
  const suite = SUITES[name];
  const options = { ...given, whole: given.whole && !suite.neverWhole };
  const online = suite.needs === 'registry';
  const measuring = online ? {} : options.coverage?.variablesFor(name);
  const seed = process.env.RDMA_VERBS_SEED ?? (options.freshSeeds ? randomInt(100, 1_000_000) : undefined);
  if (seed) print(`To play its seeds again: RDMA_VERBS_SEED=${seed} npm test -- ${name} -- -t seed`);
  const variables = {
    ...measuring,
    ...environment,
    RDMA_VERBS_PROFILE: name,
    ...(options.whole && { RDMA_VERBS_WHOLE: '1' }),
    ...(seed && { RDMA_VERBS_SEED: seed }),
  };
  const node = suite.node ? nodeOf(suite.node) : process.execPath;
  const child = spawn(node, commandOf(suite, variables, reportFile, options), {
    cwd: ROOT,
    env: { ...(online ? process.env : OFFLINE), ...(suite.guest ? measuring : variables) },
    stdio: ['ignore', 'pipe', 'pipe'],
    signal: stopping.signal,
    timeout: SUITE_LIMIT_MINUTES * 60_000,
  });
  for (const stream of [child.stdout, child.stderr]) {
    createInterface(stream).on('line', print);
  }
  const [status, signal] = await once(child, 'close');
  if (child.killed) throw new Error(`Stopped after ${SUITE_LIMIT_MINUTES} minutes.`);
  if (!existsSync(reportFile)) throw new Error(`Ended with ${signal ?? `status ${status}`} and no results.`);

  const report = JSON.parse(readFileSync(reportFile, 'utf8'));
  const counts = { passed: report.numPassedTests, failed: report.numFailedTests + report.numRuntimeErrorTestSuites };
  const failedFiles = report.testResults.filter(({ status }) => status === 'failed');
  const failures = failedFiles.map(({ message }) => message);
  if (counts.passed + counts.failed === 0 && !options.jestArguments?.length) throw new Error('No test ran.');
  if (status !== 0 && counts.failed === 0) throw new Error(`Ended with ${signal ?? `status ${status}`}.`);
  return { ...counts, failures, failedTests: failedFiles.flatMap(namesOfFailed) };
}

/** Settles with the suite's variables, or with the reason why it cannot run. */
const prepareSuite = async (name) => SUITES[name].environment?.();

/** A suite that could not run counts as one failure. */
async function runSuite(name, preparation, options, label) {
  const print = (line) => console.log(`${label}${line}`);
  const began = performance.now();
  const counts = await preparation
    .then((environment) => runJest(name, environment, options, print))
    .catch((error) => {
      print(error.message);
      return { passed: 0, failed: 1, problem: error.message };
    });
  return { name, ...counts, seconds: Math.round((performance.now() - began) / 1000) };
}

function sumUp(results, width) {
  // Again, because they are easily lost among the suites' output.
  for (const { name, failures = [] } of results)
    for (const failure of failures) console.log(`\nIn ${name}:\n${failure}`);
  console.log();
  for (const { name, passed, failed, seconds, problem } of results) {
    const outcome = problem ?? (failed > 0 ? `${failed} of ${passed + failed} tests failed` : `${passed} tests`);
    console.log(`${failed > 0 ? 'FAIL' : 'ok  '}  ${name.padEnd(width)}  ${String(seconds).padStart(4)} s  ${outcome}`);
  }
  // Their names come last, since a log is often cut down to its end.
  for (const { name, failedTests = [] } of results)
    for (const test of failedTests.slice(0, MAX_NAMED_FAILURES)) console.log(`Failed in ${name}: ${test}`);
  const total = (key) => results.reduce((sum, result) => sum + result[key], 0);
  console.log(`\n${total('passed')} passed, ${total('failed')} failed`);
  return total('failed') === 0 && total('passed') > 0;
}

/** Returns whether tests ran and all passed. The options are those of `readChoice`, and `coverage`. */
async function runSuites(names, options = {}) {
  mkdirSync(REPORTS, { recursive: true });
  require('./bench/build').buildBench();
  // Preparing compiles on every core and blocks this process, which would stall the suites that were running.
  const preparations = names.map(prepareSuite);
  await Promise.allSettled(preparations);
  process.on('SIGTERM', () => stopping.abort());
  const width = Math.max(...names.map((name) => name.length));
  const results = [];
  const jobs = names.map((name, index) => ({
    cores: SUITES[name].cores ?? 1,
    async run() {
      if (stopping.signal.aborted) return;
      const label = names.length > 1 ? `${name.padEnd(width)} | ` : '';
      results.push(await runSuite(name, preparations[index], options, label));
    },
  }));
  await shareCores(jobs, CORES);
  stopping.signal.throwIfAborted();
  return sumUp(results, width);
}

const namesWhere = (fits) => Object.keys(SUITES).filter((name) => fits({ runs: 'always', ...SUITES[name] }, name));

const GROUPS = {
  usual: namesWhere(({ runs }) => runs === 'always'),
  host: namesWhere(({ runs, guest }) => runs === 'always' && !guest),
  quick: namesWhere((suite) => suite.runs === 'always' && isLight(suite)),
  simulated: ['simulated', 'rpc-faults'],
  cards: namesWhere((_, name) => name.startsWith('as-')),
  'newer-nodes': namesWhere((_, name) => name.startsWith('newer-nodes-')),
  runtimes: namesWhere((_, name) => name.startsWith('runtimes-')),
  '--all': namesWhere(({ runs }) => runs !== 'when named'),
};

/** Reads `[--all] [SUITE...] [-- JEST_ARGUMENT...]`, and gives the suites, their set-up and the options for running. */
function readChoice(words) {
  const divider = words.includes('--') ? words.indexOf('--') : words.length;
  const chosen = (divider > 0 ? words.slice(0, divider) : ['usual']).flatMap((written) => {
    const word = written.trim().toLowerCase();
    if (Object.hasOwn(GROUPS, word)) return GROUPS[word];
    if (Object.hasOwn(SUITES, word)) return word;
    const choices = [...Object.keys(SUITES), ...Object.keys(GROUPS)].join(', ');
    throw new Error(`There is no suite '${written}'. Choose from: ${choices}. Arguments for jest go after another --.`);
  });
  const names = namesWhere((_, name) => chosen.includes(name));
  const jestArguments = words.slice(divider + 1);
  const all = words.includes('--all');
  return {
    names,
    packages: names.map((name) => SUITES[name].packages ?? 'test'),
    options: { jestArguments, whole: jestArguments.length > 0 || all, freshSeeds: all },
  };
}

module.exports = { readChoice, runSuites };
