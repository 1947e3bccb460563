// Runs in: rxe (--all), siw (--all)
// It starts four processes, so only `--all` runs it. shared-port.test.js has the same logic with threads.
const { startNode } = require('../helpers/processes');

test("two workers share 200 connections, and killing either, the port's owner too, loses only its own", async () => {
  const { stdout, stderr } = await startNode(['test/transport/cluster.js', '7480', '200'], { timeout: 400_000 }).done;
  expect(stderr).toBe('');
  expect(JSON.parse(stdout)).toEqual({
    shared: { 1: 100, 2: 100 },
    withoutOwner: { ECONNRESET: 100, 2: 100 },
    afterOwner: { 2: 4 },
    replaced: { 2: 2, 3: 2 },
    withoutMember: { ECONNRESET: 2, 2: 2 },
    afterMember: { 2: 4 },
    status: 0,
  });
}, 420_000);
