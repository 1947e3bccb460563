// Servers and peers of rdma-verbs/rpc that close when the test ends.
const { execFileSync } = require('node:child_process');
const { createHash, randomFillSync } = require('node:crypto');
const { once } = require('node:events');
const { closeSync, mkdtempSync, openSync, rmSync } = require('node:fs');
const { open } = require('node:fs/promises');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { setTimeout: delay } = require('node:timers/promises');
const rpc = require('rdma-verbs/rpc');

const hashOf = (bytes) => createHash('sha256').update(bytes).digest('hex');
const codeOf = (promise) =>
  promise.then(
    () => 'resolved',
    (error) => error.code ?? error.name,
  );

/** It asks ever less often, since in a guest that takes the processor from what it waits for. */
async function until(condition) {
  for (const began = Date.now(); !(await condition()); await delay(Math.min(2 + (Date.now() - began) / 4, 500))) {
    if (Date.now() - began > 120_000) throw new Error(`This never came true: ${condition}`);
  }
}

/** Methods that every test server has. */
const BASICS = {
  echo: (value) => value,
  hang: (_, { signal }) => once(signal, 'abort'),
  async *each(items) {
    yield* items;
  },
};

/** `common` goes to each `listen` and `connect`, and has the `host`. */
function useRpc({ host, ...common }) {
  const closers = [];
  afterEach(async () => {
    for (const close of closers.splice(0).reverse()) await close();
  });
  const keep = (thing, ...options) => (closers.push(() => thing.close(...options)), thing);
  const lab = {
    keep,
    async listen({ methods, ...options } = {}) {
      const server = await rpc.listen({ host, ...common, methods: { ...BASICS, ...methods }, ...options });
      return keep(server, { signal: AbortSignal.abort() });
    },
    async connect(server, { rails, ...options } = {}) {
      const repeated = (name) => Array(rails).fill(name);
      const ofRails = common.setup
        ? { host, devices: repeated(process.env.RDMA_VERBS_DEVICE) }
        : { hosts: repeated(host) };
      const where = rails === undefined ? { host } : ofRails;
      return keep(await rpc.connect({ ...where, port: server.address().port, ...common, ...options }));
    },
    pool(servers, options) {
      const addresses = servers.map((server) => ({ host, port: server.address().port }));
      return keep(rpc.connectPool({ servers: addresses, ...common, ...options }));
    },
    /** `client` calls the server, and `served` is the server's view of that client. */
    async pair(serverOptions, clientOptions) {
      const server = await lab.listen(serverOptions);
      const client = await lab.connect(server, clientOptions);
      return { server, client, served: server.peers[0] };
    },
    /** The same, with every lane up. Those otherwise wait for the first lease. */
    async pairWithLanes(serverOptions, clientOptions) {
      const ends = await lab.pair(serverOptions, clientOptions);
      await openLanes(ends.client);
      await ends.client.call('echo');
      return ends;
    },
    zeros: async (length) => keep(await rpc.allocate(length)),
    async random(length) {
      const memory = await lab.zeros(length);
      randomFillSync(memory.buffer);
      return memory;
    },
  };
  return lab;
}

/** A peer's lanes, which it hides from its users. */
const lanesOf = (peer) => [...peer.session.lanes.all.values()];

async function openLanes(client) {
  client.session.onLease();
  await Promise.all(lanesOf(client).map(({ ready }) => ready.promise));
}

/** Ends a rail's link, as a network would. */
const breakRail = (peer, index) => peer.session.rails.at(index)?.link.abort();

/** Has a peer take nothing in, as if its process stood still, until the function that this returns is called. */
function pause({ session: { inbox, rails } }) {
  inbox.readFrom = () => {};
  return () => {
    delete inbox.readFrom;
    for (const link of rails.links) link.notifySoon();
  };
}

/** Has each of Node's four threads wait for a pipe, until the function that this returns is called. */
function occupyThreadPool() {
  const folder = mkdtempSync(join(tmpdir(), 'pool-'));
  const pipe = join(folder, 'pipe');
  execFileSync('mkfifo', [pipe]);
  const readers = range(4).map(async () => (await open(pipe)).close());
  return async () => {
    const writer = openSync(pipe, 'r+');
    await Promise.all(readers);
    closeSync(writer);
    rmSync(folder, { recursive: true });
  };
}

/** A promise that the test resolves. */
function latch() {
  const gate = {};
  gate.opened = new Promise((resolve) => (gate.open = resolve));
  return gate;
}

/** All the items of a stream, and then the code or name of its error, or 'ended'. */
async function readAll(stream) {
  const items = [];
  const reading = (async () => {
    for await (const item of stream) items.push(item);
  })();
  const outcome = await codeOf(reading);
  return [items, outcome === 'resolved' ? 'ended' : outcome];
}

const range = (length) => Array.from({ length }, (_, index) => index);

const railStates = (peer) => peer.stats().rails.map(({ state }) => state);

/** The name of the largest part of a transfer's time. */
function causeOf(stats) {
  const parts = ['memory', 'registering', 'queued', 'peer', 'moving'];
  return parts.sort((a, b) => stats[`${b}Milliseconds`] - stats[`${a}Milliseconds`])[0];
}

module.exports = {
  breakRail,
  causeOf,
  codeOf,
  hashOf,
  lanesOf,
  latch,
  occupyThreadPool,
  openLanes,
  pause,
  railStates,
  range,
  readAll,
  until,
  useRpc,
};
