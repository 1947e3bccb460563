// Runs in: package
// Installs the package as users do, in empty folders outside the checkout. binaries.test.js has the release tarball.
const { spawnSync } = require('node:child_process');
const { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { testWithAll } = require('../helpers/guests');
const { env, install, run, symbolVersions } = require('../helpers/packing');
const { ROOT } = require('../helpers/processes');
const { advisedCommand, packInto } = require('./packed');

jest.setTimeout(900_000);

const scratch = mkdtempSync(join(tmpdir(), 'rdma-verbs-package-'));
const installed = (project) => join(project, 'node_modules/rdma-verbs');
let packed, project;

function runReadmeExample(folder) {
  writeFileSync(join(folder, 'example.mjs'), readFileSync(join(ROOT, 'examples/hello.mjs')));
  return run(folder, 'npx', 'rdma-verbs', 'vm', '--cpus', '1', '--', 'node', 'example.mjs');
}

beforeAll(() => {
  packed = packInto(scratch);
  project = install(join(scratch, 'from-tarball'), packed.tarball);
  // The tarball's binary has been through the optimiser, which is half of the compiler's time.
  env.CXXFLAGS = '-O0';
});
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

test("from the tarball, the README's example runs", () => {
  expect(existsSync(join(installed(project), 'build'))).toBe(false);
  expect(runReadmeExample(project)).toBe('Hello, RDMA\n');
});

test('the tarball has nothing that a package manager takes for an install script', () => {
  const { scripts } = JSON.parse(readFileSync(join(installed(project), 'package.json'), 'utf8'));
  expect(Object.keys(scripts).filter((name) => /^(pre|post)?install$/.test(name))).toEqual([]);
  expect(readdirSync(installed(project)).filter((name) => name.endsWith('.gyp'))).toEqual([]);
  expect(readFileSync(join(project, 'package-lock.json'), 'utf8')).not.toContain('hasInstallScript');
});

testWithAll("from a git URL it builds from source, and the README's example runs", () => {
  expect(runReadmeExample(install(join(scratch, 'from-git'), packed.gitUrl))).toBe('Hello, RDMA\n');
});

test('without the tools for RHEL 8 and arm64, npm pack says what it left out', () => {
  expect(packed.messages).toMatch(/x64 and arm64 binaries for glibc 2.28 are left out.*install \S*micromamba/);
  expect(readdirSync(join(installed(project), 'prebuilds'))).toEqual([`linux-${process.arch}`]);
});

test('that binary needs nothing newer than rdma-core 39 and Ubuntu 22.04 have, and nothing private', () => {
  const CEILINGS = {
    IBVERBS: '1.14',
    RDMACM: '1.3',
    GLIBC: '2.35',
    GLIBCXX: '3.4.30',
    CXXABI: '1.3.13',
    GCC: '12.0.0',
  };
  const prebuilds = join(installed(project), 'prebuilds');
  const binary = readdirSync(prebuilds, { recursive: true }).find((name) => name.endsWith('.node'));
  const { libraries, beyond } = symbolVersions(join(prebuilds, binary), CEILINGS);
  expect(libraries).toEqual(expect.arrayContaining(['IBVERBS', 'RDMACM', 'GLIBC']));
  expect(beyond).toEqual([]);
  expect(run(prebuilds, 'readelf', '--dynamic', binary)).not.toContain('libibumad');
});

test('require and import give the same objects from every entry point', () => {
  const script = `
    import { createRequire } from 'node:module';
    for (const entry of ['rdma-verbs', 'rdma-verbs/net', 'rdma-verbs/fabric']) {
      const [imported, required] = [await import(entry), createRequire(process.cwd() + '/')(entry)];
      const names = Object.keys(required);
      console.log(names.length > 4 && names.every((name) => imported[name] === required[name]));
    }`;
  expect(run(project, process.execPath, '--input-type=module', '--eval', script)).toBe('true\ntrue\ntrue\n');
});

test('publint and are-the-types-wrong find nothing', () => {
  expect(run(ROOT, 'npx', 'publint', 'run', '--strict', packed.tarball)).toMatch('All good');
  expect(run(ROOT, 'npx', 'attw', '--no-definitely-typed', packed.tarball)).toMatch('No problems found');
});

describe('where no binary fits', () => {
  const PROBE = `
    const rdma = require('rdma-verbs');
    try { rdma.openDevice(); } catch (error) { console.log(rdma.isAvailable(), rdma.listDevices().length, error.code, error.message); }`;
  const bare = join(scratch, `it's $bare`);
  const options = (variables) => ({ cwd: bare, env: { ...env, ...variables }, encoding: 'utf8', timeout: 800_000 });
  const node = (words, variables) => spawnSync(process.execPath, words, options(variables));
  const BUILD = [join(installed(bare), 'dist/cli/main.js'), 'build'];
  beforeAll(() => {
    cpSync(project, bare, { recursive: true, verbatimSymlinks: true, filter: (path) => !path.endsWith('prebuilds') });
  });

  test.each([
    [{ CXX: 'g++ -nostdinc' }, 'infiniband/verbs.h, rdma/rdma_cma.h, infiniband/umad.h'],
    [{ CXX: 'no-such-compiler' }, 'no-such-compiler'],
    [{ PATH: scratch, CXX: '' }, 'g++, make, python3'],
  ])('with %j, the build names what is missing and its packages', (variables, missing) => {
    const { status, stderr } = node(BUILD, variables);
    expect([status, stderr]).toEqual([1, expect.stringContaining(`without ${missing}. `)]);
    expect(stderr).toMatch(/apt-get install .*libibverbs-dev/);
  });

  test('a compiler that fails is a failure, with its messages', () => {
    const { status, stderr } = node(BUILD, { CXXFLAGS: '--no-such-flag' });
    expect([status, stderr]).toEqual([1, expect.stringMatching(/no-such-flag[^]*could not build/)]);
  });

  test.each(['darwin', 'win32'])(
    'when the platform reads as %s, nothing is built and nothing is available',
    (platform) => {
      const pose = join(scratch, 'pose.js');
      writeFileSync(pose, `Object.defineProperty(process, 'platform', { value: '${platform}' });`);
      const reason = `RDMA needs Linux, and this is ${platform}.`;
      expect(node(['--require', pose, ...BUILD])).toMatchObject({ status: 1, stderr: expect.stringContaining(reason) });
      expect(node(['--require', pose, '--eval', PROBE])).toMatchObject({
        status: 0,
        stderr: '',
        stdout: `false 0 ERR_RDMA_NO_LIBRARY ${reason}\n`,
      });
    },
  );

  test("importing succeeds, and the error's command builds a binary that loads", () => {
    const { stdout } = node(['--eval', PROBE]);
    expect(stdout).toMatch(/^false 0 ERR_RDMA_NO_LIBRARY .*apt-get install .*libibverbs-dev/);
    expect(run('/', 'sh', '-c', advisedCommand(stdout))).toMatch(/^Built /);
    expect(node(['--eval', PROBE])).toMatchObject({ status: 0, stdout: expect.not.stringContaining('NO_LIBRARY') });
    expect(node(BUILD)).toMatchObject({ status: 0, stdout: expect.stringContaining('nothing to build') });
  });
});
