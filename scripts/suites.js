// The suites of `npm test`, longest first, because two run at a time.
//
//   tests        folders or files under test/
//   guest        options for `rdma-verbs vm`; without it the suite runs on the host
//   runs         'always' (the default), 'with --all', or 'when named'
//   packages     the group that setup installs for it, 'test' by default
//   environment  a function that prepares the suite and returns further variables
const { execFileSync } = require('node:child_process');
const { existsSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');

const NEW_LIBRARY = 'rdma-core=65';
const PROBE = ['device/probe.test.js'];

// Only Debian 12's package sources have kernel 6.1.
const isDebian12 = existsSync('/etc/debian_version') && readFileSync('/etc/debian_version', 'utf8').startsWith('12.');

module.exports = {
  rxe: { tests: ['device', 'interop'], guest: [] },
  siw: { tests: ['device', 'interop'], guest: ['--device', 'siw'] },
  vm: { tests: ['vm'] },
  package: { tests: ['package'] },
  'rxe-6.1': { tests: PROBE, guest: ['--kernel', '6.1'], runs: isDebian12 ? 'always' : 'when named' },
  'rxe-new-library': { tests: PROBE, guest: [], runs: 'with --all', environment: newLibrary },
  fabric: { tests: ['fabric'] },
  'stand-in': { tests: ['stand-in'], environment: standIn },
  unit: { tests: ['unit'] },
  hardware: { tests: ['device'], runs: 'when named', packages: 'hardware', environment: ownDevice },
};

function newLibrary() {
  const root = join(require('../dist/vm/cache').cacheFolder(), 'conda');
  // The library has its providers' path compiled in, so it is made in place and then marked as whole.
  const prefix = join(root, NEW_LIBRARY.replace('=', '-'));
  const mark = join(prefix, 'complete');
  if (!existsSync(mark)) {
    rmSync(prefix, { recursive: true, force: true });
    const source = ['--override-channels', '--channel', 'conda-forge', NEW_LIBRARY];
    try {
      execFileSync('micromamba', ['create', '--yes', '--quiet', '--root-prefix', root, '--prefix', prefix, ...source]);
    } catch (error) {
      if (error.code !== 'ENOENT') throw error;
      throw new Error(`This suite takes ${NEW_LIBRARY} from conda-forge. Install micromamba and put it on the PATH.`);
    }
    writeFileSync(mark, '');
  }
  return { LD_LIBRARY_PATH: join(prefix, 'lib') };
}

function standIn() {
  require('./bench/build').buildBench();
  return {};
}

function ownDevice() {
  const { RDMA_VERBS_DEVICE: device, RDMA_VERBS_ADDRESS: address } = process.env;
  if (!device?.trim() || !address?.trim()) {
    throw new Error('Set RDMA_VERBS_DEVICE to a device of this host, and RDMA_VERBS_ADDRESS to its IP address.');
  }
  return { RDMA_VERBS_DEVICE: device.trim(), RDMA_VERBS_ADDRESS: address.trim() };
}
