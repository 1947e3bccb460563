// Follows the tutorial and the README on Soft-RoCE, in a project made from an empty folder. A boot is slow, so the
// commands that they give to `vm` share one pair of guests. With --all, each also runs exactly as it is written.
const { mkdirSync, readFileSync, symlinkSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { bin, exports: entryPoints, name, version } = require('../../package.json');
const { blocksOf, codeOf, promisedOutput } = require('../support/manual');
const { ROOT, start } = require('../support/processes');
const { BOOT_TIMEOUT, checksScript, readChecks, temporaryFolder, testWithAll } = require('../vm/runner');

jest.setTimeout(BOOT_TIMEOUT);

const TUTORIAL = 'docs/tutorial.md';
const INSTALL = 'npm install rdma-verbs';
const IN_GUEST = /^npx rdma-verbs vm (.*?)-- (.*?)(?: +#.*)?$/m;

const scratch = temporaryFolder();
const project = join(scratch, 'file-store');
const env = {
  // What npm and jest tell this checkout's processes must not reach another project.
  ...Object.fromEntries(Object.entries(process.env).filter(([key]) => !/^(npm_|FORCE_COLOR)/.test(key))),
  npm_config_offline: 'true',
  npm_config_yes: 'false',
  PACKAGE: join(scratch, 'package'),
};

const [systemPackages, ...tutorialScripts] = codeOf(TUTORIAL, 'sh');
const [cloneScript, exampleScript] = codeOf('README.md', 'sh');
const examples = codeOf('README.md', 'js').map((code, index) => ({ file: `example-${index}.mjs`, code }));
const counters = { file: 'counters.mjs', code: codeOf('docs/fabric.md', 'js')[0] };

function stepOf(script, output) {
  const [line, options, command] = IN_GUEST.exec(script);
  return { line, command, output, bothGuests: options.includes('--guests 2') };
}

const exampleStep = (file, output) => stepOf(exampleScript.replaceAll('example.mjs', file), output);
const steps = [
  ...tutorialScripts.map((script, index) => stepOf(script, codeOf(TUTORIAL, 'text')[index])),
  ...examples.map(({ file, code }) => exampleStep(file, promisedOutput(code))),
  exampleStep(counters.file, ' packets sent, '),
];

async function outputOf(cwd, program, ...words) {
  const result = await start(program, words, { cwd, env, timeout: BOOT_TIMEOUT }).done;
  expect(result).toMatchObject({ status: 0 });
  return result.stdout;
}

const shell = (cwd, script) => outputOf(cwd, 'sh', '-ec', script);

beforeAll(async () => {
  // This build stands for the registry's package. It has no scripts, which would build the checkout again.
  mkdirSync(env.PACKAGE);
  writeFileSync(join(env.PACKAGE, 'package.json'), JSON.stringify({ name, version, bin, exports: entryPoints }));
  symlinkSync(join(ROOT, 'dist'), join(env.PACKAGE, 'dist'));
  await shell(scratch, tutorialScripts[0].replace(IN_GUEST, '').replace(INSTALL, 'npm install "$PACKAGE"'));

  const programs = codeOf(TUTORIAL, 'js').map((code) => ({ file: /^\/\/ (\S+)\n/.exec(code)[1], code }));
  for (const { file, code } of [...programs, ...examples, counters]) writeFileSync(join(project, file), code);
});

test('the pages have no code that is left out here', () => {
  const kindsOf = (page) => blocksOf(page).map(({ language }) => language);
  expect(kindsOf('README.md')).toEqual(['sh', 'js', 'js', 'js', 'sh']);
  // A block without a language is a diagram.
  expect(new Set(kindsOf(TUTORIAL))).toEqual(new Set(['', 'sh', 'js', 'text']));
  expect(cloneScript.match(/^npm \w+|^\S+/gm)).toEqual(['npm start', 'npm test']);
  const others = [...tutorialScripts.slice(1), exampleScript].map((script) => script.replace(IN_GUEST, '').trim());
  expect(others.filter((rest) => rest !== '')).toEqual([INSTALL]);
  expect(steps.filter(({ output }) => !output)).toEqual([]);
});

test("apt knows the tutorial's system packages", async () => {
  await shell(scratch, systemPackages.replace('sudo apt-get', 'apt-get --simulate'));
});

describe('in one pair of guests', () => {
  let seen;
  beforeAll(async () => {
    const alone = steps.filter(({ bothGuests }) => !bothGuests);
    const together = steps.filter(({ bothGuests }) => bothGuests);
    mkdirSync(join(project, 'results'));
    for (const guest of [0, 1]) {
      // Those that need both go first, while the guests are still in step.
      const share = [...together, ...alone.filter((_, index) => index % 2 === guest)];
      const checks = Object.fromEntries(share.map((step) => [steps.indexOf(step), step.command]));
      writeFileSync(join(project, `guest-${guest}.sh`), checksScript(checks));
    }
    const options = '--guests 2 --cpus 1 --memlock 8M --timeout 400 --writable results';
    const command = 'sh guest-$RDMA_VERBS_GUEST.sh > results/$RDMA_VERBS_GUEST';
    await shell(project, `npx rdma-verbs vm ${options} -- sh -c '${command}'`);
    seen = [0, 1].map((guest) => readChecks(readFileSync(join(project, `results/${guest}`), 'utf8')));
  });

  test.each(steps.map((step, index) => ({ ...step, index })))('$command', ({ index, output, bothGuests }) => {
    const results = seen.flatMap((checks) => checks[index] ?? []);
    expect(results).toMatchObject(Array(bothGuests ? 2 : 1).fill({ status: 0 }));
    expect(`\n${results.at(-1).output}\n`).toMatch(output);
  });
});

for (const { line, output } of steps) {
  testWithAll(line, async () => expect(await shell(project, line)).toMatch(output));
}

// The README's other command is the one that runs this test.
testWithAll('npm start', async () => expect(await shell(ROOT, cloneScript.split('\n')[0])).toMatch('all checked'));
