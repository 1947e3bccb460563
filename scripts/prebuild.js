// Fills prebuilds/ for `npm pack`: x64 and arm64 binaries that load on RHEL 8, or without the tools for those, one for
// this host. `npm pack --json` owns standard output. CXX_LAUNCHER names a program such as ccache.
// With --if-missing it serves an install from a git URL, for which npm runs only `prepare`.
const { execFileSync, spawnSync } = require('node:child_process');
const { existsSync, rmSync } = require('node:fs');
const { join } = require('node:path');
const { promisify } = require('node:util');
const prebuildify = promisify(require('prebuildify'));
const { fromConda, fromDebian, MICROMAMBA } = require('./downloads');
const { ROOT, runScript } = require('./setup');

const GLIBC = '2.28';
const GCC = '14.3';
/** What conda-forge, Debian and the compiler call each architecture. */
const ARCHITECTURES = {
  x64: { conda: 'linux-64', debian: 'amd64', machine: 'x86_64' },
  arm64: { conda: 'linux-aarch64', debian: 'arm64', machine: 'aarch64' },
};

function build(options) {
  const targets = [{ runtime: 'node', target: process.versions.node }];
  return prebuildify({ cwd: ROOT, napi: true, strip: true, tagLibc: true, quiet: true, targets, ...options });
}

async function buildPortable(arch, { conda, debian, machine }) {
  const compiler = fromConda(`gxx_impl_${conda}=${GCC}`, `sysroot_${conda}=${GLIBC}`);
  const rdmaCore = fromDebian('bookworm', debian, ['libibverbs-dev', 'librdmacm-dev', 'libibumad-dev']);
  const tool = (name) => join(compiler, `bin/${machine}-conda-linux-gnu-${name}`);
  Object.assign(process.env, {
    CXX: `${process.env.CXX_LAUNCHER ?? ''} ${tool('g++')}`.trim(),
    CXXFLAGS: `-idirafter ${rdmaCore}/usr/include`,
    LDFLAGS: [
      `-L${rdmaCore}/usr/lib/${machine}-linux-gnu`,
      // The binary has its own hidden copy of what it uses of libstdc++, so the host's can be of any age.
      '-static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--gc-sections',
      // conda's own specs would make it look for libraries in the compiler's folder.
      '-specs=builtin.specs',
    ].join(' '),
  });
  console.error(`prebuild: compiling for ${arch} and glibc ${GLIBC}`);
  await build({ arch, stripBin: tool('strip') });
}

async function buildAll() {
  const missing = [MICROMAMBA, 'mmdebstrap'].filter((program) => spawnSync(program, ['--version']).error);
  if (missing.length > 0) {
    await build();
    console.error(
      `prebuild: packed one binary, for ${process.arch} hosts whose glibc and libstdc++ are as new as this one's. ` +
        `The x64 and arm64 binaries for glibc ${GLIBC} are left out. To pack those, install ${missing.join(' and ')}.`,
    );
    return;
  }
  // The cache's code is in dist/, which npm builds only after this script.
  if (!existsSync(join(ROOT, 'dist/vm/cache.js')))
    execFileSync(process.execPath, [require.resolve('typescript/bin/tsc'), '--noCheck'], {
      cwd: ROOT,
      stdio: ['ignore', 2, 2],
    });
  for (const [arch, names] of Object.entries(ARCHITECTURES)) await buildPortable(arch, names);
}

function hasBinary() {
  try {
    return Boolean(require('node-gyp-build').path(ROOT));
  } catch {
    return false;
  }
}

/** It never fails, so that a service can be installed anywhere and fall back to TCP. Loading then says how to build. */
async function buildIfMissing() {
  if (process.platform !== 'linux' || hasBinary()) return;
  await build().catch(() => console.error('prebuild: the addon could not be built. `rdma-verbs build` says why.'));
}

runScript(async (words) => {
  process.env.JOBS ??= 'max';
  if (words.includes('--if-missing')) return buildIfMissing();
  rmSync(join(ROOT, 'prebuilds'), { recursive: true, force: true });
  await buildAll().catch((error) => {
    throw /^node-gyp/.test(error.message) ? new Error(`${error.message}. Run \`npm run build\` to see why.`) : error;
  });
});
