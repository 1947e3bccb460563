// Runs in: managers
// Installs the package with each current package manager, on the newest Node, and moves bytes on the stand-in.
const { cpSync, rmSync, symlinkSync, writeFileSync } = require('node:fs');
const { delimiter, dirname, join } = require('node:path');
const { fromNpm } = require('../../scripts/downloads');
const { NEWER_NODES, nodeOf } = require('../../scripts/environments');
const { variablesFor } = require('../stand-in/profiles');
const { run } = require('../helpers/packing');
const { ROOT, start } = require('../helpers/processes');
const { temporaryFolder } = require('../helpers/guests');
const { advisedCommand, packInto } = require('./packed');

const LIMIT = 900_000;
jest.setTimeout(LIMIT);

const PROGRAMS = ['npm', 'pnpm', 'yarn'];
const npm = { program: 'npm', add: 'npm install', node: 'node', command: 'npx rdma-verbs' };
const pnpm = { program: 'pnpm', add: 'pnpm add', node: 'node', command: 'pnpm exec rdma-verbs' };
const yarn = { program: 'yarn', add: 'yarn add', node: 'yarn node', command: 'yarn rdma-verbs' };
const MANAGERS = {
  'npm 12': { ...npm, release: 'npm@12' },
  'pnpm 11': { ...pnpm, release: 'pnpm@11' },
  'pnpm 12': { ...pnpm, release: 'pnpm@12' },
  "Yarn 4 with Plug'n'Play": { ...yarn, release: '@yarnpkg/cli-dist@4' },
  'Yarn 4 with node_modules': {
    ...yarn,
    release: '@yarnpkg/cli-dist@4',
    settings: { YARN_NODE_LINKER: 'node-modules' },
  },
};

/** npm 12 lists `prepare` for any package that is not from a registry, though only a git URL ever runs it. */
const PREPARE_NOTICE =
  /^.* 1 package had install scripts blocked.*\n.* rdma-verbs@\S+ \(prepare: [^;\n]*\n(npm warn install-scripts.*\n){2}/m;

const scratch = temporaryFolder();
const NODE_FOLDER = dirname(nodeOf(NEWER_NODES.at(-1)));
const SETTINGS = {
  // What npm tells the scripts of this checkout would steer the others too.
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^npm_/.test(name))),
  YARN_NPM_REGISTRY_SERVER: run(ROOT, 'npm', 'config', 'get', 'registry').trim(),
  YARN_ENABLE_TELEMETRY: '0',
  // The optimiser is half of the compiler's time.
  CXXFLAGS: '-O0',
  // The packages that the managers keep go away with the test.
  XDG_DATA_HOME: join(scratch, 'data'),
  YARN_GLOBAL_FOLDER: join(scratch, 'yarn'),
};

let packed;
beforeAll(() => {
  packed = packInto(scratch);
});

describe.each(Object.entries(MANAGERS))('with %s', (_, { release, program, add, node, command, settings }) => {
  const project = temporaryFolder(`rdma-verbs it's a $project `);
  const traps = temporaryFolder();
  let env;

  const shell = (script, cwd = project) => start('sh', ['-c', script], { cwd, env, timeout: LIMIT }).done;

  async function succeed(script, cwd) {
    const { status, stdout, stderr } = await shell(script, cwd);
    if (status !== 0) throw new Error(`${script} ended with ${status}:\n${stdout}${stderr}`);
    return stdout + stderr;
  }

  function hello() {
    const variables = Object.entries(variablesFor('roce')).map(([name, value]) => `${name}='${value}'`);
    return shell(`${variables.join(' ')} ${node} hello.mjs`);
  }

  async function installedFolder() {
    const { stdout } = await shell(`${node} --print "require.resolve('rdma-verbs/package.json')"`);
    return dirname(stdout.trim());
  }

  beforeAll(() => {
    // A host that has only this manager must do.
    for (const other of PROGRAMS.filter((each) => each !== program)) symlinkSync('/bin/false', join(traps, other));
    const PATH = [traps, join(fromNpm(release), 'node_modules/.bin'), NODE_FOLDER, process.env.PATH].join(delimiter);
    env = { ...SETTINGS, ...settings, PATH, TARBALL: packed.tarball, GIT_URL: packed.gitUrl };
    writeFileSync(join(project, 'package.json'), '{ "private": true }');
    cpSync(join(ROOT, 'examples/hello.mjs'), join(project, 'hello.mjs'));
  });

  test('the tarball installs with no script or build to approve, and moves bytes', async () => {
    const output = await succeed(`${add} "rdma-verbs@file:$TARBALL"`);
    expect(output.replace(PREPARE_NOTICE, '')).not.toMatch(/script|buil[dt]/i);
    expect(await hello()).toMatchObject({ status: 0, stdout: 'Hello, RDMA\n' });
    expect(await succeed(`${command} build`)).toMatch('nothing to build');
  });

  test("where no binary fits, the error's command builds one from any folder", async () => {
    rmSync(join(await installedFolder(), 'prebuilds'), { recursive: true });
    const { stderr } = await hello();
    expect(await succeed(advisedCommand(stderr), '/')).toMatch(/^Built /m);
    expect(await hello()).toMatchObject({ status: 0, stdout: 'Hello, RDMA\n' });
  });

  test("so does the manager's own way of running the command", async () => {
    rmSync(join(await installedFolder(), 'build'), { recursive: true });
    expect(await succeed(`${command} build`)).toMatch(/^Built /m);
    expect(await hello()).toMatchObject({ status: 0, stdout: 'Hello, RDMA\n' });
  });

  if (program === 'npm') {
    test('from a git URL, it builds the addon while it installs', async () => {
      await succeed('npm uninstall rdma-verbs');
      await succeed('npm install --allow-git=root "$GIT_URL"');
      expect(await hello()).toMatchObject({ status: 0, stdout: 'Hello, RDMA\n' });
    });
  }
});
