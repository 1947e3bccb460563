// Each suite of scripts/suites.js is a project. `npm test` starts a jest for each, in the suite's guest or with its
// libraries preloaded, and names the suite in RDMA_VERBS_PROFILE. A plain `npx jest` has those that need neither.
const SUITES = require('./scripts/suites');
const { filesIn } = require('./scripts/test-files');

const { RDMA_VERBS_PROFILE: chosen, RDMA_VERBS_WHOLE: whole } = process.env;

function projectOf(name) {
  const suite = SUITES[name];
  const files = suite.files?.(whole) ?? filesIn(name, whole);
  const matched = suite.together && !whole ? ['test/helpers/together.js'] : files;
  return {
    roots: ['<rootDir>/test'],
    testMatch: matched.map((file) => `**/${file}`),
    testEnvironment: '<rootDir>/test/helpers/environment.js',
    // Tests are plain JavaScript run against dist/, because a transform is too slow inside an emulated guest.
    transform: {},
    // Looking a global up through jest's sandbox costs more than most of what the library does with it.
    sandboxInjectedGlobals: ['Array', 'BigInt', 'Math', 'Number', 'Object', 'Promise'],
  };
}

const needsNothing = ({ guest, environment, needs }) => !guest && !environment && !needs;
const names = chosen ? [chosen] : Object.keys(SUITES).filter((name) => needsNothing(SUITES[name]));
const { except = [], testLimit = 180_000, workers = 1 } = SUITES[chosen] ?? {};

module.exports = {
  projects: names.map(projectOf),
  // Jest takes the rest for a whole run, and not for each project.
  maxWorkers: workers,
  // Each file then has a process of its own. The stand-in counts for a whole process, where an earlier file's objects
  // can still be waiting for the garbage collector.
  workerIdleMemoryLimit: workers > 1 ? '1MB' : undefined,
  testTimeout: testLimit,
  ...(except.length > 0 && { testNamePattern: `^(?!.*(${except.join('|')}))` }),
  reporters: ['<rootDir>/test/helpers/reporter.js', 'summary'],
  watchman: false,
  // A worker that counts coverage writes its counts as it exits.
  workerGracefulExitTimeout: 5000,
};
