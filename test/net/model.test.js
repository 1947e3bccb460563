// Runs in: simulated, rxe (--all), siw (--all)
// Random lives of a pair of sockets. `node:net` plays each too, and says which bytes must arrive and who must hear of
// a loss.
const { randomBytes } = require('node:crypto');
const { setImmediate: nextTurn, setTimeout: delay } = require('node:timers/promises');
const fc = require('fast-check');
const { driver } = require('../helpers/drivers');
const { next, useSockets } = require('../helpers/sockets');
const { testWithSeeds } = require('../helpers/seeds');

const ours = useSockets(require('../helpers/with-setup').withSetup(require('rdma-verbs/net')));
const model = useSockets(require('node:net'));

// With --all there are ten times as many lives.
jest.setTimeout(600_000);

const STREAM = randomBytes(8 * 1024 * 1024);
const runs = (count) => (process.env.RDMA_VERBS_WHOLE ? 10 * count : count);
const WEIGHTS = { write: 8, burst: 2, cork: 1, uncork: 1, pause: 3, resume: 1, end: 2, destroy: 2, reset: 1, unref: 1 };

function lives(sizes) {
  const actions = Object.entries(WEIGHTS).flatMap(([name, weight]) => Array(weight).fill(name));
  const step = fc.record({
    side: fc.constantFrom(0, 1),
    action: fc.constantFrom(...actions),
    size: fc.constantFrom(...sizes),
    // Whether the side's next step comes in the same tick.
    hurried: fc.boolean(),
  });
  return fc.record({
    halfOpen: fc.tuple(fc.boolean(), fc.boolean()),
    pauseOnConnect: fc.boolean(),
    steps: fc.array(step, { minLength: 2, maxLength: 10 }),
  });
}

/**
 * The stand-in and the kernel's loopback work within the call, so there a step's effects take turns, and no time. On a
 * real driver the pause only varies the order of events, and no rule depends on it.
 */
async function takeTurns() {
  if (!driver.standIn) await delay(10);
  for (let turn = 0; turn < 20; turn++) await nextTurn();
}

const countIdentifiers = () => require('../stand-in/control').standIn.counts().identifiers;
let identifiersOfOthers;
beforeAll(() => void (identifiersOfOthers = driver.standIn && countIdentifiers()));

/**
 * A reset is the one step that another thread can hold up. The peer hears of it when the identifier is destroyed, and
 * the thread that connected may not have let go of that yet. The peer then destroys its own.
 */
async function resetHasArrived() {
  while (countIdentifiers() > identifiersOfOthers) await delay(1);
}

function observe(socket) {
  const seen = { written: 0, confirmed: 0, pending: 0, chunks: [], ended: false, finished: false, left: false };
  socket.on('data', (chunk) => seen.chunks.push(chunk));
  socket.on('end', () => (seen.ended = true)).on('finish', () => (seen.finished = true));
  socket.on('error', (error) => (seen.error = error));
  const write = (size) => {
    if (!socket.writable) return;
    const end = (seen.written += size);
    seen.pending++;
    socket.write(STREAM.subarray(end - size, end), (error) => {
      seen.pending--;
      if (!error) seen.confirmed = end;
    });
  };
  const leave = (method) => {
    seen.left ||= !socket.destroyed;
    seen.cutItsEnd ||= !socket.destroyed && socket.writableEnded && !socket.writableFinished;
    if (!socket.destroyed) socket[method]();
  };
  const actions = {
    write,
    burst: (size) => Array.from({ length: 20 }, () => write(Math.ceil(size / 20))),
    cork() {
      seen.corkedEarlierWrites ||= socket.writableCorked === 0 && socket.writableLength > 0;
      socket.cork();
    },
    destroy: () => leave('destroy'),
    // node:net cannot reset while it shuts down.
    reset: () => socket.writableEnded || ((seen.reset = !socket.destroyed || seen.reset), leave('resetAndDestroy')),
  };
  return {
    seen,
    closed: next(socket, 'close'),
    act: (name, size) => (actions[name] ? actions[name](size) : socket[name]()),
  };
}

async function play(lab, { halfOpen, pauseOnConnect, steps }) {
  const [client, accepted, server] = await lab.pair(
    { allowHalfOpen: halfOpen[0] },
    { allowHalfOpen: halfOpen[1], pauseOnConnect },
  );
  server.close();
  const ends = [client, accepted].map(observe);
  const settle = async () => {
    if (lab === ours && driver.standIn && ends.some(({ seen }) => seen.reset)) await resetHasArrived();
    await takeTurns();
  };
  await settle();
  for (const [index, { side, action, size, hurried }] of steps.entries()) {
    ends[side].act(action, size);
    if (!hurried || steps[index + 1]?.side !== side) await settle();
  }
  for (const action of ['resume', 'end']) {
    for (const { act } of ends) await settle(act(action));
  }
  await Promise.all(ends.map(({ closed }) => closed));
  await settle();
  return ends.map(({ seen }) => ({ ...seen, received: Buffer.concat(seen.chunks) }));
}

/** The rules that hold whatever the timing. */
function brokenRules(writer, reader) {
  const { length } = reader.received;
  const whole = length === writer.written;
  const rules = {
    'what arrives is what was written': reader.received.equals(STREAM.subarray(0, Math.min(length, writer.written))),
    'every callback fires once': writer.pending === 0,
    'an end comes after every write that succeeded': !reader.ended || length >= writer.confirmed,
    'finish means that all can be read': !writer.finished || reader.left || whole,
    'a write that succeeded outlasts destroy': writer.reset || reader.left || length >= writer.confirmed,
    'a socket closes by its end, an error or its own will': reader.ended || reader.error || reader.left,
    'only a side that leaves causes an error': !writer.error || reader.left,
    'an error needs a loss or a reset': !writer.error || !whole || reader.reset,
  };
  return Object.keys(rules).filter((rule) => !rules[rule]);
}

function expectTheRules(ends) {
  expect([brokenRules(ends[0], ends[1]), brokenRules(ends[1], ends[0])]).toEqual([[], []]);
}

function check(seed, sizes, numRuns, predicate) {
  return fc.assert(fc.asyncProperty(lives(sizes), predicate), { seed, numRuns, endOnFailure: !driver.standIn });
}

/** The sides that heard nothing of a loss that node:net reports. */
function unwarned(actual, expected) {
  return [0, 1].filter((side) => {
    const lost = actual[1 - side].received.length < actual[side].written || actual[1 - side].reset;
    // After an end the peer owes no reading. node:net takes back an end that `destroy` follows at once, and ours do not.
    if (expected[1 - side].cutItsEnd) return false;
    return expected[side].error && lost && actual[side].error === undefined;
  });
}

// Only where steps can be kept apart is there one right answer. The writes fit either side's buffers.
if (driver.name === 'stand-in-roce') {
  testWithSeeds('no byte that node:net delivers is lost, and no loss that it reports goes unheard', 1, (seed) =>
    check(seed, [1, 100, 249, 3000, 10_000], runs(200), async (life) => {
      const [expected, actual] = [await play(model, life), await play(ours, life)];
      expectTheRules(actual);
      for (const side of [0, 1]) {
        // Writes can wait for a narrow window to grow. A reset drops those, and a cork holds them back as any stream's
        // does, so there only what was confirmed has left.
        const { reset, corkedEarlierWrites, confirmed } = actual[1 - side];
        const due = Math.min(expected[side].received.length, reset || corkedEarlierWrites ? confirmed : Infinity);
        expect(actual[side].received.length).toBeGreaterThanOrEqual(due);
      }
      expect(unwarned(actual, expected)).toEqual([]);
    }),
  );
}

testWithSeeds('the rules hold with writes larger than the window too', 1, (seed) =>
  check(seed, [1, 249, 20_000, 70_000, 200_000], runs(driver.standIn ? 130 : 10), async (life) =>
    expectTheRules(await play(ours, life)),
  ),
);
