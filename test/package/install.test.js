// Installs the package as users do, in empty folders outside the checkout, from a copy of the working tree.
const { execFileSync, spawnSync } = require('node:child_process');
const {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { ROOT } = require('../support/processes');

jest.setTimeout(900_000);

const scratch = mkdtempSync(join(tmpdir(), 'rdma-verbs-package-'));
const source = join(scratch, 'source');
const installed = (project) => join(project, 'node_modules/rdma-verbs');
// What npm tells the scripts of this checkout must not reach another project.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(package|lifecycle|config_(local_)?prefix)/.test(name)),
);
const run = (cwd, program, ...words) =>
  execFileSync(program, words, { cwd, env, encoding: 'utf8', stdio: 'pipe', timeout: 800_000 });
let tarball, project;

function install(name, ...words) {
  const folder = join(scratch, name);
  mkdirSync(folder);
  writeFileSync(join(folder, 'package.json'), '{ "private": true }');
  run(folder, 'npm', 'install', '--prefer-offline', '--no-audit', ...words);
  return folder;
}

function runReadmeExample(folder) {
  writeFileSync(join(folder, 'example.mjs'), readFileSync(join(ROOT, 'examples/hello.mjs')));
  return run(folder, 'npx', 'rdma-verbs', 'vm', '--', 'node', 'example.mjs');
}

beforeAll(() => {
  for (const file of run(ROOT, 'git', 'ls-files', '--cached', '--others', '--exclude-standard').trim().split('\n')) {
    if (existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(source, file));
  }
  const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid'];
  for (const words of [['init'], ['add', '.'], [...identity, 'commit', '--message', 'Copy']])
    run(source, 'git', ...words);
  symlinkSync(join(ROOT, 'node_modules'), join(source, 'node_modules'));
  run(source, 'npm', 'pack', '--pack-destination', scratch);
  tarball = join(
    scratch,
    readdirSync(scratch).find((name) => name.endsWith('.tgz')),
  );
  project = install('from-tarball', '--ignore-scripts', tarball);
});
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

test("from the tarball, with no install script, the README's example runs", () => {
  expect(existsSync(join(installed(project), 'build'))).toBe(false);
  expect(runReadmeExample(project)).toBe('Hello, RDMA\n');
});

test("from a git URL it builds from source, and the README's example runs", () => {
  const folder = install('from-git', `git+file://${source}`);
  expect(existsSync(join(installed(folder), 'build/Release/rdma_verbs.node'))).toBe(true);
  expect(runReadmeExample(folder)).toBe('Hello, RDMA\n');
});

test('the binary needs nothing newer than rdma-core 39 and Ubuntu 22.04 have, and nothing private', () => {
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
  const headers = run(prebuilds, 'objdump', '--private-headers', binary);
  const versions = [...headers.matchAll(/^ +0x\w+ 0x\w+ \d+ ([A-Z]+)_(\S+)$/gm)];
  const isAllowed = ([, library, version]) =>
    /^\d/.test(version) && version.localeCompare(CEILINGS[library] ?? '', 'en', { numeric: true }) <= 0;
  expect(versions.map(([, library]) => library)).toEqual(expect.arrayContaining(['IBVERBS', 'RDMACM', 'GLIBC']));
  expect(versions.filter((version) => !isAllowed(version)).map(([line]) => line)).toEqual([]);
  expect(headers).not.toMatch(/NEEDED +libibumad/);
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
    expect([status, stderr]).toEqual([0, expect.stringMatching(/libibverbs-dev.*\n.*rdma-core-devel/)]);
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
