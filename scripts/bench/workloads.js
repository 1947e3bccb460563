// The Node side of each comparison: `node workloads.js NAME=VALUE...` prints the nanoseconds per operation of each
// round as JSON. c/baseline takes the same words.
//
//   work            write; send (a send and its receive); roundTrip (one of those each way); or blocks (in lists
//                   of 4,096, by promise, with a sendDepth)
//   style           batch or promise
//   depth           how many operations are posted together
//   signalInterval  how often a write asks for a completion
//   queuePairs      how many connected pairs share the completion queue; each post goes to the next
//   regions         how many regions the writes take turns to come from
//   yields          whether C yields the processor once before it sleeps, as the library does on software drivers
//   warmUp          how many posts come before the rounds; C needs none
//   size, operations (in each round), rounds, busyPoll
const { getHeapStatistics, GCProfiler } = require('node:v8');
const { openDevice } = require('../..');
const { median } = require('./programs');

const QUEUE_DEPTH = 64;
/** Just too long to go inline, as the large messages that it stands for are. */
const WARM_UP_BYTES = 65;
const WARM_UP_STEPS = 16;
const BLOCKS = 4096;

function createRig({
  work,
  style,
  size: unit,
  queuePairs,
  regions,
  signalInterval,
  busyPoll,
  sendDepth = QUEUE_DEPTH,
}) {
  const size = work === 'blocks' ? unit * BLOCKS : unit;
  const device = openDevice();
  const domain = device.createProtectionDomain();
  const mode = style === 'batch' ? 'manual' : 'promise';
  const completionQueue = device.createCompletionQueue({
    depth: queuePairs * 2 * (sendDepth + QUEUE_DEPTH),
    mode,
    busyPoll,
  });
  const options = { completionQueue, signalInterval, sendDepth, receiveDepth: QUEUE_DEPTH };
  const pairs = Array.from({ length: queuePairs }, () => {
    const [initiator, responder] = [domain.createQueuePair(options), domain.createQueuePair(options)];
    initiator.connect(responder.endpoint);
    responder.connect(initiator.endpoint);
    return { initiator, responder };
  });
  const sources = Array.from({ length: regions }, () => domain.allocate(size));
  for (const source of sources) source.buffer.fill(1);
  const target = domain.allocate(size, { remoteWrite: true });
  return { device, completionQueue, pairs, sources, target, remote: target.remote() };
}

/** Polls until the queue is empty or `wanted` have come, and returns how many are still to come. */
function collect(completionQueue, wanted) {
  while (wanted > 0) {
    const done = completionQueue.poll();
    if (done.count === 0) break;
    for (let index = 0; index < done.count; index++) if (!done.ok(index)) throw done.error(index);
    wanted -= done.count;
  }
  return wanted;
}

function batches({ completionQueue, pairs, sources, target, remote }, { work }) {
  const [from, to, source] = [pairs[0].initiator.batch, pairs[0].responder.batch, sources[0]];
  const postWrites = (size, depth) => {
    for (let id = 0; id < depth; id++) from.write(id, source, 0, size, remote, 0);
    from.post();
    return depth;
  };
  let pair = 0;
  let region = 0;
  const postWritesInTurn = (size, depth) => {
    const { batch } = pairs[pair].initiator;
    if (++pair === pairs.length) pair = 0;
    for (let id = 0; id < depth; id++) {
      batch.write(id, sources[region], 0, size, remote, 0);
      if (++region === sources.length) region = 0;
    }
    batch.post();
    return depth;
  };
  const pass = (sender, receiver, size, depth) => {
    for (let id = 0; id < depth; id++) receiver.receive(id, target, 0, size);
    receiver.post();
    for (let id = 0; id < depth; id++) sender.send(id, source, 0, size);
    sender.post();
    return 2 * depth;
  };
  let passes = 0;
  const post = {
    write: pairs.length * sources.length > 1 ? postWritesInTurn : postWrites,
    send: (size, depth) => pass(from, to, size, depth),
    roundTrip: (size, depth) => (passes++ & 1 ? pass(to, from, size, depth) : pass(from, to, size, depth)),
  }[work];
  return async (count, size, depth) => {
    for (let posts = (count / depth) * (work === 'roundTrip' ? 2 : 1); posts > 0; posts--) {
      for (let wanted = post(size, depth); (wanted = collect(completionQueue, wanted)) > 0;)
        await completionQueue.ready();
    }
  };
}

function promises({ pairs, sources, target, remote }, { work }) {
  const [{ initiator, responder }] = pairs;
  let pair = 0;
  let region = 0;
  const loops = {
    async write(count, [part]) {
      for (; count > 0; count--) await initiator.write(part, remote);
    },
    async writeInTurn(count, parts) {
      for (; count > 0; count--) {
        const written = pairs[pair].initiator.write(parts[region], remote);
        if (++pair === pairs.length) pair = 0;
        if (++region === parts.length) region = 0;
        await written;
      }
    },
    async send(count, [part]) {
      for (; count > 0; count--) {
        const received = responder.receive(target);
        await initiator.send(part);
        await received;
      }
    },
    async roundTrip(count, [part]) {
      for (; count > 0; count--) {
        const asked = responder.receive(target);
        await initiator.send(part);
        await asked;
        const answered = initiator.receive(target);
        await responder.send(part);
        await answered;
      }
    },
  };
  const loop = pairs.length * sources.length > 1 ? loops.writeInTurn : loops[work];
  const slices = new Map();
  return (count, size, depth) => {
    const parts = slices.get(size) ?? sources.map((source) => source.slice(0, size));
    slices.set(size, parts);
    return Promise.all(Array.from({ length: depth }, () => loop(count / depth, parts)));
  };
}

function blocks({ pairs: [{ initiator }], sources: [source], remote }) {
  const [localBlocks, remoteBlocks] = [1031, 2053].map((step) =>
    Uint32Array.from({ length: BLOCKS }, (_, index) => (index * step) % BLOCKS),
  );
  return async (count, blockBytes) => {
    for (; count > 0; count -= BLOCKS)
      await initiator.writeBlocks(source, remote, { blockBytes, localBlocks, remoteBlocks });
  };
}

/** How many bytes of the JavaScript heap `action` allocates. The profiler has a cost, so this is never timed. */
async function heapBytesOf(action) {
  const profiler = new GCProfiler();
  profiler.start();
  const before = getHeapStatistics().used_heap_size;
  await action();
  let bytes = getHeapStatistics().used_heap_size - before;
  for (const { beforeGC, afterGC } of profiler.stop().statistics) {
    bytes += beforeGC.heapStatistics.usedHeapSize - afterGC.heapStatistics.usedHeapSize;
  }
  return bytes;
}

/** Sets up and warms up. */
async function prepare(settings) {
  const { style, size, depth, operations, warmUp } = settings;
  const rig = createRig(settings);
  const run = (settings.work === 'blocks' ? blocks : style === 'batch' ? batches : promises)(rig, settings);
  // The compiler wants thousands of calls of each function, and small, shallow posts provide them soonest.
  const shallow = Math.min(depth, 2);
  const count = Math.ceil(warmUp / WARM_UP_STEPS) * shallow;
  for (let step = 0; count > 0 && step < WARM_UP_STEPS; step++)
    await run(count, Math.min(size, WARM_UP_BYTES), shallow);
  for (let round = 0; round < settings.rounds - 2; round++) await run(operations, size, depth);
  return {
    runRound: () => run(operations, size, depth),
    hasArrived: () => rig.target.buffer.equals(rig.sources[0].buffer),
  };
}

async function measure(settings) {
  const { runRound, hasArrived } = await prepare(settings);
  const rounds = [];
  while (rounds.length < settings.rounds) {
    const start = process.hrtime.bigint();
    await runRound();
    rounds.push(Number(process.hrtime.bigint() - start) / settings.operations);
  }
  const heapBytes = median([await heapBytesOf(runRound), await heapBytesOf(runRound), await heapBytesOf(runRound)]);
  return { rounds, heapBytes: heapBytes / settings.operations, arrived: hasArrived() };
}

function settingsFrom(words) {
  const pairs = words.map((word) => word.split('='));
  return Object.fromEntries(pairs.map(([name, value]) => [name, Number.isNaN(Number(value)) ? value : Number(value)]));
}

module.exports = { prepare };

if (require.main === module) {
  measure(settingsFrom(process.argv.slice(2))).then((result) => console.log(JSON.stringify(result)));
}
