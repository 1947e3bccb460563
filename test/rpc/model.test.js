// Runs in: simulated
// Seeded calls, leases, transfers and aborts, while lanes, rails and whole sessions are lost around them.
const { setTimeout: delay } = require('node:timers/promises');
const { standIn } = require('../stand-in/control');
const { ADDRESS } = require('../helpers/drivers');
const { breakRail, codeOf, lanesOf, until, useRpc } = require('./peers');
const { randomFrom, seedsWith } = require('../helpers/seeds');

const lab = useRpc({ host: ADDRESS, sliceBytes: 4096, revokeTimeout: 10, railTimeout: 100, maxCalls: 3 });
afterEach(() => standIn.restore());

const SEEDS = seedsWith(1, 2, 3, 4, 5, 6);
const [BLOCK, BLOCKS, POISON] = [1024, 48, 255];
const LOSSES = ['ABORT_ERR', 'ETIMEDOUT', 'ECONNRESET', 'ERR_RDMA_CLOSED', 'ERR_RDMA_LEASE_ENDED'];

const tally = {};

const blockOf = ({ buffer }, index) => buffer.subarray(index * BLOCK, (index + 1) * BLOCK);
const valuesIn = (bytes) => (bytes.subarray(1).equals(bytes.subarray(0, -1)) ? [bytes[0]] : [...new Set(bytes)]);
const patience = (random) => [{ timeout: 1 + random(4) }, { signal: AbortSignal.timeout(random(4)) }][random(8)];

async function outcomeOf(world, kind, promise) {
  const outcome = await codeOf(promise);
  world.steps++;
  if (!LOSSES.includes(outcome)) await promise;
  tally[`${kind} ${outcome}`] = (tally[`${kind} ${outcome}`] ?? 0) + 1;
  return outcome === 'resolved';
}

async function makeCalls(world, random) {
  for (let count = 0; count < 60; count++) {
    const message = Buffer.alloc([4, 300, 17_000, 90_000][random(4)], count);
    const serial = world.runs.push(0) - 1;
    message.writeUInt32BE(serial);
    const calling = (await world.sides(random))[0].call('run', message, patience(random));
    if (await outcomeOf(world, 'call', calling)) {
      expect([message.equals(await calling), world.runs[serial]]).toEqual([true, 1]);
    }
  }
}

/** One lease at a time on memory of its own. Each block may hold only the values that `allowed` has for it. */
async function useLeases(world, random) {
  const [pool, mine] = [await lab.zeros(BLOCK * BLOCKS), await lab.zeros(BLOCK * BLOCKS)];
  const assertPoisoned = ({ buffer }) => expect(valuesIn(buffer)).toEqual([POISON]);
  for (const { buffer } of [pool, mine]) buffer.fill(POISON);
  for (let round = 0; round < 12; round++) {
    const [lender, borrower] = await world.sides(random);
    const lending = lender.lend(pool, { read: true, write: true, timeout: [1 + random(30)][random(4)] });
    if (!(await outcomeOf(world, 'lend', lending))) continue;
    const lease = await lending;
    assertPoisoned(pool);
    const allowed = Array.from({ length: BLOCKS }, (_, index) => (blockOf(pool, index).fill(index), [index]));
    let last;
    const ended = lease.ended.then(() => {
      last = Buffer.from(pool.buffer);
      pool.buffer.fill(POISON);
    });
    const assertAllowed = (bytes, block) => {
      for (const value of valuesIn(bytes)) if (!allowed[block].includes(value)) expect(allowed[block]).toContain(value);
    };
    const checkPool = () =>
      allowed.forEach((_, block) => assertAllowed(blockOf({ buffer: last ?? pool.buffer }, block), block));

    for (let value = 100; value < 106; value++) {
      const [way, count, stride, first] = [
        ['read', 'write'][random(2)],
        1 + random(BLOCKS),
        [1, 5][random(2)],
        random(BLOCKS),
      ];
      const localBlocks = Array.from({ length: count }, (_, index) => index);
      const remoteBlocks = localBlocks.map((index) => (first + index * stride) % BLOCKS);
      assertPoisoned(mine);
      if (way === 'write') mine.buffer.fill(value);
      const options = { blockBytes: BLOCK, localBlocks, remoteBlocks, ...patience(random) };
      const moved = await outcomeOf(world, way, borrower[way](mine, lease.token, options));
      remoteBlocks.forEach((block, index) => {
        if (way === 'write') allowed[block] = moved ? [value] : [...allowed[block], value];
        else if (moved) assertAllowed(blockOf(mine, index), block);
      });
      mine.buffer.fill(POISON);
      checkPool();
    }
    await Promise.all([lease.revoke(), ended]);
    checkPool();
  }
  await delay(10);
  [pool, mine].forEach(assertPoisoned);
}

async function doHarm(world, random) {
  // By progress rather than by time, so that a busy machine meets the same mix.
  for (let next = 0; !world.done; await delay(2)) {
    if (world.steps < next) continue;
    next = world.steps + random(25);
    const peer = world.peers()[random(2)];
    if (peer === undefined) continue;
    const lanes = lanesOf(peer).filter(({ connection }) => connection?.broken === false);
    const queuePair = lanes[random(lanes.length)]?.connection.queuePair;
    const harm = random(10);
    if (harm < 2) breakRail(peer, random(2));
    else if (harm === 2) [0, 1].forEach((rail) => breakRail(peer, rail));
    else if (harm === 3) standIn.lose('disconnect');
    else if (queuePair === undefined) continue;
    else if (harm === 4) standIn.cut(queuePair);
    else if (harm === 5) standIn.hold(queuePair);
    else standIn.failRequest({ queuePair, after: random(3), overtake: harm === 6 });
  }
}

test.each(SEEDS)('seed %i finds no wrong byte, no second run and no promise that stays pending', async (seed) => {
  const runs = [];
  const methods = {
    run: (message) => ((runs[message.readUInt32BE()]++ + message[4]) % 2 ? delay(1, message) : message),
  };
  const options = { methods, trustPeers: seed % 3 === 0, handshakeTimeout: 1000 };
  const { server, client } = await lab.pair(options, { ...options, rails: 2, lanes: 1 + (seed % 2), reconnect: true });
  async function sides(random) {
    await until(() => server.peers.length > 0);
    return random(2) ? [client, server.peers.at(-1)] : [server.peers.at(-1), client];
  }
  const world = { runs, sides, peers: () => [client, server.peers.at(-1)], steps: 0, done: false };
  standIn.delay(0, 0.3, seed);
  const harming = doHarm(world, randomFrom(seed));
  const workers = [makeCalls, makeCalls, makeCalls, makeCalls, useLeases, useLeases, useLeases];
  await Promise.all(workers.map((work, index) => work(world, randomFrom(100 * seed + index)))).finally(
    () => (world.done = true),
  );
  await harming;
  expect(Math.max(...runs)).toBe(1);
  const idle = ({ outgoingCalls, incomingCalls, transfers, leases }) =>
    outgoingCalls + incomingCalls + transfers + leases === 0;
  await until(() => [client, ...server.peers].every((peer) => idle(peer.stats())));
});

test('those seeds met success and failure of each kind', () => {
  for (const kind of ['call', 'read', 'write']) expect(tally[`${kind} resolved`]).toBeGreaterThan(20);
  const failures = ['call ECONNRESET', 'call ETIMEDOUT', 'read ERR_RDMA_LEASE_ENDED', 'write ERR_RDMA_LEASE_ENDED'];
  expect(Object.keys(tally)).toEqual(expect.arrayContaining(failures));
});
