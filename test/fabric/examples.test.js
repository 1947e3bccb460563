// Runs in: fabric
// The examples of docs/fabric.md that ask a subnet.
const { mkdirSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { commandsOf, examplesOf } = require('../helpers/manual');
const { ROOT } = require('../helpers/processes');
const { useSimulator } = require('./simulator');

const simulator = useSimulator();
/** Inside the checkout, where the package's name resolves. */
const FOLDER = join(ROOT, 'build/fabric-examples');
/** ibsim has no queue pairs. */
const SCENE = 'const [endpoint, queuePair] = [{}, { connect: (_, { path }) => console.log(path.serviceLevel) }];';

test.each([
  [1, ''],
  [3, '3\n'],
])('example %d', async (index, stdout) => {
  const file = join(FOLDER, `${index}.mjs`);
  mkdirSync(FOLDER, { recursive: true });
  writeFileSync(file, `${SCENE}\n${examplesOf('docs/fabric.md')[index]}`);
  expect(await simulator.execute('alpha', process.execPath, [file])).toMatchObject({ status: 0, stdout });
});

test('the commands that name a LID', async () => {
  const commands = commandsOf('docs/fabric.md', 'counters', 'path').filter((words) => /--d?lid/.test(words));
  expect(await Promise.all(commands.map((words) => simulator.cli('alpha', ...words)))).toMatchObject([
    { status: 0, stdout: expect.stringContaining('bytesSent') },
    { status: 0, stdout: expect.stringContaining('"serviceLevel":3') },
  ]);
});
