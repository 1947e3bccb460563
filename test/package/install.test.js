// Installs the package as users do, in empty folders outside the checkout. test/portable has the tarball for releases.
const { spawnSync } = require('node:child_process');
const { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { copyWorkingTree, env, install, lendModules, run, symbolVersions } = require('../support/packing');
const { ROOT } = require('../support/processes');

jest.setTimeout(900_000);

const scratch = mkdtempSync(join(tmpdir(), 'rdma-verbs-package-'));
const source = join(scratch, 'source');
const installed = (project) => join(project, 'node_modules/rdma-verbs');
let packing, tarball, project;

function runReadmeExample(folder) {
  writeFileSync(join(folder, 'example.mjs'), readFileSync(join(ROOT, 'examples/hello.mjs')));
  return run(folder, 'npx', 'rdma-verbs', 'vm', '--', 'node', 'example.mjs');
}

beforeAll(() => {
  copyWorkingTree(source);
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid'];
  for (const words of [['init'], ['add', '.'], [...identity, 'commit', '--message', 'Copy']])
    run(source, 'git', ...words);
  lendModules(source);
  const withoutTools = { ...env, MAMBA_EXE: join(scratch, 'micromamba') };
  packing = spawnSync('npm', ['pack', '--pack-destination', scratch], {
    cwd: source,
    env: withoutTools,
    encoding: 'utf8',
    timeout: 800_000,
  });
  if (packing.status !== 0) throw new Error(`npm pack failed: ${packing.stderr}`);
  tarball = join(
    scratch,
    readdirSync(scratch).find((name) => name.endsWith('.tgz')),
  );
  project = install(join(scratch, 'from-tarball'), '--ignore-scripts', tarball);
});
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

test("from the tarball, with no install script, the README's example runs", () => {
  expect(existsSync(join(installed(project), 'build'))).toBe(false);
  expect(runReadmeExample(project)).toBe('Hello, RDMA\n');
});

test("from a git URL it builds from source, and the README's example runs", () => {
  // The tarball's binary has been through the optimiser, which is half of the compiler's time.
  env.CXXFLAGS = '-O0';
  const folder = install(join(scratch, 'from-git'), `git+file://${source}`);
  expect(existsSync(join(installed(folder), 'build/Release/rdma_verbs.node'))).toBe(true);
  expect(runReadmeExample(folder)).toBe('Hello, RDMA\n');
});

test('without the tools for RHEL 8 and arm64, npm pack says what it left out', () => {
  expect(packing.stderr).toMatch(/x64 and arm64 binaries for glibc 2.28 are left out.*install \S*micromamba/);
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
  expect(run(ROOT, 'npx', 'publint', 'run', '--strict', tarball)).toMatch('All good');
  expect(run(ROOT, 'npx', 'attw', '--no-definitely-typed', tarball)).toMatch('No problems found');
});

describe('where no binary fits', () => {
  const PROBE = `
    const rdma = require('rdma-verbs');
    try { rdma.openDevice(); } catch (error) { console.log(rdma.isAvailable(), rdma.listDevices().length, error.code, error.message); }`;
  let bare;
  beforeAll(() => {
    bare = join(scratch, 'bare');
    cpSync(project, bare, { recursive: true, filter: (path) => !path.endsWith('prebuilds') });
  });
  const node = (script, more) =>
    spawnSync(process.execPath, ['--eval', script], { cwd: bare, env: { ...env, ...more }, encoding: 'utf8' });
  const installScript = "require('./node_modules/rdma-verbs/scripts/install.js');";

  test('missing headers give the package names, and installing and importing succeed', () => {
    const { status, stdout, stderr } = node(installScript + PROBE, { CXX: 'g++ -nostdinc' });
    expect([status, stderr]).toEqual([0, expect.stringMatching(/apt-get install .*libibverbs-dev.*npm rebuild/)]);
    expect(stdout).toMatch(/^false 0 ERR_RDMA_NO_LIBRARY .*npm rebuild rdma-verbs/);
  });

  test.each(['darwin', 'win32'])(
    'when the platform reads as %s, nothing is built and nothing is available',
    (platform) => {
      const pose = `Object.defineProperty(process, 'platform', { value: '${platform}' });`;
      expect(node(pose + installScript + PROBE)).toMatchObject({
        status: 0,
        stderr: '',
        stdout: `false 0 ERR_RDMA_NO_LIBRARY RDMA needs Linux, and this is ${platform}.\n`,
      });
    },
  );
});
