// Runs in: rxe (--all)
// The manual's commands, as they are written. fabric/examples has those that ask a subnet, and tutorial.test.js those
// that start a guest.
const { mkdtempSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { ADDRESS, DEVICE } = require('../helpers/drivers');
const { commandsOf, GUIDES } = require('../helpers/manual');
const { CLI, startNode } = require('../helpers/processes');

const TIME_LIMIT = 400_000;
const cwd = mkdtempSync(join(tmpdir(), 'commands-'));
afterAll(() => rmSync(cwd, { recursive: true }));

const linesOf = (...names) =>
  new Set(GUIDES.flatMap((page) => commandsOf(page, ...names)).map((words) => words.join(' ')));

function run(line) {
  const words = line.replace('mlx5_0', DEVICE).replace('192.0.2.1', ADDRESS).split(' ');
  return startNode([CLI, ...words], { cwd, timeout: TIME_LIMIT });
}

const SUCCESS = { status: 0, stdout: expect.stringMatching(/\w/) };

test.each([...linesOf('info', 'probe', 'doctor', 'counters')].filter((line) => !line.includes('--lid')))(
  'rdma-verbs %s',
  async (line) => expect(await run(line).done).toMatchObject(SUCCESS),
  TIME_LIMIT,
);

test.each(['ping', 'bench'])(
  'both sides of rdma-verbs %s',
  async (name) => {
    const [serverLine, clientLine] = linesOf(name);
    const server = run(serverLine);
    try {
      await server.printed(/Listening/);
      expect(await run(clientLine).done).toMatchObject(SUCCESS);
      expect(await server.done).toMatchObject({ status: 0 });
    } finally {
      server.child.kill();
    }
  },
  TIME_LIMIT,
);
