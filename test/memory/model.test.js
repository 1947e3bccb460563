// Runs in: simulated
// Seeded values and transfers of several peers under a tight budget, while lanes fail and leases come and go. Each peer
// has bytes of its own, so that any of another's would show.
const { setTimeout: delay } = require('node:timers/promises');
const { ADDRESS: host } = require('../helpers/drivers');
const { randomFrom, seedsWith } = require('../helpers/seeds');
const { codeOf, lanesOf, range, until, useRpc } = require('../rpc/peers');
const { standIn } = require('../stand-in/control');
const { pinnedBytes, useLimit } = require('./limit');

const KIB = 2 ** 10;
const [PEERS, ROUNDS] = [6, 16];
const LENGTHS = [1, 5000, 20_000, 140_000, 300_001, 1_500_000];
const LEASE_BYTES = 40_000;
const limitTo = useLimit();
const lab = useRpc({ host, revokeTimeout: 20, railTimeout: 200 });

/** The bytes of peer `owner` have that in their high half, and never 0 there. */
const markOf = (owner, round) => ((owner + 1) << 4) | (round % 16);
const isAll = (bytes, value) => bytes.equals(Buffer.alloc(bytes.length, value));
const isOnlyOf = (bytes, owner) => bytes.every((byte) => byte === 0 || byte >> 4 === owner + 1);

async function work(world, owner, random) {
  const [client, served] = world.pairs[owner];
  const [own, lent] = [await lab.zeros(LENGTHS.at(-1)), await lab.zeros(LEASE_BYTES)];
  // All go on until the slowest is done, so one that starved would keep the test from ending.
  for (let round = 0; !world.done && Math.min(...world.rounds) < ROUNDS; round++) {
    const [mark, length] = [markOf(owner, round), LENGTHS[random(LENGTHS.length)]];
    const [one, other] = random(2) ? [client, served] : [served, client];
    const options = random(5) === 0 ? { timeout: 1 + random(5) } : {};
    const local = random(2) ? own.slice(0, length) : Buffer.alloc(length);
    const bytes = Buffer.isBuffer(local) ? local : local.buffer;
    bytes.fill(mark);
    let doing;
    if (random(2)) {
      doing = one
        .call('mirror', { local, mark }, options)
        .then(({ local }) => expect([local.length, isAll(local, mark)]).toEqual([length, true]));
    } else {
      const lease = await other.lend(lent, { read: true, write: true });
      const part = Buffer.isBuffer(local)
        ? local.subarray(0, LEASE_BYTES)
        : local.slice(0, Math.min(length, LEASE_BYTES));
      const roundTrip = async () => {
        await one.write(part, lease.token, options);
        bytes.fill(0);
        await one.read(part, lease.token, options);
        expect(isAll(bytes.subarray(0, part.length), mark)).toBe(true);
      };
      doing = roundTrip().finally(() => lease.revoke());
    }
    const outcome = await codeOf(doing);
    if (outcome !== 'ETIMEDOUT' || options.timeout === undefined) await doing;
    expect([isOnlyOf(bytes.subarray(0, LEASE_BYTES), owner), isOnlyOf(lent.buffer, owner)]).toEqual([true, true]);
    // Once it has settled, these bytes are nobody's, and so must arrive nowhere.
    bytes.fill(0xff);
    for (const { buffer } of other.session.fetcher.landings.all)
      expect(isOnlyOf(buffer.subarray(0, 4096), owner)).toBe(true);
    world.rounds[owner]++;
  }
}

async function doHarm(world, random) {
  const steps = () => Math.min(...world.rounds);
  for (let next = 0; !world.done; await delay(2)) {
    if (steps() < next) continue;
    next = steps() + 1 + random(2);
    const lanes = lanesOf(world.pairs[random(PEERS)][random(2)]).filter(
      ({ posts, connection }) => posts && connection?.broken === false,
    );
    const queuePair = lanes[0]?.connection.queuePair;
    if (queuePair !== undefined) standIn.failRequest({ queuePair, after: random(3), overtake: random(2) === 0 });
  }
}

test.each(seedsWith(1, 2, 3))(
  "seed %i finds no deadlock, no starved peer and no byte of another peer's",
  async (seed) => {
    await until(() => pinnedBytes() === 0);
    // From one that has room for little beside the links and the leases, to one in which landings come and go.
    limitTo([2048, 768, 4096][seed % 3] * KIB);
    const faults = [];
    function mirror({ local, mark }) {
      if (!isAll(local, mark)) faults.push(mark);
      return { local };
    }
    const server = await lab.listen({ methods: { mirror } });
    const world = { pairs: [], rounds: Array(PEERS).fill(0), done: false };
    while (world.pairs.length < PEERS)
      world.pairs.push([await lab.connect(server, { methods: { mirror } }), server.peers.at(-1)]);
    const idle = pinnedBytes();
    standIn.delay(0, 0.1, seed);
    const harming = doHarm(world, randomFrom(seed));
    await Promise.all(range(PEERS).map((owner) => work(world, owner, randomFrom(100 * seed + owner)))).finally(
      () => (world.done = true),
    );
    await harming;
    expect(faults).toEqual([]);
    expect(idle).toBeLessThanOrEqual(2 * PEERS * 32 * KIB);
  },
);
