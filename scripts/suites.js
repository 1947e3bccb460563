// The suites of `npm test`, longest first, because two run at a time.
//
//   tests        folders or files under test/
//   guest        options for `rdma-verbs vm`; without it the suite runs on the host
//   runs         'always' (the default), 'with --all', or 'when named'
//   online       whether it installs from the npm registry
//   packages     the group that setup installs for it, 'test' by default
//   environment  a function that prepares the suite and returns further variables
const { execFileSync } = require('node:child_process');
const { existsSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { delimiter, join } = require('node:path');

const NEW_LIBRARY = 'rdma-core=65';
const NEWER_NODES = [22, 24];
const deviceTests = (...names) => names.map((name) => `device/${name}.test.js`);
const SHORT_ABUSE = deviceTests('misuse', 'shared-queues');
const ALL_ABUSE = [...SHORT_ABUSE, ...deviceTests('lifetime', 'process-end', 'faults')];
const PROBE = deviceTests('probe');

// Only Debian 12's package sources have kernel 6.1.
const isDebian12 = existsSync('/etc/debian_version') && readFileSync('/etc/debian_version', 'utf8').startsWith('12.');

module.exports = {
  rxe: { tests: ['device', 'interop'], guest: [] },
  siw: { tests: ['device', 'interop'], guest: ['--device', 'siw'] },
  'two-hosts': { tests: ['two-hosts'] },
  vm: { tests: ['vm'] },
  package: { tests: ['package'], online: true },
  'rxe-6.1': { tests: PROBE, guest: ['--kernel', '6.1'], runs: isDebian12 ? 'always' : 'when named' },
  'rxe-new-library': { tests: PROBE, guest: [], runs: 'with --all', environment: newLibrary },
  sanitized: { tests: SHORT_ABUSE, guest: [], environment: sanitizers },
  'sanitized-rxe': { tests: ALL_ABUSE, guest: [], runs: 'with --all', environment: sanitizers },
  'sanitized-siw': { tests: ALL_ABUSE, guest: ['--device', 'siw'], runs: 'with --all', environment: sanitizers },
  'sanitized-stand-in': { tests: ['stand-in'], runs: 'with --all', environment: sanitizers },
  'sanitized-links': { tests: ['two-hosts/link-faults.test.js'], runs: 'with --all', environment: guestSanitizers },
  'newer-nodes': { tests: deviceTests('process-end'), guest: [], runs: 'with --all', environment: newerNodes },
  fabric: { tests: ['fabric'] },
  'stand-in': { tests: ['stand-in'], environment: standIn },
  simulated: { tests: deviceTests('net-behaviour'), environment: standInCard },
  unit: { tests: ['unit'] },
  hardware: { tests: ['device'], runs: 'when named', packages: 'hardware', environment: ownDevice },
};

/** Installs a conda-forge package into the cache, and returns its prefix. */
function fromConda(specification) {
  const root = join(require('../dist/vm/cache').cacheFolder(), 'conda');
  // rdma-core has its providers' path compiled in, so a package is made in place and then marked as whole.
  const prefix = join(root, specification.replace('=', '-'));
  const mark = join(prefix, 'complete');
  if (!existsSync(mark)) {
    rmSync(prefix, { recursive: true, force: true });
    const source = ['--override-channels', '--channel', 'conda-forge', specification];
    try {
      execFileSync('micromamba', ['create', '--yes', '--quiet', '--root-prefix', root, '--prefix', prefix, ...source]);
    } catch (error) {
      if (error.code !== 'ENOENT') throw error;
      throw new Error(`This suite takes ${specification} from conda-forge. Install micromamba and put it on the PATH.`);
    }
    writeFileSync(mark, '');
  }
  return prefix;
}

function newLibrary() {
  return { LD_LIBRARY_PATH: join(fromConda(NEW_LIBRARY), 'lib') };
}

function newerNodes() {
  return {
    RDMA_VERBS_NODES: NEWER_NODES.map((major) => join(fromConda(`nodejs=${major}`), 'bin/node')).join(delimiter),
  };
}

function sanitizers() {
  const output = require('./cmake').cmake('build', 'native', 'sanitized', { SANITIZE: 'ON' });
  return {
    RDMA_VERBS_ADDON: join(output, 'Release/rdma_verbs.node'),
    LD_PRELOAD: execFileSync('g++', ['-print-file-name=libasan.so'], { encoding: 'utf8' }).trim(),
    // Node itself leaks at exit; the soaks watch for leaks. The rest keeps an emulated guest fast enough.
    ASAN_OPTIONS: 'detect_leaks=0:malloc_context_size=0:quarantine_size_mb=32:verify_asan_link_order=0',
  };
}

/** For a test that starts its own guests, since QEMU must not get these. */
function guestSanitizers() {
  return { RDMA_VERBS_GUEST_VARIABLES: JSON.stringify(sanitizers()) };
}

function standIn() {
  require('./bench/build').buildBench();
  return {};
}

function standInCard() {
  return { ...standIn(), ...require('../test/stand-in/profiles').variablesFor('roce') };
}

function ownDevice() {
  const { RDMA_VERBS_DEVICE: device, RDMA_VERBS_ADDRESS: address } = process.env;
  if (!device?.trim() || !address?.trim()) {
    throw new Error('Set RDMA_VERBS_DEVICE to a device of this host, and RDMA_VERBS_ADDRESS to its IP address.');
  }
  return { RDMA_VERBS_DEVICE: device.trim(), RDMA_VERBS_ADDRESS: address.trim() };
}
