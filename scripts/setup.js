// Brings a checkout to the point where it runs: system packages, npm dependencies and the build.
// Usage: node scripts/setup.js [GROUP...]. It runs before `npm ci`, so it uses only what Node has built in.
const { spawnSync } = require('node:child_process');
const { existsSync, readdirSync, readFileSync, statSync, utimesSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');

const ROOT = join(__dirname, '..');
/** The environment for what runs in guests, where Node would take a second or two to read extra certificates. */
const OFFLINE = { ...process.env, NODE_EXTRA_CA_CERTS: undefined };

const build = ['g++', 'make', 'python3', 'libibverbs-dev', 'librdmacm-dev', 'libibumad-dev', 'ibverbs-providers'];
const start = [...build, 'qemu-system-x86', 'iproute2'];
const peers = ['ibverbs-utils', 'rdmacm-utils', 'perftest'];
const subnet = ['ibsim-utils', 'opensm', 'infiniband-diags'];
const siwBuild = ['gcc', 'libelf-dev'];

/** Debian and Ubuntu packages, by what they are for. */
const GROUPS = {
  build,
  start,
  hardware: [...build, ...peers, 'iproute2', 'openssl', 'cmake'],
  test: [
    ...start,
    ...peers,
    ...subnet,
    ...siwBuild,
    'openssl',
    'git',
    'kmod',
    'procps',
    'cmake',
    'ccache',
    'python3-pyverbs',
  ],
  portable: [...start, 'qemu-system-arm', 'mmdebstrap', 'binutils', 'git', 'ccache'],
  check: [...build, ...subnet, 'openssl', 'procps', 'cmake'],
  coverage: [...build, 'cmake', 'gcovr'],
  lint: [...build, 'clang-format', 'clang-tidy', 'cmake', 'libucx-dev'],
  bench: [...start, 'cmake', 'python3-pyverbs', 'perftest', 'rdmacm-utils', 'libucx-dev'],
};

/** Each is run again only when an input is newer than its stamp. */
const BUILDS = [
  { command: 'npm run build:native', stamp: 'build/setup-stamp', inputs: ['native', 'binding.gyp'] },
  { command: 'npm run build:lib', stamp: 'dist/.setup-stamp', inputs: ['lib', 'tsconfig.json'] },
];
const OPENSM_DEFAULTS = '/etc/default/opensm';

/** Runs a shell command, showing it and its output on standard error. */
function run(command) {
  console.error(`setup: ${command}`);
  const { status } = spawnSync(command, { shell: true, cwd: ROOT, stdio: ['ignore', 2, 2] });
  if (status !== 0) throw new Error(`This command failed: ${command}`);
}

function installCommands(packages) {
  const install = 'env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends';
  // Left to its defaults, the opensm package starts a subnet manager on every real InfiniBand port.
  const disarm = packages.includes('opensm') && !existsSync(OPENSM_DEFAULTS);
  return [
    ...(disarm ? [`sh -c 'echo PORTS=NONE > ${OPENSM_DEFAULTS}'`] : []),
    `${install} -o Dpkg::Options::=--force-confold ${packages.join(' ')}`,
  ];
}

function installPackages(packages) {
  const query = ['--show', '--showformat=${Package} ${db:Status-Status}\n', ...packages];
  const { error, stdout } = spawnSync('dpkg-query', query, { encoding: 'utf8' });
  if (error) {
    console.error(`setup: this is not Debian or Ubuntu, so install your system's equivalents of ${packages.join(' ')}`);
    return;
  }
  const missing = packages.filter((name) => !stdout.split('\n').includes(`${name} installed`));
  if (missing.length === 0) return;

  const commands = installCommands(missing);
  if (process.getuid() !== 0) {
    const line = `sudo apt-get update; ${commands.map((command) => `sudo ${command}`).join(' && ')}`;
    throw new Error(`System packages are missing. Run this, then try again:\n\n  ${line}\n`);
  }
  // One broken source fails the update, but matters only if the install then fails too.
  run('apt-get update -q || true');
  commands.forEach(run);
}

function hasDependencies() {
  const read = (path) => JSON.parse(readFileSync(join(ROOT, path), 'utf8')).packages;
  if (!existsSync(join(ROOT, 'node_modules/.package-lock.json'))) return false;
  const installed = read('node_modules/.package-lock.json');
  return Object.entries(read('package-lock.json')).every(
    ([path, { version, optional }]) => path === '' || optional || installed[path]?.version === version,
  );
}

function lastChange(path) {
  const status = statSync(path);
  const children = status.isDirectory() ? readdirSync(path).map((name) => lastChange(join(path, name))) : [];
  return Math.max(status.mtimeMs, ...children);
}

function buildIfStale({ command, stamp, inputs }) {
  const path = join(ROOT, stamp);
  const changes = [...inputs, 'node_modules/.package-lock.json'].map((input) => lastChange(join(ROOT, input)));
  if (existsSync(path) && Math.max(...changes) <= lastChange(path)) return;
  // What is edited during the build is newer than the stamp.
  const began = new Date();
  run(command);
  writeFileSync(path, '');
  utimesSync(path, began, began);
}

/** Does only what is missing. Throws an error that says what to do when it cannot. */
function setup(...groups) {
  const packages = groups.flatMap((written) => {
    const name = written.trim().toLowerCase();
    if (Object.hasOwn(GROUPS, name)) return GROUPS[name];
    throw new Error(`There is no group '${written}'. Choose from: ${Object.keys(GROUPS).join(', ')}.`);
  });
  installPackages([...new Set([...build, ...packages])]);
  if (!hasDependencies()) run('npm ci --include=dev --ignore-scripts --no-audit --no-fund');
  BUILDS.forEach(buildIfStale);
}

/** Runs a script's main function, whose result is the exit status and whose failure is one message. */
async function runScript(main) {
  try {
    process.exitCode = await main(process.argv.slice(2));
  } catch (error) {
    console.error(error.message);
    process.exitCode = 1;
  }
}

module.exports = { OFFLINE, ROOT, runScript, setup };

if (require.main === module) runScript((groups) => setup(...(groups.length > 0 ? groups : ['start'])));
