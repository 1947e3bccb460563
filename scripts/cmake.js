const { execFileSync } = require('node:child_process');
const { availableParallelism } = require('node:os');
const { dirname, join } = require('node:path');

const ROOT = join(__dirname, '..');

/** Runs cmake-js's `configure` or `build` on a folder of this project, and returns the folder that it wrote to. */
function cmake(command, sourceFolder, name, definitions = {}) {
  const output = join(ROOT, `build-${name}`);
  const all = { NODE_HEADERS: join(dirname(process.execPath), '../include/node'), ...definitions };
  const words = [
    ...[require.resolve('cmake-js/bin/cmake-js'), command, '--log-level', 'error'],
    ...['--directory', join(ROOT, sourceFolder), '--out', output, '--parallel', String(availableParallelism())],
    ...Object.entries(all).map(([key, value]) => `--CD${key}=${value}`),
  ];
  execFileSync(process.execPath, words, { cwd: ROOT, stdio: ['ignore', 2, 2] });
  return output;
}

module.exports = { cmake };
