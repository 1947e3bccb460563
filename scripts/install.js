// The install script: builds the addon where no prebuilt binary fits. It never fails, so that a service can be
// installed anywhere and fall back to TCP when isAvailable() is false.
const { spawnSync } = require('node:child_process');
const { existsSync } = require('node:fs');
const { join } = require('node:path');

const ROOT = join(__dirname, '..');
const HEADERS = ['infiniband/verbs.h', 'rdma/rdma_cma.h', 'infiniband/umad.h'];

function hasFittingBinary() {
  try {
    require('node-gyp-build')(ROOT);
    return true;
  } catch (error) {
    // It will load as soon as rdma-core is installed.
    return /lib(ibverbs|rdmacm)\.so[.\d]*: cannot open/.test(error.message);
  }
}

function hasHeaders() {
  const input = HEADERS.map((header) => `#include <${header}>\n`).join('');
  return (
    spawnSync(`${process.env.CXX ?? 'g++'} -E -x c++ -`, { shell: true, input, stdio: ['pipe', 'ignore', 'ignore'] })
      .status === 0
  );
}

function build() {
  if (!hasHeaders()) return "a C++ compiler or rdma-core's headers are missing";
  const { status } = spawnSync('node-gyp', ['rebuild', '--jobs', 'max'], { cwd: ROOT, stdio: 'inherit' });
  return status === 0 ? undefined : 'the build failed';
}

// A checkout is built by `npm run build`.
const isCheckout = existsSync(join(ROOT, 'lib'));
const problem = process.platform === 'linux' && !isCheckout && !hasFittingBinary() && build();
if (problem) {
  const { installAdvice } = require('../dist/binding/packages');
  console.warn(`rdma-verbs: no prebuilt binary fits, and ${problem}, so RDMA is not available.`);
  console.warn(`${installAdvice('build')} Then run \`npm rebuild rdma-verbs\`.`);
}
