// Runs in: portable
// Bundles a program, ships the bundle alone, and then does what its error says.
const { spawnSync } = require('node:child_process');
const { cpSync, mkdirSync, readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { fromNpm } = require('../../scripts/downloads');
const { install, run } = require('../helpers/packing');
const { checksScript, readChecks, ROOT, runVm, temporaryFolder } = require('../helpers/guests');
const { portableTarball } = require('./tarball');

jest.setTimeout(1_500_000);

const [project, shipped] = [temporaryFolder(), temporaryFolder()];
const ESBUILD = join(ROOT, 'node_modules/.bin/esbuild');

const BODY = `
  const reason = whyUnavailable();
  if (reason) {
    console.log(isAvailable(), reason instanceof RdmaError, reason.code, reason.reason, reason.message);
  } else {
    const host = process.env.RDMA_VERBS_ADDRESS;
    const server = createServer((socket) => socket.end('Hello, bundle')).listen(0, host, () => {
      connect(server.address().port, host).on('end', () => server.close()).pipe(process.stdout);
    });
  }`;
const IMPORTS = {
  '{ isAvailable, RdmaError, whyUnavailable }': 'rdma-verbs',
  '{ connect, createServer }': 'rdma-verbs/net',
};
const SOURCES = {
  'main.mjs': (names, entry) => `import ${names} from '${entry}';`,
  'main.cjs': (names, entry) => `const ${names} = require('${entry}');`,
};

function esbuild(format, folder, ...more) {
  const output = join(folder, format === 'esm' ? 'main.mjs' : 'main.cjs');
  const source = format === 'esm' ? 'main.mjs' : 'main.cjs';
  run(project, ESBUILD, source, '--bundle', '--platform=node', `--format=${format}`, `--outfile=${output}`, ...more);
  return output;
}

function ncc(source, folder, ...more) {
  const program = join(fromNpm('@vercel/ncc@0.45'), 'node_modules/.bin/ncc');
  run(project, program, 'build', source, '--no-cache', '--out', folder, ...more);
  return join(folder, source.replace('main', 'index'));
}

const outputOf = (bundle) => spawnSync(process.execPath, [bundle], { encoding: 'utf8' }).stdout;
const beside = (name) => join(project, 'output', name);
const alone = (name) => join(shipped, name);

function adviceOf(bundle, pattern) {
  const output = outputOf(bundle);
  expect(output).toMatch(/^false true ERR_RDMA_NO_LIBRARY bundled rdma-verbs \S+ was bundled into /);
  expect(output).toMatch(pattern);
  return pattern.exec(output).slice(1);
}

/** Each makes a bundle that must move bytes. */
const BUNDLES = {
  ...Object.fromEntries(
    ['cjs', 'esm'].flatMap((format) =>
      Object.entries({
        'beside the package': () => esbuild(format, beside(format)),
        'alone, after installing the package as the error says': () => {
          const bundle = esbuild(format, alone(`${format}-installed`));
          const [version, folder] = adviceOf(bundle, /`npm install rdma-verbs@(\S+)` in (\S+),/);
          expect(version).toBe(require('../../package.json').version);
          install(folder, '--ignore-scripts', portableTarball());
          return bundle;
        },
        'alone, after copying the binaries as the error says': () => {
          const bundle = esbuild(format, alone(`${format}-copied`), '--minify');
          const [folder, source] = adviceOf(bundle, / in (\S+), or copy (\S+) there/);
          cpSync(join(project, source), join(folder, 'prebuilds'), { recursive: true });
          return bundle;
        },
        'with the setting that the error gives': () => {
          const [setting] = adviceOf(esbuild(format, alone(`${format}-setting`)), /esbuild `(.*?)`/);
          return esbuild(format, beside(`${format}-external`), setting);
        },
      }).map(([name, make]) => [`esbuild, ${format}, ${name}`, make]),
    ),
  ),
  'ncc, CommonJS, alone': () => ncc('main.cjs', alone('ncc-cjs')),
  'ncc, an ES module, alone': () => ncc('main.mjs', alone('ncc-esm')),
  'ncc, with the setting that the error gives': () => {
    const [setting] = adviceOf(esbuild('cjs', alone('ncc-setting')), /ncc `(.*?)`/);
    return ncc('main.cjs', beside('ncc-external'), ...setting.split(' '));
  },
};

let results;
beforeAll(async () => {
  install(project, '--ignore-scripts', portableTarball());
  for (const [name, line] of Object.entries(SOURCES)) {
    const lines = Object.entries(IMPORTS).map(([names, entry]) => line(names, entry));
    writeFileSync(join(project, name), lines.join('\n') + BODY);
  }
  const commands = Object.entries(BUNDLES).map(([name, make]) => [name, `node '${make()}'`]);
  const script = checksScript(Object.fromEntries(commands));
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: undefined };
  results = readChecks((await runVm(['--cpus', '1', '--', 'sh', '-c', script], { cwd: shipped, env })).stdout);
});

test.each(Object.keys(BUNDLES))('%s: it moves bytes', (name) => {
  expect(results[name]).toEqual({ status: 0, output: 'Hello, bundle' });
});

test("a bundle refuses another release's binary", () => {
  const folder = alone('other-release');
  mkdirSync(folder);
  cpSync(join(project, 'node_modules'), join(folder, 'node_modules'), { recursive: true });
  const manifest = join(folder, 'node_modules/rdma-verbs/package.json');
  writeFileSync(manifest, JSON.stringify({ ...JSON.parse(readFileSync(manifest, 'utf8')), version: '0.0.1' }));
  adviceOf(esbuild('esm', folder), /the one that is installed beside it is 0\.0\.1/);
});

test('bundlers get every export of every entry point', () => {
  const entries = Object.entries(require('../../package.json').exports).filter(([path]) => path !== './package.json');
  for (const [path] of entries) {
    const entry = join('rdma-verbs', path);
    writeFileSync(join(project, 'names.mjs'), `import * as all from '${entry}'; console.log(Object.keys(all).join());`);
    run(project, ESBUILD, 'names.mjs', '--bundle', '--platform=node', '--format=esm', '--outfile=output/names.mjs');
    const names = outputOf(beside('names.mjs')).trim().split(',');
    expect(names.sort()).toEqual(['default', ...Object.keys(require(entry))].sort());
  }
});
