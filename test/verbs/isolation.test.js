// Runs in: simulated, rxe, siw (--all)
// A peer gets what it was granted and no more. Each try is made over a real connection, and ends it.
const { once } = require('node:events');
const { RemoteMemory } = require('rdma-verbs');
const { connections, failure } = require('../helpers/device');
const { has } = require('../helpers/drivers');

const [GRANT_START, GRANT_BYTES] = [64, 64];
const BOTH = { remoteRead: true, remoteWrite: true, remoteAtomic: true };
const moved = (remote, by) => new RemoteMemory({ ...remote, address: remote.address + BigInt(by) });

/** Each gets a way to grant the middle of the victim's memory, and returns what the peer then aims at. */
const TRIES = {
  'past the end': ({ grant }) => moved(grant(BOTH).remote(), GRANT_BYTES),
  'before the start': ({ grant }) => moved(grant(BOTH).remote(), -8),
  'with no right': ({ grant }) => grant({}).remote(),
  'with every right but its own': ({ grant, right }) => grant({ ...BOTH, [right]: false }).remote(),
  'in a closed region'({ grant }) {
    const region = grant(BOTH);
    const remote = region.remote();
    region.close();
    return remote;
  },
  "with another connection's key": async ({ grant, connectAgain }) => grant(BOTH, await connectAgain()).remote(),
};

const OPERATIONS = {
  read: ['remoteRead', (queuePair, local, remote) => queuePair.read(local, remote)],
  write: ['remoteWrite', (queuePair, local, remote, landed) => queuePair.write(local, remote).then(landed)],
  fetchAdd: ['remoteAtomic', (queuePair, _, remote) => queuePair.fetchAdd(remote, 1n)],
};

describe.each(Object.keys(OPERATIONS).filter((name) => has(name)))('a %s', (name) => {
  const [right, operate] = OPERATIONS[name];
  const opened = [];
  afterEach(() => opened.splice(0).forEach((connection) => connection.close()));

  async function stage() {
    const connectAgain = async () => {
      opened.push(...(await connections()));
      return opened.at(-1);
    };
    const victim = await connectAgain();
    const [peer] = opened;
    const secret = Buffer.from(new SharedArrayBuffer(192)).fill(0x5e);
    const grant = (rights, to = victim) =>
      to.protectionDomain.register(secret.subarray(GRANT_START, GRANT_START + GRANT_BYTES), rights);
    // On iWARP only a read behind a write shows what became of it.
    const [word, scratch] = [
      victim.protectionDomain.allocate(1, { remoteRead: true }).remote(),
      peer.protectionDomain.allocate(1, { remoteWrite: true }),
    ];
    const landed = () => peer.queuePair.read(scratch, word);
    return {
      peer,
      landed,
      secret,
      grant,
      right,
      connectAgain,
      local: peer.protectionDomain.allocate(8, { remoteWrite: true }),
    };
  }

  test('within its grant works', async () => {
    const { peer, secret, grant, local, landed } = await stage();
    const remote = grant(BOTH).remote();
    await operate(peer.queuePair, local, remote, landed);
    expect(name === 'read' ? local.buffer.every((byte) => byte === 0x5e) : secret[GRANT_START] !== 0x5e).toBe(true);
  });

  test.each(Object.keys(TRIES))('%s fails, and no byte moves', async (attempt) => {
    const scene = await stage();
    const { peer, secret, local, landed } = scene;
    const remote = await TRIES[attempt](scene);
    const closed = once(peer, 'close');
    expect(['ERR_RDMA_COMPLETION', 'ECONNRESET', 'ERR_RDMA_CLOSED']).toContain(
      (await failure(operate(peer.queuePair, local, remote, landed))).code,
    );
    await closed;
    expect([secret, local.buffer]).toEqual([Buffer.alloc(192, 0x5e), Buffer.alloc(8)]);
  });
});
