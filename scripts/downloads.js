// Programs and libraries that `npm pack` and `npm test -- --all` need. Each function fills a folder of the cache once,
// and returns it. Nothing is installed on the host.
const { execFileSync } = require('node:child_process');
const { createHash } = require('node:crypto');
const { existsSync, mkdirSync, rmSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');

/** Its own shell hook sets this variable. */
const MICROMAMBA = process.env.MAMBA_EXE || 'micromamba';

const cacheOf = (source) => join(require('../dist/vm/cache').cacheFolder(), source);

function run(program, words, wanted) {
  console.error(`downloading ${wanted.join(', ')}`);
  try {
    execFileSync(program, words, { stdio: ['ignore', 'ignore', 'pipe'], maxBuffer: Infinity });
  } catch (error) {
    if (error.code !== 'ENOENT') throw error;
    throw new Error(`${program} is needed to get ${wanted.join(', ')}. Install it and put it on the PATH.`);
  }
}

/** Packages have their path compiled in, so a folder is made in place and then marked as whole. */
function once(source, contents, fill) {
  const digest = createHash('sha256').update(contents.join(' ')).digest('hex').slice(0, 8);
  const folder = join(cacheOf(source), `${contents[0].replace(/[^\w.]+/g, '-')}-${digest}`);
  const mark = join(folder, 'complete');
  if (!existsSync(mark)) {
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(cacheOf(source), { recursive: true });
    fill(folder);
    writeFileSync(mark, '');
  }
  return folder;
}

function fromConda(...specifications) {
  return once('conda', specifications, (prefix) => {
    const place = ['--root-prefix', cacheOf('conda'), '--prefix', prefix];
    const source = ['--override-channels', '--channel', 'conda-forge', ...specifications];
    run(MICROMAMBA, ['create', '--yes', '--quiet', ...place, ...source], specifications);
  });
}

/** The packages' files, with those of all that they depend on. None of their scripts runs. */
function fromDebian(suite, architecture, packages) {
  return once('debian', [`${suite}-${architecture}`, ...packages], (root) => {
    const choice = [`--architectures=${architecture}`, `--include=${packages}`];
    run('mmdebstrap', ['--variant=extract', '--mode=chrootless', ...choice, suite, root], packages);
  });
}

/** A project that has these packages. */
function fromNpm(...specifications) {
  return once('npm', specifications, (project) => {
    const quietly = ['--ignore-scripts', '--no-audit', '--no-fund'];
    run('npm', ['install', '--prefix', project, ...quietly, ...specifications], specifications);
  });
}

module.exports = { fromConda, fromDebian, fromNpm, MICROMAMBA };
