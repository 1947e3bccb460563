// Runs in: unit
// What the library says where it cannot load. Each case is a process of its own, since the addon loads once.
const { writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { installAdvice } = require('../../dist/binding');
const { CLI, startNode } = require('../helpers/processes');
const { temporaryFolder } = require('../helpers/guests');

const ROCKY = 'NAME="Rocky Linux"\nVERSION_ID="8.10"\nID="rocky"\nID_LIKE="rhel centos fedora"\n';

test.each([
  ['ID=debian\n', 'apt-get install libibverbs1 librdmacm1 ibverbs-providers`'],
  ['ID=linuxmint\nID_LIKE="ubuntu debian"\n', 'apt-get install'],
  [ROCKY, 'dnf install libibverbs librdmacm`'],
  ["ID='amzn'\r\nID_LIKE='Fedora'\r\n", 'dnf install'],
  ['ID="opensuse-leap"\nID_LIKE="suse opensuse"\n', 'zypper install libibverbs1'],
  ['ID=arch\n', 'pacman -S rdma-core`'],
  ['ID=nixos\nVARIANT_ID=debian\n', "your distribution's packages of rdma-core's libibverbs"],
  [undefined, "your distribution's packages"],
])('with %j in os-release, the advice has "%s"', (release, advice) => {
  jest.spyOn(require('node:fs'), 'readFileSync').mockImplementation(() => {
    if (release === undefined) throw new Error('ENOENT');
    return release;
  });
  const given = installAdvice('run');
  jest.restoreAllMocks();
  expect(given).toContain(advice);
});

describe('on Rocky Linux', () => {
  const folder = temporaryFolder();
  /** Runs Node where loading the addon fails with this message of the dynamic linker's. */
  function runWhere(failure, words) {
    const preload = join(folder, 'rocky.js');
    writeFileSync(
      preload,
      `const fs = require('node:fs'), read = fs.readFileSync;
       fs.readFileSync = (path, ...rest) => (path === '/etc/os-release' ? ${JSON.stringify(ROCKY)} : read(path, ...rest));
       process.dlopen = () => { throw new Error(${JSON.stringify(failure)}); };`,
    );
    return startNode(['--require', preload, ...words]).done;
  }
  const MISSING = 'librdmacm.so.1: cannot open shared object file: No such file or directory';

  test.each([
    [MISSING, 'noRdmaCore', /librdmacm.so.1 is missing.*`dnf install libibverbs librdmacm`\.$/],
    [
      "version `GLIBC_2.28' not found",
      'noAddon',
      /GLIBC_2.28.*dnf install gcc-c\+\+ .*rdma-core-devel.*`node .* build`/,
    ],
  ])('%s makes RDMA unavailable, with the reason', async (failure, reason, message) => {
    const script = `const rdma = require('rdma-verbs'), error = rdma.whyUnavailable({ connections: true });
      console.log(JSON.stringify([rdma.isAvailable(), error instanceof rdma.RdmaError, { ...error }, error.message]));`;
    const { stdout } = await runWhere(failure, ['--eval', script]);
    const error = { code: 'ERR_RDMA_NO_LIBRARY', reason };
    expect(JSON.parse(stdout)).toEqual([false, true, error, expect.stringMatching(message)]);
  });

  test("doctor names Rocky's packages and no others", async () => {
    const { status, stdout } = await runWhere(MISSING, [CLI, 'doctor']);
    expect([status, stdout]).toEqual([1, expect.stringContaining('dnf install libibverbs librdmacm')]);
    expect(stdout).not.toContain('apt-get');
  });
});

test('whyUnavailable does not throw, even if its options do', () => {
  const { isAvailable, whyUnavailable } = require('rdma-verbs');
  const options = {
    get connections() {
      throw new Error('on purpose');
    },
  };
  expect([isAvailable(options), whyUnavailable(options).message]).toEqual([false, expect.stringMatching('on purpose')]);
});
