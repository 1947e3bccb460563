// Each function prepares something for a suite or a soak, and returns the variables that make a process use it.
const { execFileSync, spawnSync } = require('node:child_process');
const { existsSync } = require('node:fs');
const { delimiter, join, resolve } = require('node:path');
const { fromConda, fromNpm } = require('./downloads');

const NEW_LIBRARY = 'rdma-core=65';
const NEWER_NODES = [22, 24, 26];

function newLibrary() {
  return { LD_LIBRARY_PATH: join(fromConda(NEW_LIBRARY), 'lib') };
}

const nodeOf = (major) => join(fromConda(`nodejs=${major}`), 'bin/node');

function newerNodes() {
  return { RDMA_VERBS_NODES: NEWER_NODES.map(nodeOf).join(delimiter) };
}

function otherRuntimes() {
  const modules = join(fromNpm('@oven/bun-linux-x64@1.5', '@deno/linux-x64-glibc@2.9'), 'node_modules');
  return {
    RDMA_VERBS_BUN: join(modules, '@oven/bun-linux-x64/bin/bun'),
    RDMA_VERBS_DENO: join(modules, '@deno/linux-x64-glibc/deno'),
  };
}

/** For tests that compile the addon, on the one core that their suite has. */
function compiler() {
  return { CXX: 'ccache g++', JOBS: '1' };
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

/** `others` may preload a sanitizer's runtime, which stays first. */
function standIn(profile, others = {}) {
  const variables = require('../test/stand-in/profiles').variablesFor(profile);
  return { ...others, ...variables, LD_PRELOAD: [others.LD_PRELOAD, variables.LD_PRELOAD].filter(Boolean).join(':') };
}

function mooncake() {
  const folder = resolve(process.env.RDMA_VERBS_MOONCAKE?.trim() ?? '');
  const needed = ['transfer_engine_validator', 'mooncake'];
  if (needed.every((name) => existsSync(join(folder, name)))) return { RDMA_VERBS_MOONCAKE: folder };
  throw new Error(
    "Set RDMA_VERBS_MOONCAKE to a folder that has Mooncake's transfer_engine_validator and its Python package.",
  );
}

/** The first release, for the tests that talk to it. A guest cannot build it, and finds it in the cache. */
function release() {
  // If this fails, so do those tests, and they say why.
  spawnSync(process.execPath, [require.resolve('../test/transport/released')], {
    stdio: ['ignore', 'ignore', 'inherit'],
  });
  return {};
}

function ownDevice() {
  const { RDMA_VERBS_DEVICE: device, RDMA_VERBS_ADDRESS: address } = process.env;
  if (!device?.trim() || !address?.trim()) {
    throw new Error('Set RDMA_VERBS_DEVICE to a device of this host, and RDMA_VERBS_ADDRESS to its IP address.');
  }
  return { RDMA_VERBS_DEVICE: device.trim(), RDMA_VERBS_ADDRESS: address.trim() };
}

module.exports = {
  compiler,
  guestSanitizers,
  NEWER_NODES,
  newerNodes,
  newLibrary,
  nodeOf,
  otherRuntimes,
  ownDevice,
  release,
  sanitizers,
  mooncake,
  standIn,
};
