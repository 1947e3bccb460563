// Packs and installs the package as users do, outside the checkout, from a copy of the working tree.
const { execFileSync } = require('node:child_process');
const { cpSync, existsSync, mkdirSync, symlinkSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT } = require('./processes');

/** What npm tells the scripts of this checkout must not reach another project. */
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle|config_(local_)?prefix)/.test(name)),
);

const run = (cwd, program, ...words) =>
  execFileSync(program, words, { cwd, env, encoding: 'utf8', stdio: 'pipe', timeout: 1_500_000 });

function workingFiles() {
  const files = run(ROOT, 'git', 'ls-files', '--cached', '--others', '--exclude-standard').trim().split('\n');
  return files.filter((file) => existsSync(join(ROOT, file)));
}

function copyWorkingTree(folder) {
  for (const file of workingFiles()) cpSync(join(ROOT, file), join(folder, file));
}

const lendModules = (folder) => symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));

/** Makes a project in the folder, with these arguments for `npm install`. */
function install(folder, ...words) {
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), '{ "private": true }');
  run(folder, 'npm', 'install', '--prefer-offline', '--no-audit', ...words);
  return folder;
}

/** The symbol versions that a binary needs, and those of them that are private or above their library's ceiling. */
function symbolVersions(binary, ceilings) {
  const headers = run(ROOT, 'readelf', '--version-info', '--wide', binary);
  const versions = [...headers.matchAll(/Name: ([A-Z]+)_(\S+)/g)];
  const isAllowed = ([, library, version]) =>
    /^\d/.test(version) && version.localeCompare(ceilings[library] ?? '', 'en', { numeric: true }) <= 0;
  return {
    libraries: versions.map(([, library]) => library),
    beyond: versions.filter((version) => !isAllowed(version)).map(([line]) => line),
  };
}

module.exports = { copyWorkingTree, env, install, lendModules, run, symbolVersions, workingFiles };
