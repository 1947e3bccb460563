// Runs in: simulated, rxe (--all), siw (--all)
// What the library holds on to, and how it bears with the process around it.
const { useDevice } = require('../helpers/device');
const { startNode } = require('../helpers/processes');

const lab = useDevice();
let results;

// One process for all, since each costs a guest seconds.
beforeAll(async () => {
  const names = ['signals', 'aborted', 'memory', 'fakeTimers', 'closing'];
  const ended = await startNode(['--no-warnings', 'test/binding/surroundings.js', ...names], { timeout: 170_000 }).done;
  expect(ended).toMatchObject({ status: 0, stderr: '' });
  results = JSON.parse(ended.stdout);
}, 180_000);

test('the signal of an operation that has settled is let go', () => expect(results.signals).toBe(0));

test('an operation that was aborted while it waited is let go', () => expect(results.aborted).toBe(0));

test('memory that nobody was given is freed as it is closed, and the rest does not pile up', () => {
  expect(results.memory.untouched).toBeLessThan(32);
  expect(results.memory.handedOut).toBeLessThan(250);
});

test('bytes that only the device has put into a region outlive it', async () => {
  const [a] = await lab.pair();
  const source = lab.random(5000, { remoteRead: true });
  const [filled, written, untouched] = [lab.target(5000), lab.target(5000), lab.target(5000)];
  await Promise.all([a.write(source, written.remote()), a.read(filled, source.remote())]);
  lab.domain.close();
  expect([filled.buffer, written.buffer, untouched.buffer]).toEqual([source.buffer, source.buffer, Buffer.alloc(5000)]);
});

test("promises and batches go on under node:test's fake timers", () => expect(results.fakeTimers).toBe(400));

test("promises and events go on under jest's fake timers", async () => {
  const completionQueue = lab.device.createCompletionQueue({ busyPoll: 10 });
  const [a] = await lab.pair({ completionQueue });
  const [source, sink] = [lab.random(200, { remoteRead: true }), lab.target(200)];
  jest.useFakeTimers();
  try {
    for (let at = 0; at < 200; at++) await a.read(sink.slice(at, at + 1), source.remote(at));
    await new Promise((resolve) => a.once('close', resolve).close());
  } finally {
    jest.useRealTimers();
  }
  expect(sink.buffer).toEqual(source.buffer);
});

test('whatever is pending at a close is rejected, and counts as handled', () => {
  expect(results.closing).toEqual({ unhandled: [], unsettled: [] });
});
