// Random sequences of public calls, right and wrong, checked against a model of what must be closed and of every byte.
const assert = require('node:assert/strict');
const { setTimeout: delay } = require('node:timers/promises');
const fc = require('fast-check');
const { openDevice } = require('rdma-verbs');
const { connections } = require('../helpers/device');
const { DEVICE, driver } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');
const { MemoryModel } = require('./misuse-memory');
const { call, reenter, REQUEST_STEPS } = require('./misuse-requests');

const NONSENSE = [
  undefined,
  null,
  NaN,
  -1,
  2 ** 53,
  0.5,
  1n,
  '',
  'rc',
  {},
  [],
  [null],
  () => {},
  Symbol.iterator,
  Buffer.alloc(3),
];
const EXPECTED_ERRORS = ['RdmaError', 'RangeError', 'AbortError', 'Sabotage'];
const SETTLING_TIME = 30_000;

/** What one sequence has made. Each object is listed with the parents whose closing must close it. */
class World {
  objects = [];
  pending = new Set();
  surprises = [];
  model = new MemoryModel();
  /** The batch requests, by their IDs. */
  staged = [];

  add(kind, object, ...parents) {
    this.objects.push({ kind, object, parents: parents.filter((parent) => parent?.close) });
    return object;
  }

  /** Takes the step's next number. Now and then an argument is nonsense, or an object of the wrong kind. */
  pick(kind, numbers) {
    const number = numbers.shift() ?? 0;
    if (number % 23 === 22) return NONSENSE[number % NONSENSE.length];
    const choices = this.objects.filter((entry) => number % 29 === 28 || entry.kind === kind);
    // Recent objects more often, since they are more likely open.
    return choices.at(-1 - (number % (number % 2 ? 2 : choices.length)))?.object;
  }

  judge(error) {
    // The library's own TypeErrors say what was expected; V8's mean that a bad value got through.
    const own = error.name === 'TypeError' && /^(Expected|To go from) /.test(error.message);
    if (!own && !EXPECTED_ERRORS.includes(error.name)) this.surprises.push(error);
  }

  reenter(queuePair, number) {
    reenter(this, queuePair, number);
  }

  track(promise) {
    const tracked = promise.catch((error) => this.judge(error)).finally(() => this.pending.delete(tracked));
    this.pending.add(tracked);
  }
}

const STEPS = {
  ...REQUEST_STEPS,
  device: (world) => world.add('device', openDevice(DEVICE)),
  domain(world, pick) {
    const device = pick('device');
    if (device?.createProtectionDomain) world.add('domain', device.createProtectionDomain(), device);
  },
  completionQueue(world, pick, [number]) {
    const device = pick('device');
    const options = { depth: 32 + (number % 64), mode: number % 2 ? 'manual' : 'promise' };
    if (device?.createCompletionQueue) world.add('completionQueue', device.createCompletionQueue(options), device);
  },
  region(world, pick, [size, rights]) {
    const domain = pick('domain');
    const options = {
      remoteRead: rights % 5 > 0,
      remoteWrite: rights % 7 > 0,
      remoteAtomic: true,
      windowBinding: !driver.iwarp,
    };
    if (!domain?.allocate) return;
    const length = [64, 12_000, 40_000, 200_000][size % 4];
    const granted = rights % 4 ? options : {};
    const region = size % 3 ? domain.allocate(length, granted) : domain.register(Buffer.alloc(length), granted);
    world.add('region', world.model.add(region, granted), domain);
  },
  sharedReceiveQueue(world, pick) {
    const domain = pick('domain');
    if (domain?.allocate) world.add('sharedReceiveQueue', domain.createSharedReceiveQueue({ depth: 4 }), domain);
  },
  window(world, pick, [number]) {
    const domain = pick('domain');
    if (domain?.allocate) world.add('window', domain.createMemoryWindow({ type: 1 + (number % 2) }), domain);
  },
  async pair(world, pick, [number]) {
    const protectionDomain = pick('domain');
    if (!protectionDomain?.allocate) return;
    const shared = {
      completionQueue: number % 3 === 0 ? pick('completionQueue') : undefined,
      sharedReceiveQueue: number % 5 === 1 ? pick('sharedReceiveQueue') : undefined,
    };
    const options = [
      { sendDepth: 4, receiveDepth: 4 },
      { sendDepth: 4, receiveDepth: shared.sharedReceiveQueue ? undefined : 4, ...shared },
    ];
    let pair;
    if (driver.iwarp || number % 4 === 0) {
      const controller = new AbortController();
      const ends = await connections(
        ...options.map((each) => ({ ...each, protectionDomain, signal: controller.signal })),
      ).finally(() => controller.abort());
      pair = ends.map((end) => world.add('connection', end, end.queuePair).queuePair);
    } else {
      const type = ['rc', 'rc', 'rc', 'uc', 'ud'][number % 5];
      pair = options.map((each) => protectionDomain.createQueuePair({ ...each, type }));
      if (type !== 'ud')
        pair.forEach((queuePair, side) => queuePair.connect(pair[1 - side].endpoint, { ackTimeout: 10 }));
    }
    for (const queuePair of pair)
      world.add('queuePair', queuePair, protectionDomain, queuePair.completionQueue, queuePair.sharedReceiveQueue);
  },
  modify: (world, pick, [number]) =>
    call(pick('queuePair'), 'modify', { state: ['error', 'reset', 'init'][number % 3] }),
  connect: (world, pick) => call(pick('queuePair'), 'connect', pick('queuePair')?.endpoint, { ackTimeout: 10 }),
  disconnect: (world, pick) => world.track(Promise.resolve(call(pick('connection'), 'disconnect'))),
  close: (world, pick, [number]) => world.objects.at(-1 - (number % world.objects.length))?.object.close(),
  drop: (world, pick, [number]) =>
    void world.objects.splice(
      number % world.objects.length,
      world.objects[number % world.objects.length]?.kind === 'device' ? 0 : 1,
    ),
  collect: () => collectGarbage(1),
  yield: (world, pick, [number]) => delay(number % 4),
};
const WEIGHTS = { post: 36, yield: 18, batch: 12, close: 6, region: 6, pair: 6, poll: 6, drop: 4, rebind: 4 };

const step = fc.tuple(
  fc.oneof(
    ...Object.keys(STEPS).map((name) => ({
      arbitrary: fc.constant(name),
      weight: WEIGHTS[name] ?? (name === 'collect' ? 1 : 2),
    })),
  ),
  fc.array(fc.noBias(fc.nat(9999)), { minLength: 12, maxLength: 12 }),
);
const OPENING = [
  ['device', []],
  ['domain', [0]],
  ['completionQueue', [1, 0, 0]],
  ['sharedReceiveQueue', [0]],
  ['region', [2, 1, 0]],
  ['region', [3, 1, 0]],
  ['window', [1, 0, 0]],
  ['pair', [3, 0, 0]],
  ['pair', [2, 0, 0]],
];

async function play(steps) {
  const world = new World();
  try {
    for (const [name, numbers] of [...OPENING, ...steps]) {
      const supply = numbers.slice(2, 7);
      try {
        const waiting = STEPS[name](world, (kind) => world.pick(kind, supply), numbers, numbers.slice(7));
        if (waiting?.then) await waiting;
      } catch (error) {
        world.judge(error);
      }
      for (const { kind, object, parents } of world.objects) {
        assert.ok(
          object.closed || !parents.some(({ closed }) => closed),
          `a ${kind} outlived its parent after ${name}`,
        );
      }
    }
  } finally {
    for (const { kind, object } of world.objects) if (kind === 'device') object.close();
  }
  await Promise.race([Promise.all(world.pending), delay(SETTLING_TIME, undefined, { ref: false })]);
  assert.equal(world.pending.size, 0, 'a promise never settled');
  assert.deepEqual(
    world.objects.filter(({ object }) => !object.closed),
    [],
  );
  if (world.surprises.length > 0) throw world.surprises[0];
  return world.model.check();
}

/** Plays `runs` sequences, and returns how many operations were seen to move their bytes. */
async function misuse({ seed, runs }) {
  let moved = 0;
  const sequences = fc.array(step, { minLength: 20, maxLength: 80, size: 'max' });
  await fc.assert(
    fc.asyncProperty(sequences, async (steps) => void (moved += await play(steps))),
    { seed, numRuns: runs, endOnFailure: true, includeErrorInReport: true },
  );
  return moved;
}

module.exports = { misuse };
