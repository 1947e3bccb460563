// The tarball with both binaries. It is packed again only when a file that goes into it has changed.
const { createHash } = require('node:crypto');
const { cpSync, existsSync, mkdtempSync, readFileSync, renameSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { copyWorkingTree, lendModules, run, workingFiles } = require('../helpers/packing');
const { ROOT } = require('../helpers/processes');

const FOLDER = join(ROOT, 'build/portable');

function portableTarball() {
  const hash = createHash('sha256');
  for (const file of workingFiles().filter((name) => !/^(test|docs|api)\/|\.md$/.test(name)))
    hash.update(file).update(readFileSync(join(ROOT, file)));
  const tarball = join(FOLDER, `${hash.digest('hex').slice(0, 16)}.tgz`);
  if (existsSync(tarball)) return tarball;

  const source = mkdtempSync(join(tmpdir(), 'rdma-verbs-portable-'));
  try {
    copyWorkingTree(source);
    lendModules(source);
    const [{ filename, files }] = JSON.parse(run(source, 'env', 'CXX_LAUNCHER=ccache', 'npm', 'pack', '--json'));
    if (files.filter(({ path }) => path.endsWith('.node')).length < 2)
      throw new Error('npm pack left a binary out. Install micromamba and mmdebstrap, and put them on the PATH.');
    rmSync(FOLDER, { recursive: true, force: true });
    cpSync(join(source, filename), `${tarball}.partial`);
    renameSync(`${tarball}.partial`, tarball);
    return tarball;
  } finally {
    rmSync(source, { recursive: true, force: true });
  }
}

module.exports = { portableTarball };
