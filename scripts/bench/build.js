const { join } = require('node:path');
const { cmake } = require('../cmake');
const { ROOT } = require('../setup');

const FOLDER = join(ROOT, 'build-bench');

/** Where `buildBench` leaves the stand-in provider and the C baseline, and where `npm run bench` keeps its rows. */
const PATHS = {
  folder: FOLDER,
  results: join(FOLDER, 'results'),
  standIn: join(FOLDER, 'libstand-in.so'),
  standInControl: join(FOLDER, 'stand-in-control.node'),
  readOnlyMapping: join(FOLDER, 'read-only-mapping.node'),
  baseline: join(FOLDER, 'baseline'),
  instant: join(FOLDER, 'libinstant.so'),
  ucx: join(FOLDER, 'ucx'),
};

/** Builds what is out of date, and returns `PATHS`. */
function buildBench() {
  cmake('build', 'scripts/bench/c', 'bench');
  return PATHS;
}

/** The environment of a process whose only device is the stand-in. A sanitizer's runtime stays first in the list. */
function standInEnvironment(variables = {}) {
  const LD_PRELOAD = [...new Set([...(process.env.LD_PRELOAD?.split(':') ?? []), PATHS.standIn])].join(':');
  return { ...process.env, LD_PRELOAD, ...variables };
}

module.exports = { buildBench, PATHS, standInEnvironment };
