// `npm test [-- [--all] [SUITE...] [-- JEST_ARGUMENT...]]`: sets up, then runs the suites of suites.js.
// The name `host` stands for every usual suite that has no guest.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { existsSync, mkdirSync, readFileSync, rmSync } = require('node:fs');
const { join } = require('node:path');
const { createInterface } = require('node:readline');
const { OFFLINE, ROOT, runScript, setup } = require('./setup');
const SUITES = require('./suites');

const CONCURRENT_SUITES = 2;
const SUITE_LIMIT_MINUTES = 30;
const REPORTS = join(ROOT, 'build/reports');

const stopping = new AbortController();

function chooseSuites(words) {
  const names = Object.keys(SUITES);
  const usual = names.filter((name) => (SUITES[name].runs ?? 'always') === 'always');
  const groups = {
    host: usual.filter((name) => !SUITES[name].guest),
    '--all': names.filter((name) => SUITES[name].runs !== 'when named'),
  };
  const chosen = words.flatMap((written) => {
    const word = written.trim().toLowerCase();
    if (Object.hasOwn(groups, word)) return groups[word];
    if (names.includes(word)) return word;
    const choices = [...names, ...Object.keys(groups)].join(', ');
    throw new Error(`There is no suite '${written}'. Choose from: ${choices}. Arguments for jest go after another --.`);
  });
  return words.length === 0 ? usual : names.filter((name) => chosen.includes(name));
}

/** Node's arguments for one suite. */
function commandOf({ tests, guest }, variables, reportFile, jestArguments) {
  const jest = [
    require.resolve('jest/bin/jest'),
    ...tests.map((path) => `--testMatch=**/test/${path.endsWith('.js') ? path : `${path}/**/*.test.js`}`),
    ...['--runInBand', '--no-watchman', '--json', `--outputFile=${reportFile}`],
    // A failed test can leave a connection open, which would keep the guest running.
    ...(guest ? ['--cacheDirectory=/dev/shm/jest', '--forceExit'] : []),
    ...jestArguments,
  ];
  if (!guest) return jest;
  // A suite's variables are for its tests, not for QEMU.
  const env = ['env', ...Object.entries(variables).map((entry) => entry.join('='))];
  // One emulated CPU does about twice the work of each of two.
  const flags = ['--cpus', '1', ...guest, '--writable', REPORTS];
  return ['dist/cli/main.js', 'vm', ...flags, '--', ...env, process.execPath, ...jest];
}

async function runJest(name, jestArguments, print) {
  const reportFile = join(REPORTS, `jest-${name}.json`);
  rmSync(reportFile, { force: true });
  const suite = SUITES[name];
  const variables = { ...suite.environment?.(), RDMA_VERBS_PROFILE: name };
  const child = spawn(process.execPath, commandOf(suite, variables, reportFile, jestArguments), {
    cwd: ROOT,
    env: { ...(suite.online ? process.env : OFFLINE), ...(!suite.guest && variables) },
    stdio: ['ignore', 'pipe', 'pipe'],
    signal: stopping.signal,
    timeout: SUITE_LIMIT_MINUTES * 60_000,
  });
  for (const stream of [child.stdout, child.stderr]) createInterface(stream).on('line', print);
  const [status, signal] = await once(child, 'close');
  if (child.killed) throw new Error(`Stopped after ${SUITE_LIMIT_MINUTES} minutes.`);
  if (!existsSync(reportFile)) throw new Error(`Ended with ${signal ?? `status ${status}`} and no results.`);

  const report = JSON.parse(readFileSync(reportFile, 'utf8'));
  const counts = { passed: report.numPassedTests, failed: report.numFailedTests + report.numRuntimeErrorTestSuites };
  const failures = report.testResults.filter(({ status }) => status === 'failed').map(({ message }) => message);
  if (counts.passed + counts.failed === 0) throw new Error('No test ran.');
  if (status !== 0 && counts.failed === 0) throw new Error(`Ended with ${signal ?? `status ${status}`}.`);
  return { ...counts, failures };
}

/** A suite that could not run counts as one failure. */
async function runSuite(name, jestArguments, label) {
  const print = (line) => console.log(`${label}${line}`);
  const began = performance.now();
  const counts = await runJest(name, jestArguments, print).catch((error) => {
    print(error.message);
    return { passed: 0, failed: 1, problem: error.message };
  });
  return { name, ...counts, seconds: Math.round((performance.now() - began) / 1000) };
}

runScript(async (words) => {
  const divider = words.includes('--') ? words.indexOf('--') : words.length;
  const waiting = chooseSuites(words.slice(0, divider));
  setup(...waiting.map((name) => SUITES[name].packages ?? 'test'));
  mkdirSync(REPORTS, { recursive: true });
  process.on('SIGTERM', () => stopping.abort());

  const labelled = waiting.length > 1;
  const width = Math.max(...waiting.map((name) => name.length));
  const results = [];
  const work = async () => {
    for (let name; (name = waiting.shift());) {
      results.push(await runSuite(name, words.slice(divider + 1), labelled ? `${name.padEnd(width)} | ` : ''));
    }
  };
  await Promise.all(Array.from({ length: CONCURRENT_SUITES }, work));

  // Again, because they are easily lost among the suites' output.
  for (const failure of results.flatMap(({ failures = [] }) => failures)) console.log(`\n${failure}`);
  console.log();
  for (const { name, passed, failed, seconds, problem } of results) {
    const outcome = problem ?? (failed > 0 ? `${failed} of ${passed + failed} tests failed` : `${passed} tests`);
    console.log(`${failed > 0 ? 'FAIL' : 'ok  '}  ${name.padEnd(width)}  ${String(seconds).padStart(4)} s  ${outcome}`);
  }
  const total = (key) => results.reduce((sum, result) => sum + result[key], 0);
  console.log(`\n${total('passed')} passed, ${total('failed')} failed`);
  return total('failed') > 0 ? 1 : 0;
});
