// Runs in: simulated
// Seeded calls, streams and inputs through a pool, while its servers drain and restart, and rails and sessions are lost.
const { setTimeout: delay } = require('node:timers/promises');
const { standIn } = require('../stand-in/control');
const { ADDRESS: host } = require('../helpers/drivers');
const { randomFrom, seedsWith } = require('../helpers/seeds');
const { breakRail, range, until, useRpc } = require('./peers');

const lab = useRpc({ host, maxCalls: 3, maxBufferedBytes: 2 ** 22, maxUnsentBytes: 2 ** 16 });
afterEach(() => standIn.restore());

const LENGTHS = [0, 0, 5, 300, 16_384, 17_000, 90_000, 300_000];
const LOSSES = ['ABORT_ERR', 'ETIMEDOUT', 'ECONNRESET', 'ERR_RDMA_CLOSED', 'ERR_RDMA_REMOTE', 'EFAILED'];
const tally = {};

const itemOf = ({ serial, lengths }, index) => ({ serial, index, bytes: Buffer.alloc(lengths[index], serial + index) });

/** The items of a plan. It may wait between them, and may fail before one. */
async function* produce(world, plan, failsAt) {
  world.openSources++;
  try {
    for (const index of plan.lengths.keys()) {
      if (index === failsAt) throw Object.assign(new Error('It fails as planned'), { code: 'EFAILED' });
      if (plan.pauses && index % 2) await delay(1);
      yield itemOf(plan, index);
    }
  } finally {
    world.openSources--;
  }
}

/** Notes each item that is not the next of its plan, and an end that comes before the last. */
async function* checked(world, plan, items) {
  let index = 0;
  for await (const item of items) {
    const { bytes } = itemOf(plan, index);
    if (item.serial !== plan.serial || item.index !== index || !bytes.equals(item.bytes))
      world.faults.push(`${plan.serial}: item ${index}`);
    index++;
    yield item;
  }
  if (index !== plan.lengths.length) world.faults.push(`${plan.serial}: looked whole after ${index}`);
}

async function countOf(items, most) {
  let count = 0;
  for await (const item of items) if (item !== undefined && ++count === most) break;
  return count;
}

function methodsOf(world) {
  const counted = (method) => (plan, call) => (world.runs[plan.serial]++, method(plan, call));
  return {
    plain: counted((plan) => (plan.pauses ? delay(1, itemOf(plan, 0)) : itemOf(plan, 0))),
    download: counted((plan) => produce(world, plan, plan.failsAt)),
    upload: counted((plan, { input }) => countOf(checked(world, plan, input), plan.leavesAt)),
    mirror: counted((plan, { input }) => checked(world, plan, input)),
  };
}

async function play(world, pool, random) {
  const name = ['plain', 'download', 'upload', 'mirror'][random(4)];
  const lengths = range(1 + random(8)).map(() => LENGTHS[random(LENGTHS.length)]);
  const sometimes = () => (random(6) === 0 ? random(lengths.length) : undefined);
  const plan = {
    serial: world.runs.push(0) - 1,
    lengths,
    pauses: random(2),
    failsAt: sometimes(),
    leavesAt: sometimes(),
    padding: Buffer.alloc(LENGTHS[random(7)]),
  };
  const options = {
    ...[{ timeout: 1 + random(9) }, { signal: AbortSignal.timeout(random(9)) }, { key: `${random(9)}` }][random(10)],
    ...(/upload|mirror/.test(name) && { input: produce(world, plan, plan.failsAt) }),
  };
  let outcome = 'resolved';
  try {
    if (name === 'plain')
      await countOf(checked(world, { ...plan, lengths: [lengths[0]] }, [await pool.call(name, plan, options)]));
    else if (name === 'upload') expect(await pool.call(name, plan, options)).toBe(plan.leavesAt || lengths.length);
    else await countOf(checked(world, plan, pool.stream(name, plan, options)), plan.leavesAt);
    expect(world.runs[plan.serial]).toBe(1);
  } catch (error) {
    if (!LOSSES.includes(error.code)) throw error;
    if (error.notRun) world.notRun.push(plan.serial);
    outcome = error.code;
  }
  world.steps++;
  tally[`${name} ${outcome}`] = (tally[`${name} ${outcome}`] ?? 0) + 1;
}

async function doHarm(world, pool, random) {
  // By progress rather than by time, so that a busy machine meets the same mix.
  for (let next = 0; !world.done; await delay(2)) {
    if (world.steps < next) continue;
    next = world.steps + random(30);
    const [harm, index, peer] = [random(5), random(2), pool.peers[random(pool.peers.length)]];
    if (harm < 2) {
      const server = world.servers[index];
      await server.close(harm === 0 ? {} : { signal: AbortSignal.timeout(random(3)) });
      world.servers[index] = await lab.listen({ port: server.address().port, methods: methodsOf(world) });
      tally.restarts = (tally.restarts ?? 0) + 1;
    } else if (peer !== undefined) {
      for (const rail of harm === 2 ? [0, 1] : [index]) breakRail(peer, rail);
    }
  }
}

test.each(seedsWith(1, 2, 3, 4))(
  'seed %i finds no item lost, repeated or out of order, and no cut that looks whole',
  async (seed) => {
    const world = { runs: [], notRun: [], faults: [], openSources: 0, steps: 0, done: false };
    world.servers = await Promise.all(range(2).map(() => lab.listen({ methods: methodsOf(world) })));
    const servers = world.servers.map((server, index) => ({
      hosts: Array(1 + index).fill(host),
      port: server.address().port,
    }));
    const pool = lab.pool([], { servers });
    standIn.delay(0, 0.3, seed);
    const harming = doHarm(world, pool, randomFrom(seed));
    async function work(random) {
      for (let count = 0; count < 50; count++) await play(world, pool, random);
    }
    await Promise.all(range(8).map((index) => work(randomFrom(100 * seed + index)))).finally(() => (world.done = true));
    await harming;
    const peers = () => [...pool.peers, ...world.servers.flatMap((server) => server.peers)];
    const heldBy = (peer) =>
      peer.stats().outgoingCalls + peer.stats().incomingCalls + peer.session.settings.budget.used;
    await until(() => world.openSources === 0 && peers().every((peer) => heldBy(peer) === 0));
    expect([world.faults, Math.max(...world.runs), world.notRun.filter((serial) => world.runs[serial] > 0)]).toEqual([
      [],
      1,
      [],
    ]);
  },
);

test('those seeds met success and failure of each kind', () => {
  for (const name of ['plain', 'download', 'upload', 'mirror']) expect(tally[`${name} resolved`]).toBeGreaterThan(50);
  const failures = [
    'download ECONNRESET',
    'download ERR_RDMA_REMOTE',
    'upload EFAILED',
    'mirror ETIMEDOUT',
    'mirror ABORT_ERR',
    'restarts',
  ];
  expect(Object.keys(tally)).toEqual(expect.arrayContaining(failures));
});
