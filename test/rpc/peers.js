// Servers and peers of rdma-verbs/rpc that close when the test ends.
const { createHash, randomFillSync } = require('node:crypto');
const { once } = require('node:events');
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
      const where = rails === undefined ? { host } : { hosts: Array(rails).fill(host) };
      return keep(await rpc.connect({ ...where, port: server.address().port, ...common, ...options }));
    },
    /** `client` calls the server, and `served` is the server's view of that client. */
    async pair(serverOptions, clientOptions) {
      const server = await lab.listen(serverOptions);
      const client = await lab.connect(server, clientOptions);
      return { server, client, served: server.peers[0] };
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

/** Ends a rail's link, as a network would. */
const breakRail = (peer, index) => peer.session.rails.at(index)?.link.abort();

const railStates = (peer) => peer.stats().rails.map(({ state }) => state);

module.exports = { breakRail, codeOf, hashOf, lanesOf, railStates, until, useRpc };
