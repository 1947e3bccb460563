// The steps of a misuse sequence that move bytes. Each tells the model what it may, and must, have done.
const assert = require('node:assert/strict');
const { driver, has } = require('../helpers/drivers');
const { Cell, outcomeOf } = require('./misuse-memory');

const LENGTHS = [8, 8, 1, 40, 64, 65, 300, 5000];

/** What a test's own getter or trap throws. */
class Sabotage extends Error {
  name = 'Sabotage';
}

function sabotage() {
  throw new Sabotage();
}

/** Calls a method if the pick has one: a missing method is the test's nonsense, not the library's fault. */
const call = (object, method, ...values) =>
  typeof object?.[method] === 'function' && object.close ? object[method](...values) : undefined;

/** Now and then puts a proxy or getters around an argument, which at some read throw, or call the library again. */
function disguise(world, queuePair, value, number) {
  if (number % 4 > 0 || typeof value !== 'object' || value === null) return value;
  let countdown = (number >> 2) % 4;
  const mischief = [() => {}, sabotage, () => world.reenter(queuePair, number), () => world.reenter(queuePair, number)];
  const get = (target, name) => {
    if (countdown-- === 0) mischief[(number >> 4) % mischief.length]();
    return target[name];
  };
  if (value.constructor !== Object || number & 64) return new Proxy(value, { get });
  const getters = ['fence', 'inline', ...Object.keys(value)].map((name) => [name, { get: () => get(value, name) }]);
  return Object.create(Object.prototype, Object.fromEntries(getters));
}

/** A range as local memory: a slice, which takes the short path, or an array, which takes the long one. */
function localOf(region, range, number) {
  if (range === undefined) return region?.buffer && region.slice ? [] : region;
  const slice = region.slice(range.start, range.end);
  return [slice, slice, [slice], [slice.slice(0, 1), slice.slice(1)]][number % 4];
}

const remoteOf = (range) => range?.memory.remote.slice(range.start, range.end);

/** Only a reliable request that the peer's device acknowledges is known to have arrived. */
const arrives = (queuePair) => queuePair.type === 'rc' && !driver.iwarp;

/**
 * For each operation: its memory, and the cell or message that hears how it ended. `local` and `remote` are ranges of
 * the model, or absent where the pick was nonsense.
 */
const PLANS = {
  write({ model, near, far, length, number }) {
    const local = model.source(near, length, number);
    const remote = local && model.cell(far, local.length, 'a write');
    if (remote) Object.assign(remote, { bytes: local.bytes, forbidden: !remote.memory.rights.remoteWrite });
    return { local, remote, subject: remote, repeatable: true, oneWay: true };
  },
  read({ model, near, far, length, number }) {
    const remote = model.source(far, length, number);
    const local = remote && model.cell(near, remote.length, 'a read');
    if (local) Object.assign(local, { bytes: remote.bytes, forbidden: !remote.memory.rights.remoteRead });
    return { local, remote, subject: local };
  },
  send({ model, near, length, number }) {
    const local = model.source(near, length, number);
    const subject = local && Object.assign(new Cell(), { bytes: local.bytes });
    if (subject) model.messages.push(subject);
    return { local, subject, repeatable: true, oneWay: true };
  },
  receive({ model, near, number }) {
    const local = model.cell(near, number % 5 ? 304 : 5000, 'a receive');
    return { local, subject: local };
  },
};
const NAMES = ['write', 'write', 'read', 'send', 'receive'];

function plan(world, name, near, far, number) {
  return PLANS[name]({ model: world.model, near, far, number, length: LENGTHS[(number >> 3) % LENGTHS.length] });
}

function noteSuccess({ subject, local, oneWay }, queuePair, received) {
  if (subject === undefined) return;
  subject.note(oneWay && !arrives(queuePair) ? 'unknown' : 'done');
  if (received) subject.received = received.remoteWrite ? 0 : received.byteLength;
  if (subject === local) local.freeze();
}

function noteFailure({ subject, local }, error) {
  subject?.note(outcomeOf(error));
  if (subject !== undefined && subject === local) local.freeze();
}

function optionsFor(name, queuePair, pick, number) {
  const to = name === 'send' && queuePair.type === 'ud' ? pick('queuePair')?.endpoint : undefined;
  const choices = [{}, { fence: true }, { inline: false }, { signal: AbortSignal.timeout(number % 4) }];
  if (has('writeWithImmediate')) choices.push({ immediate: number });
  // Without options, most take the short path.
  return number % 2 && to === undefined ? undefined : { ...choices[(number >> 1) % choices.length], to };
}

function issue(world, queuePair, name, near, far, pick, [shape, style, ...tricks]) {
  const planned = plan(world, name, near, far, shape);
  const options = optionsFor(name, queuePair, pick, style);
  const local = localOf(near, planned.local, shape);
  const values =
    name === 'send' || name === 'receive' ? [local, options] : [local, remoteOf(planned.remote) ?? far, options];
  const given = values.map((value, index) => disguise(world, queuePair, value, tricks[index] ?? 1));
  // Again with the same arguments, since a failed call may have left something behind for the next.
  for (let tries = planned.repeatable ? 1 + (style % 3 === 0) : 1; tries > 0; tries--) {
    const promise = call(queuePair, name, ...given);
    if (!promise) return;
    world.track(
      promise.then(
        (result) => noteSuccess(planned, queuePair, result),
        (error) => (noteFailure(planned, error), Promise.reject(error)),
      ),
    );
  }
}

function stage(world, queuePair, name, near, far, [shape, style, ...tricks]) {
  const { batch } = queuePair;
  if (typeof batch[name] !== 'function') return;
  const planned = plan(world, name, near, far, shape);
  const { start = 0, length = 0 } = planned.local ?? {};
  const options = [undefined, undefined, { signaled: false }, { fence: false }][style % 4];
  const remote = name === 'send' || name === 'receive' ? [] : [remoteOf(planned.remote) ?? far, 0];
  const given = [near, start, length, ...remote, options];
  const id = world.staged.push({ planned, queuePair: { type: queuePair.type } }) - 1;
  batch[name](
    id,
    ...given.map((value, index) => disguise(world, queuePair, value, tricks[index % tricks.length] ?? 1)),
  );
  planned.subject?.note('unknown');
  if (style % 3) batch.post();
}

const REQUEST_STEPS = {
  post(world, pick, [which, count], numbers) {
    const name = NAMES[which % NAMES.length];
    const queuePair = pick(name === 'receive' && which % 7 === 0 ? 'sharedReceiveQueue' : 'queuePair');
    const [near, far] = [pick('region'), pick('region')];
    if (!queuePair?.close) return;
    for (let index = 0; index <= count % 4; index++) {
      issue(
        world,
        queuePair,
        name,
        near,
        far,
        pick,
        numbers.map((number) => number + index * 7),
      );
    }
  },
  batch(world, pick, [which], numbers) {
    const queuePair = pick(which % 7 === 0 ? 'sharedReceiveQueue' : 'queuePair');
    if (queuePair?.batch) stage(world, queuePair, NAMES[which % NAMES.length], pick('region'), pick('region'), numbers);
  },
  poll(world, pick) {
    const queue = pick('completionQueue');
    const done = call(queue, 'poll');
    for (let index = 0; index < done?.count; index++) {
      const { planned, queuePair } = world.staged[done.id(index)];
      const received = { byteLength: done.byteLength(index), remoteWrite: done.remoteWrite(index) };
      assert.equal(done.ok(index), done.error(index) === undefined);
      if (done.ok(index)) noteSuccess(planned, queuePair, done.operation(index) === 'receive' && received);
      else noteFailure(planned, done.error(index));
    }
    if (done) world.track(queue.ready());
  },
  atomic(world, pick, [addend, trick]) {
    const [queuePair, far] = [pick('queuePair'), pick('region')];
    const cell = world.model.cell(far, 8, 'a fetchAdd');
    if (!cell) return;
    cell.bytes = Buffer.from(BigUint64Array.of(BigInt(addend)).buffer);
    const adding = call(queuePair, 'fetchAdd', disguise(world, queuePair, remoteOf(cell), trick), BigInt(addend));
    const onResult = (old) => (assert.equal(old, 0n), cell.note('done'));
    if (adding) world.track(adding.then(onResult, (error) => (cell.note(outcomeOf(error)), Promise.reject(error))));
  },
  blocks(world, pick, [number, trick]) {
    const [queuePair, near, far] = [pick('queuePair'), pick('region'), pick('region')];
    const planned = PLANS.read({ model: world.model, near, far, number, length: 96 });
    if (planned.local?.length !== 96) return;
    const localBlocks = [7, 0, 1, 2, 11, 9, 5, 3, 10, 4, 6, 8];
    const options = {
      blockBytes: 8,
      localBlocks: disguise(world, queuePair, localBlocks, trick),
      remoteBlocks: localBlocks,
    };
    const reading = call(queuePair, 'readBlocks', near.slice(planned.local.start), remoteOf(planned.remote), options);
    // A list whose region is closed between two of its parts has been posted in part.
    const onError = (error) => (planned.subject.note('unknown'), noteFailure(planned, error), Promise.reject(error));
    if (reading) world.track(reading.then(() => noteSuccess(planned, queuePair), onError));
  },
  rebind(world, pick, [which, trick]) {
    const [queuePair, window] = [pick('queuePair'), pick('window')];
    const options = disguise(world, queuePair, { remoteWrite: true }, trick);
    const promise =
      which % 3
        ? call(queuePair, 'bind', window, pick('region'), options)
        : call(queuePair, 'invalidate', window, options);
    if (promise) world.track(promise);
  },
};

/** What a getter does in the middle of another call on `queuePair`. */
function reenter(world, queuePair, number) {
  const [near, far] = [0, 1].map((shift) => world.pick('region', [(number >> 6) + shift]));
  const numbers = [number >> 3, number >> 5];
  if (number % 11 === 0) world.pick(number & 256 ? 'region' : 'queuePair', [number >> 3])?.close?.();
  else if (queuePair?.completionQueue?.mode === 'manual') stage(world, queuePair, 'write', near, far, numbers);
  else if (queuePair?.close)
    issue(world, queuePair, number & 128 ? 'write' : 'receive', near, far, () => undefined, numbers);
}

module.exports = { call, reenter, REQUEST_STEPS };
