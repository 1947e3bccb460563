// Every pairing of transports. A result is the transport that both ends report, or a pattern for the error's code.
const { subscribe, unsubscribe } = require('node:diagnostics_channel');
const { once } = require('node:events');
const tcp = require('node:net');
const rdma = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');

const KINDS = ['rdma', 'tcp', 'auto', 'node:net'];
const REFUSED = /^ECONNREFUSED$/;
const NO_RDMA = /^ERR_RDMA_NO_(DEVICE|LIBRARY)$/;
/** RDMA and TCP would meet on one port of iWARP, which can crash the kernel. */
const NEVER = undefined;

/** A row for each client, and a column for each server, in the order of KINDS. */
const TABLES = {
  apart: [
    ['rdma', REFUSED, 'rdma', REFUSED],
    [REFUSED, 'tcp', 'tcp', 'tcp'],
    ['rdma', 'tcp', 'rdma', 'tcp'],
    [REFUSED, 'tcp', 'tcp', 'tcp'],
  ],
  iwarp: [
    ['rdma', NEVER, NEVER, NEVER],
    [NEVER, 'tcp', 'tcp', 'tcp'],
    [NEVER, 'tcp', 'tcp', 'tcp'],
    [NEVER, 'tcp', 'tcp', 'tcp'],
  ],
  noDevice: [
    [NO_RDMA, NO_RDMA, NO_RDMA, NO_RDMA],
    [NO_RDMA, 'tcp', 'tcp', 'tcp'],
    [NO_RDMA, 'tcp', 'tcp', 'tcp'],
    [NO_RDMA, 'tcp', 'tcp', 'tcp'],
  ],
};

/** Collects a channel's messages until the test ends. */
function listenTo(lab, name) {
  const messages = [];
  const take = (message) => messages.push(message);
  subscribe(name, take);
  lab.later(() => unsubscribe(name, take));
  return messages;
}

/** An emulated guest is slow to answer. */
const PATIENT = { fallbackDelay: 60_000 };

/** The server speaks first. */
async function bySocket(lab, client, server, { rdmaPort, ...where }) {
  const greet = (socket) => lab.own(socket).end(socket.transport ?? 'tcp');
  const listener =
    server === 'node:net' ? tcp.createServer(greet) : rdma.createServer({ transport: server, rdmaPort }, greet);
  lab.later(() => listener.close());
  await once(listener.listen(where), 'listening');
  const socket =
    client === 'node:net' ? tcp.connect(where) : rdma.connect({ ...where, rdmaPort, transport: client, ...PATIENT });
  const [greeting] = await once(lab.own(socket), 'data');
  return [socket.transport ?? 'tcp', String(greeting)];
}

async function byCall(lab, client, server, where) {
  const pool = await rpc.allocate(10);
  pool.buffer.write('lent bytes');
  const methods = { open: async (_, { peer }) => [peer.transport, (await peer.lend(pool, { read: true })).token] };
  const listener = await rpc.listen({ ...where, transport: server, methods });
  try {
    const peer = await rpc.connect({ ...where, transport: client, ...PATIENT });
    lab.later(() => peer.close());
    const [[transport, token], mine] = [await peer.call('open'), await rpc.allocate(10)];
    await peer.read(mine, token);
    expect(String(mine.buffer)).toBe('lent bytes');
    return [peer.transport, transport];
  } finally {
    await listener.close({ signal: AbortSignal.abort() });
  }
}

/** Each gets ports of its own, below those that the kernel hands out, since a client remembers what worked. */
let nextPort = 10_000 + 400 * (process.pid % 50);
const freshPort = () => nextPort++;

function describePairings(lab, table, { host, separatePorts = false }) {
  const pairings = KINDS.flatMap((client, row) =>
    KINDS.map((server, column) => [client, server, TABLES[table][row][column]]),
  );
  const possible = pairings.filter(([, , expected]) => expected !== NEVER);
  const cases = [
    ...possible.map((pairing) => ['sockets', ...pairing, bySocket]),
    ...possible.filter((pairing) => !pairing.includes('node:net')).map((pairing) => ['calls', ...pairing, byCall]),
  ];
  test.each(cases)('%s from %s to %s: %s', async (_, client, server, expected, connect) => {
    const fallbacks = listenTo(lab, 'rdma-verbs:fallback');
    const where = { host, port: freshPort(), rdmaPort: separatePorts ? freshPort() : undefined };
    const outcome = await connect(lab, client, server, where).catch((error) => error);
    if (typeof expected !== 'string') return expect(outcome).toMatchObject({ code: expect.stringMatching(expected) });
    expect(outcome).toEqual([expected, expected]);
    const why = { side: 'client', host, port: where.port, remembered: false, error: expect.any(Error) };
    const fellBack = client === 'auto' && expected === 'tcp';
    expect(fallbacks.filter(({ side }) => side === 'client')).toEqual(fellBack ? [why] : []);
  });
}

module.exports = { describePairings, freshPort, listenTo, PATIENT };
