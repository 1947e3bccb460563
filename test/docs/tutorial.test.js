// Runs in: two-hosts
// Follows the tutorial and the README on Soft-RoCE, in a project made from an empty folder. Guests are slow, so one pair
// runs a few of their commands, and programs.test.js the rest. With --all, each also runs as it is written.
const { mkdirSync, readFileSync, symlinkSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { bin, exports: entryPoints, name, version } = require('../../package.json');
const { blocksOf, codeOf, IN_GUEST, savePrograms, STEPS, TUTORIAL } = require('../helpers/manual');
const { ROOT, start } = require('../helpers/processes');
const {
  BOOT_TIMEOUT,
  checksScript,
  HANG_LIMIT,
  readChecks,
  temporaryFolder,
  testWithAll,
} = require('../helpers/guests');

jest.setTimeout(BOOT_TIMEOUT);

const INSTALL = 'npm install rdma-verbs';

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

async function shell(cwd, script) {
  const result = await start('sh', ['-ec', script], { cwd, env, timeout: BOOT_TIMEOUT }).done;
  expect(result).toMatchObject({ status: 0 });
  return result.stdout;
}

beforeAll(async () => {
  // This build stands for the registry's package. It has no scripts, which would build the checkout again.
  mkdirSync(env.PACKAGE);
  writeFileSync(join(env.PACKAGE, 'package.json'), JSON.stringify({ name, version, bin, exports: entryPoints }));
  symlinkSync(join(ROOT, 'dist'), join(env.PACKAGE, 'dist'));
  await shell(scratch, tutorialScripts[0].replace(IN_GUEST, '').replace(INSTALL, 'npm install "$PACKAGE"'));
  savePrograms(project);
});

test('the pages have no code that is left out here', () => {
  const kindsOf = (page) => blocksOf(page).map(({ language }) => language);
  expect(kindsOf('README.md')).toEqual(['sh', 'js', 'js', 'js', 'js', 'sh']);
  // A block without a language is a diagram.
  expect(new Set(kindsOf(TUTORIAL))).toEqual(new Set(['', 'sh', 'js', 'text']));
  expect(cloneScript.match(/^npm \w+|^\S+/gm)).toEqual(['npm start', 'npm test']);
  const others = [...tutorialScripts.slice(1), exampleScript].map((script) => script.replace(IN_GUEST, '').trim());
  expect(others.filter((rest) => rest !== '')).toEqual([INSTALL]);
  expect(STEPS.filter(({ output }) => !output)).toEqual([]);
});

test("apt knows the tutorial's system packages", async () => {
  await shell(scratch, systemPackages.replace('sudo apt-get', 'apt-get --simulate'));
});

describe('in one pair of guests', () => {
  const stepWith = (words) => STEPS.find(({ command }) => command.includes(words));
  // What needs both goes first, while the guests are still in step.
  const shares = [
    { together: stepWith('two-hosts.mjs'), alone: stepWith('example-0.mjs') },
    { together: stepWith('two-hosts.mjs'), alone: stepWith('counters.mjs') },
  ];
  let seen;

  beforeAll(async () => {
    shares.forEach(({ together, alone }, guest) => {
      writeFileSync(
        join(project, `guest-${guest}.sh`),
        checksScript({ together: together.command, alone: alone.command }),
      );
    });
    const options = `--guests 2 --cpus 1 --memlock 8M ${HANG_LIMIT.join(' ')} --writable results`;
    const command = 'sh guest-$RDMA_VERBS_GUEST.sh > results/$RDMA_VERBS_GUEST';
    await shell(project, `npx rdma-verbs vm ${options} -- sh -c '${command}'`);
    seen = [0, 1].map((guest) => readChecks(readFileSync(join(project, `results/${guest}`), 'utf8')));
  });

  const printed = ({ output }) => ({ status: 0, output: expect.stringContaining(output.trimEnd()) });

  test("the tutorial's store serves another host", () => {
    expect(seen.map(({ together }) => together)).toEqual([{ status: 0, output: '' }, printed(shares[1].together)]);
  });

  test("the README's service and the example of counters run", () => {
    expect(seen.map(({ alone }) => alone)).toEqual(shares.map(({ alone }) => printed(alone)));
  });
});

for (const { line, output } of STEPS) {
  testWithAll(line, async () => expect(await shell(project, line)).toMatch(output));
}

describe('the commands of docs/vm.md', () => {
  const commands = codeOf('docs/vm.md', 'sh').flatMap(
    (script) => script.match(/^npx rdma-verbs vm ([^'\n]|'[^']*')*/gm) ?? [],
  );
  const hello = STEPS.find(({ command }) => command.includes('example-0.mjs')).output;
  const outputs = [hello, hello, hello, /fetchAdd +supported/, /^192\.0\.2\.1\n192\.0\.2\.1\n$/];

  commands.forEach((command, index) => {
    testWithAll(command, async () => {
      const setUp = `
        cp example-0.mjs example.mjs
        npm pkg set scripts.test='node example.mjs'
        echo 'console.log(process.argv[2])' | tee server.js > client.js
        USER=$(id -un)`;
      expect(await shell(project, `${setUp}\n${command}`)).toMatch(outputs[index]);
    });
  });
});

// The README's other command is the one that runs this test.
testWithAll('npm start', async () => expect(await shell(ROOT, cloneScript.split('\n')[0])).toMatch('all checked'));
