// The first release, built from the repository's history into the cache, for tests against its sockets.
// `node released.js` builds it if need be, and prints its folder.
const { execFileSync } = require('node:child_process');
const { cpSync, rmSync, symlinkSync } = require('node:fs');
const { join } = require('node:path');
const { cached } = require('../../dist/vm/cache');

const ROOT = join(__dirname, '../..');
const COMMIT = 'ee0e3244678c5cfb2491dd7f754090421be629ac';
const LOADER = 'node_modules/node-gyp-build';

async function build(folder, scratch) {
  const run = (program, words, cwd = folder) => execFileSync(program, words, { cwd, stdio: ['ignore', 2, 2] });
  const archive = join(scratch, 'release.tar');
  try {
    run('git', ['archive', '--output', archive, COMMIT], ROOT);
  } catch (cause) {
    throw new Error(`This test builds the commit ${COMMIT}. In a shallow clone, run \`git fetch --unshallow\`.`, {
      cause,
    });
  }
  run('tar', ['-xf', archive]);
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  run(process.execPath, [require.resolve('typescript/bin/tsc'), '--noCheck', '--declaration', 'false']);
  // Without optimisation it builds in half the time.
  run('env', ['CXXFLAGS=-O0', 'npm', 'run', '--silent', 'build:native']);
  // The entry outlives this checkout, so it takes the one module that it loads.
  rmSync(join(folder, 'node_modules'));
  cpSync(join(ROOT, LOADER), join(folder, LOADER), { recursive: true });
}

module.exports = { releasedFolder: () => cached(`release-${COMMIT.slice(0, 7)}`, build) };

if (require.main === module) void module.exports.releasedFolder().then(console.log);
