// Makes what users install from, out of the working tree, with one binary for this host.
const { spawnSync } = require('node:child_process');
const { readdirSync } = require('node:fs');
const { join } = require('node:path');
const { copyWorkingTree, env, lendModules, run } = require('../helpers/packing');

/** Returns a tarball, what `npm pack` said while it made that, and the URL of a git repository. */
function packInto(folder) {
  const source = join(folder, 'source');
  copyWorkingTree(source);
  run(source, 'git', 'init');
  run(source, 'git', 'add', '.');
  run(source, 'git', '-c', 'user.name=test', '-c', 'user.email=test@example.invalid', 'commit', '--message', 'Copy');
  lendModules(source);
  const withoutTools = { ...env, MAMBA_EXE: join(folder, 'micromamba') };
  const options = { cwd: source, env: withoutTools, encoding: 'utf8', timeout: 800_000 };
  const { status, stderr } = spawnSync('npm', ['pack', '--pack-destination', folder], options);
  if (status !== 0) throw new Error(`npm pack failed: ${stderr}`);
  const name = readdirSync(folder).find((each) => each.endsWith('.tgz'));
  return { tarball: join(folder, name), messages: stderr, gitUrl: `git+file://${source}` };
}

/** The shell command that a load error ends with. */
const advisedCommand = (message) => /Then run `(.*)`\.$/m.exec(message)[1];

module.exports = { advisedCommand, packInto };
