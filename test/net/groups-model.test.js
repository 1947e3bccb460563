// Runs in: unit
// Two coordinators over a simulated network, which delays every message on its own and loses or repeats requests.
jest.mock('../../dist/support/timers', () => require('./fakeable-timers'));

const fc = require('fast-check');
const { Coordinator, MAX_WAITING_CHANNELS } = require('../../dist/net/groups/coordinator');
const { RefusalCode } = require('../../dist/transport/protocol/hello');
const { testWithSeeds } = require('../helpers/seeds');

const HANDSHAKE_TIMEOUT = 3000;
const OPEN_TIMEOUT = 60_000;
const failure = (code) => Object.assign(new Error(code), { code });

beforeEach(() => jest.useFakeTimers());
afterEach(() => jest.useRealTimers());

function channelEnd(properties) {
  let markDown;
  const end = { ...properties, isOpen: true, down: new Promise((resolve) => (markDown = resolve)) };
  end.abort = () => ((end.isOpen = false), markDown());
  return Object.assign(end, { link: end });
}

/** `fates` are used up by the first requests and `delays` by the first messages. After that the network is sound. */
function simulate({ fates, delays, count }) {
  const travel = (arrive) => setTimeout(arrive, delays.shift() ?? 1);
  const peers = [];
  let connections = 0;

  function deliver(side, request, near, answer) {
    const peer = peers[side];
    const far = channelEnd({ connection: near.connection, channel: request.channel });
    const timer = setTimeout(far.abort, HANDSHAKE_TIMEOUT);
    peer.ends.push(far);
    near.down.then(() => travel(far.abort));
    // A verdict is never overtaken by the end of its own connection.
    let verdict = () => {};
    far.down.then(() => travel(() => (verdict(), near.abort())));
    peer.coordinator.offer({
      request,
      channel: far,
      async accept(stamp) {
        clearTimeout(timer);
        travel((verdict = () => answer.resolve({ channel: near, stamp })));
      },
      refuse(code) {
        verdict = () => answer.reject(failure(code === RefusalCode.Retry ? 'EAGAIN' : 'ERR_RDMA_REJECTED'));
        far.abort();
      },
    });
  }

  const dialFrom = (side, peer) => (request, signal) =>
    new Promise((resolve, reject) => {
      const near = channelEnd({ connection: ++connections, channel: request.channel });
      const timer = setTimeout(near.abort, HANDSHAKE_TIMEOUT);
      let answered = false;
      peer.ends.push(near);
      signal.addEventListener('abort', () => answered || near.abort());
      near.down.then(() => reject(failure('ECONNRESET')));
      const fate = fates.shift();
      const answer = { resolve: (value) => ((answered = true), clearTimeout(timer), resolve(value)), reject };
      if (fate !== 'lost') travel(() => deliver(1 - side, request, near, answer));
      if (fate !== 'repeated') return;
      // Nobody owns the connection of a copy, so it goes down by itself.
      const orphan = channelEnd({ connection: ++connections });
      travel(() => (deliver(1 - side, request, orphan, { resolve() {}, reject() {} }), travel(orphan.abort)));
    });

  function boot(side, instance) {
    const peer = { ends: [], groups: [], failures: [] };
    const build = (channels) => (peer.groups.push(channels), channels);
    peer.coordinator = new Coordinator((_, channels) => build(channels), instance);
    const opening = {
      id: 'group',
      count,
      timeout: OPEN_TIMEOUT,
      waitsForListener: true,
      dial: dialFrom(side, peer),
      build,
    };
    peer.open = () => peer.coordinator.open(opening).catch((error) => peer.failures.push(error));
    peers[side] = peer;
  }

  /** The other side is told nothing. */
  function restart(side, instance) {
    peers[side].coordinator.cancel(failure('ERR_RDMA_CLOSED'));
    boot(side, instance);
  }
  return { peers, boot, restart };
}

/** The connections of the one group that is open, which must be all that the peer holds. */
function openConnections({ groups, ends, failures }, count) {
  const open = groups.filter((channels) => channels.some(({ isOpen }) => isOpen));
  expect(failures).toEqual([]);
  expect(open.length).toBeLessThanOrEqual(1);
  const [channels = []] = open;
  expect(ends.filter(({ isOpen }) => isOpen)).toHaveLength(channels.length);
  if (open.length > 0)
    expect(channels.map(({ channel, isOpen }) => isOpen && channel)).toEqual([...Array(count).keys()]);
  return channels.map(({ connection }) => connection);
}

const scenarios = (fates) =>
  fc.record({
    count: fc.integer({ min: 1, max: 8 }),
    fates: fc.array(fc.constantFrom(...fates), { maxLength: 24, size: 'max' }),
    delays: fc.array(fc.oneof(fc.nat(20), fc.nat(400)), { minLength: 40, maxLength: 150 }),
    starts: fc.tuple(fc.nat(100), fc.option(fc.nat(300))),
    instances: fc.shuffledSubarray([1n, 2n, 3n], { minLength: 3 }),
  });

async function play({ count, fates, delays, starts, instances }) {
  jest.clearAllTimers();
  const world = simulate({ count, fates: [...fates], delays: [...delays] });
  for (const side of [0, 1]) {
    world.boot(side, instances[side]);
    if (starts[side] !== null) setTimeout(world.peers[side].open, starts[side]);
  }
  await jest.runAllTimersAsync();
  return world;
}

function expectAgreement({ peers }, count) {
  const [ours, theirs] = peers.map((peer) => openConnections(peer, count));
  expect(ours).toEqual(theirs);
  return ours;
}

testWithSeeds(
  'whatever is reordered, lost, repeated or crossed, both sides end with the same connections',
  5,
  async (seed) => {
    const property = fc.asyncProperty(scenarios(['sound', 'sound', 'sound', 'lost', 'repeated']), async (scenario) => {
      expect(expectAgreement(await play(scenario), scenario.count)).toHaveLength(scenario.count);
    });
    await fc.assert(property, { seed, numRuns: 500 });
  },
);

testWithSeeds('on a network that only reorders, each side is given exactly one group', 6, async (seed) => {
  const property = fc.asyncProperty(scenarios(['sound']), async (scenario) => {
    const { peers } = await play(scenario);
    expect(peers.map(({ groups }) => groups.length)).toEqual([1, 1]);
  });
  await fc.assert(property, { seed, numRuns: 300 });
});

testWithSeeds('a peer that restarts unseen gets a new group, and the old one is closed', 7, async (seed) => {
  const property = fc.asyncProperty(scenarios(['sound', 'sound', 'lost']), fc.nat(1), async (scenario, side) => {
    const world = await play(scenario);
    const before = expectAgreement(world, scenario.count);
    world.restart(side, scenario.instances[2]);
    world.peers[side].open();
    await jest.runAllTimersAsync();
    const after = expectAgreement(world, scenario.count);
    expect(after.filter((connection) => !before.includes(connection))).toHaveLength(scenario.count);
  });
  await fc.assert(property, { seed, numRuns: 100 });
});

describe('offers', () => {
  function offer(coordinator, fields) {
    const request = { group: 'g', instance: 1n, sequence: 5n, channel: 0, count: 2, ...fields };
    const made = { request, channel: channelEnd(), accept: jest.fn(async () => {}), refuse: jest.fn() };
    coordinator.offer(made);
    return made;
  }
  const refusalOf = (...parameters) => offer(...parameters).refuse.mock.calls[0]?.[1];

  test('that are duplicate, inconsistent or stale are refused, and harm no others', () => {
    const coordinator = new Coordinator(() => {}, 9n);
    const first = offer(coordinator);
    expect(refusalOf(coordinator)).toMatch(/duplicate/);
    expect(refusalOf(coordinator, { channel: 2, count: 3 })).toMatch(/disagree/);
    expect(refusalOf(coordinator, { channel: 1 })).toBeUndefined();
    expect(refusalOf(coordinator, { sequence: 4n, count: 1 })).toMatch(/stale/);
    expect(refusalOf(coordinator, { instance: 9n, count: 1 })).toMatch(/itself/);
    expect([first.accept.mock.calls.length, first.channel.isOpen]).toEqual([1, true]);
  });

  test('of incomplete groups are limited in number', async () => {
    const coordinator = new Coordinator(() => {}, 9n);
    const waiting = Array.from({ length: MAX_WAITING_CHANNELS }, (_, index) =>
      offer(coordinator, { group: `${index}` }),
    );
    expect(refusalOf(coordinator)).toMatch(/Too many/);
    await waiting[0].channel.abort();
    expect(refusalOf(coordinator)).toBeUndefined();
  });
});
