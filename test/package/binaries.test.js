// Runs in: portable
// The two binaries of `npm pack`: what they ask of a host, and that they move bytes there on Soft-RoCE.
const { cpSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { fromConda } = require('../../scripts/downloads');
const { install, run, symbolVersions } = require('../helpers/packing');
const { runVm, temporaryFolder } = require('../helpers/guests');
const { runOnArm64 } = require('./arm64-guest');
const { portableTarball } = require('./tarball');

jest.setTimeout(1_500_000);

/** Those of RHEL 8, and of rdma-core 39. */
const CEILINGS = { GLIBC: '2.28', GLIBCXX: '3.4.25', CXXABI: '1.3.11', GCC: '7.0.0', IBVERBS: '1.14', RDMACM: '1.3' };
const MOVED = ['probe', 'allocated', 'registered', 'huge', 'file', 'socket', 'call'];
const [project, scratch] = [temporaryFolder(), temporaryFolder()];
const binaryFor = (arch) => join(project, `node_modules/rdma-verbs/prebuilds/linux-${arch}/rdma-verbs.glibc.node`);

beforeAll(() => {
  install(project, '--ignore-scripts', portableTarball());
  cpSync(join(__dirname, 'every-layer.js'), join(project, 'every-layer.js'));
});

describe.each([
  ['x64', 'X86-64', 4096],
  ['arm64', 'AArch64', 65_536],
])('the %s binary', (arch, machine, largestPage) => {
  test('needs nothing newer than RHEL 8 and rdma-core 39 have, and nothing private', () => {
    const { libraries, beyond } = symbolVersions(binaryFor(arch), CEILINGS);
    expect(libraries).toEqual(expect.arrayContaining(['IBVERBS', 'RDMACM', 'GLIBC']));
    expect(beyond).toEqual([]);
  });

  test('loads with any size of page, and names no folder of the machine that built it', () => {
    const headers = run(project, 'readelf', '--wide', '--file-header', '--segments', '--dynamic', binaryFor(arch));
    expect(headers).toContain(machine);
    const alignments = [...headers.matchAll(/^ +LOAD .* (0x\w+)$/gm)].map(([, alignment]) => Number(alignment));
    expect(new Set(alignments)).toEqual(new Set([largestPage]));
    expect(headers).not.toMatch(/RPATH|RUNPATH|libibumad/);
    expect(readFileSync(binaryFor(arch), 'latin1')).not.toMatch(/rdma-verbs-portable|\/conda\//);
  });

  test("shares no symbol of its libstdc++ with the host's", () => {
    const symbols = run(project, 'readelf', '--wide', '--dyn-syms', binaryFor(arch));
    expect(symbols).toContain('napi_register_module_v1');
    expect(symbols).not.toMatch(/__cxa_throw|__gxx_personality| UND _Z/);
  });
});

test('the x64 binary moves bytes under glibc 2.28', async () => {
  const old = join(fromConda('sysroot_linux-64=2.28'), 'x86_64-conda-linux-gnu/sysroot/lib64');
  // conda-forge builds these for an older glibc, and this host's need a newer one.
  const others = fromConda('nodejs=22', 'rdma-core=65');
  const node = [`${old}/ld-linux-x86-64.so.2`, '--library-path', `${old}:${others}/lib`, `${others}/bin/node`];
  const result = await runVm(['--cpus', '1', '--', ...node, 'every-layer.js'], { cwd: project });
  expect(result).toMatchObject({ status: 0, stdout: expect.stringContaining('{') });
  expect(JSON.parse(result.stdout)).toEqual({ arch: 'x64', glibc: '2.28', pageBytes: 4096, moved: MOVED });
});

test('the arm64 binary moves bytes in an arm64 guest with 16 KiB pages', async () => {
  const output = await runOnArm64(project, 'node every-layer.js', scratch);
  expect(output).toMatch(/^\{.*\}\n$/);
  expect(JSON.parse(output)).toMatchObject({ arch: 'arm64', pageBytes: 16_384, moved: MOVED });
});
