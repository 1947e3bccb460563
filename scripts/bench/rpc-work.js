// One kind of work with rdma-verbs/rpc, with both ends in this process. It prints the nanoseconds of each operation in
// each round as JSON: `user` CPU time, `total` with the system's, and `elapsed`.
// Usage: node rpc-work.js '{"work":"call","warmUp":30000,"operations":5000,"rounds":3}'
const { randomFillSync } = require('node:crypto');
const { readFileSync } = require('node:fs');
const { setImmediate: nextTurn, setTimeout: delay } = require('node:timers/promises');
const { promisify } = require('node:util');
const { GCProfiler } = require('node:v8');
const { openDevice } = require('rdma-verbs');
const { createEngine } = require('rdma-verbs/mooncake');
const { allocate, connect, listen } = require('rdma-verbs/rpc');

const settings = { transport: 'rdma', depth: 1, peers: 1, rounds: 3, ...JSON.parse(process.argv[2]) };
const { transport, size, sliceBytes } = settings;
// TCP gets the loopback interface, which is its cheapest way.
const host = transport === 'tcp' ? '127.0.0.1' : process.env.RDMA_VERBS_ADDRESS;

const MESSAGE = Buffer.alloc(64, 1);
const RECORD = { id: 12_345, name: 'block-7', ready: true, score: 0.5 };
const STORED_BLOCKS = 64;
const LISTED_BLOCKS = 4096;
const AT_ONCE = 20;
/** What stands for `size` during the warm-up, since the compiler counts calls and not bytes. */
const WARM_UP_BYTES = settings.warmUpBytes ?? 128;

const methods = {
  echo: (value) => value,
  async *repeat(value) {
    for (;;) yield value;
  },
};

async function open(count = 1, more = {}) {
  const server = await listen({ host, transport, methods: { ...methods, ...more } });
  const clients = [];
  while (clients.length < count) {
    const length = Math.min(AT_ONCE, count - clients.length);
    const dial = () => connect({ host, port: server.address().port, transport, sliceBytes });
    clients.push(...(await Promise.all(Array.from({ length }, dial))));
  }
  return { server, clients };
}

/** Two memories, of which the server has lent the first to the client. */
async function share(poolBytes, ownBytes) {
  const [{ server, clients }, pool, mine] = [await open(), await allocate(poolBytes), await allocate(ownBytes)];
  for (const { buffer } of [pool, mine]) randomFillSync(buffer.fill(1), 0, 64);
  const { token } = await server.peers[0].lend(pool, { read: true, write: true });
  await clients[0].write(mine.slice(0, 1), token);
  const check = () => pool.buffer.compare(mine.buffer, 0, 64, 0, 64) === 0;
  return { client: clients[0], mine, token, check };
}

/** The same between two engines, whose `client` is a segment and whose `token` is an address. */
async function shareByMooncake(poolBytes, ownBytes) {
  const [far, near] = [await createEngine({ host }), await createEngine({ host, sliceBytes })];
  const [pool, mine] = [await allocate(poolBytes), await allocate(ownBytes)];
  randomFillSync(mine.buffer, 0, 64);
  const { address } = await far.expose(pool, { write: true });
  const check = () => pool.buffer.compare(mine.buffer, 0, 64, 0, 64) === 0;
  return { client: await near.open(far.name), mine, token: address, check };
}

// Each prepares, and gives `operate(index, size)` for one operation, and perhaps a `check` that its bytes arrived.
const WORK = {
  async call() {
    const { clients } = await open(settings.peers);
    return { operate: (index) => clients[index % clients.length].call('echo', MESSAGE) };
  },

  async connect() {
    const { port } = (await open(0)).server.address();
    async function operate() {
      const client = await connect({ host, port, transport });
      await client.call('echo', MESSAGE);
      await client.close();
    }
    return { operate };
  },

  async record() {
    const [client] = (await open()).clients;
    return { operate: () => client.call('echo', RECORD) };
  },

  async item() {
    const items = (await open()).clients[0].stream('repeat', MESSAGE);
    return { operate: () => items.next() };
  },

  async write() {
    const { client, mine, token, check } = await share(size, size);
    return { check, operate: (_, bytes) => client.write(mine.slice(0, bytes), token) };
  },

  /** The same lists as c/baseline has. */
  async blocks() {
    const { client, mine, token, check } = await (settings.byMooncake ? shareByMooncake : share)(
      LISTED_BLOCKS * size,
      LISTED_BLOCKS * size,
    );
    const listOf = (step) => Uint32Array.from({ length: LISTED_BLOCKS }, (_, index) => (index * step) % LISTED_BLOCKS);
    const [localBlocks, remoteBlocks] = [listOf(1031), listOf(2053)];
    return { check, operate: (_, blockBytes) => client.write(mine, token, { blockBytes, localBlocks, remoteBlocks }) };
  },

  /** A result of ordinary bytes, or with `fromMemory` a slice of a Memory. */
  async get() {
    const pool = await allocate(STORED_BLOCKS * size);
    const cut = settings.fromMemory
      ? (start, end) => pool.slice(start, end)
      : (start, end) => pool.buffer.subarray(start, end);
    pool.buffer.fill(1);
    const [client] = (await open(1, { get: ([index, bytes]) => cut(index * size, index * size + bytes) })).clients;
    let last;
    return {
      operate: async (index, bytes) => (last = await client.call('get', [index % STORED_BLOCKS, bytes])),
      check: () => last.equals(pool.buffer.subarray(0, size)),
    };
  },

  /** The least that any way of receiving ordinary bytes costs: one copy into a fresh Buffer, and freeing that. */
  async copy() {
    const bytes = Buffer.alloc(size, 1);
    // V8 starts no full collection in a heap of under 8 MB, which only a program that does nothing else has.
    globalThis.restOfProgram = Array.from({ length: 32 }, () => Array(8192).fill(0.5));
    return { operate: (_, length) => nextTurn(Buffer.from(bytes.subarray(0, length))) };
  },

  /** It prints what the kernel says is pinned for idle peers, and how much more once each has had a page of one pool. */
  async pinned() {
    const pinnedBytes = () => 1024 * Number(/VmPin:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'latin1'))[1]);
    const pool = await allocate(size);
    const { clients } = await open(settings.peers, { page: () => pool.slice(0, 200_000) });
    const idle = pinnedBytes();
    for (const client of clients) await client.call('page');
    await delay(5000);
    console.log(JSON.stringify([{ idle, more: pinnedBytes() - idle }]));
    process.exit();
  },

  /** With bare buffers for messages, which spares it the copies of protocol buffers. */
  async fetchByGrpc() {
    const grpc = require('@grpc/grpc-js');
    const [pool, same, server] = [Buffer.alloc(STORED_BLOCKS * size, 1), (bytes) => bytes, new grpc.Server()];
    const get = ({ request }, reply) =>
      reply(null, pool.subarray(request[0] * size).subarray(0, request.readInt32BE(1)));
    server.register('/store/get', get, same, same, 'unary');
    const port = await promisify(server.bindAsync).call(server, '127.0.0.1:0', grpc.ServerCredentials.createInsecure());
    const client = new grpc.Client(`127.0.0.1:${port}`, grpc.credentials.createInsecure(), {
      'grpc.enable_http_proxy': 0,
    });
    const ask = promisify(client.makeUnaryRequest).bind(client, '/store/get', same, same);
    return { operate: (index, bytes) => ask(Buffer.of(index % STORED_BLOCKS, 0, bytes >> 16, bytes >> 8, bytes)) };
  },

  async lend() {
    const [{ server }, pool] = [await open(), await allocate(size)];
    pool.buffer.fill(1);
    const begin = (bytes) => server.peers[0].lend(pool.slice(0, bytes), { read: true, write: true });
    return halves(begin, (lease) => lease.revoke());
  },

  async register() {
    const [domain, pool] = [openDevice().createProtectionDomain(), await allocate(size)];
    pool.buffer.fill(1);
    const begin = (bytes) =>
      domain.registerAsync(pool.buffer.subarray(0, bytes), { remoteRead: true, remoteWrite: true });
    return halves(begin, (region) => region.closeAsync());
  },

  /** An operation is five seconds of nothing, once the peers have stopped watching their rails. */
  async idle() {
    await open(settings.peers);
    await delay(15_000);
    return { operate: () => delay(5000) };
  },
};

let firstHalf = 0;

/** An operation in two steps. The first one's share of the elapsed time is reported as `first`. */
function halves(begin, end) {
  async function operate(_, bytes) {
    const began = performance.now();
    const made = await begin(bytes);
    firstHalf += performance.now() - began;
    await end(made);
  }
  return { operate };
}

async function main() {
  const { operate, check } = await WORK[settings.work]();
  const run = (count, bytes) => {
    let left = count;
    const work = async (index) => {
      for (; left-- > 0; index += settings.depth) await operate(index, bytes);
    };
    return Promise.all(Array.from({ length: settings.depth }, (_, index) => work(index)));
  };
  for (let part = 0; part < 4; part++) await run(settings.warmUp / 4, WARM_UP_BYTES);
  const rounds = [];
  while (rounds.length < settings.rounds) {
    const [began, before] = [performance.now(), process.cpuUsage()];
    const collections = new GCProfiler();
    if (settings.countsCollecting) collections.start();
    firstHalf = 0;
    await run(settings.operations, size);
    const { user, system } = process.cpuUsage(before);
    const times = {
      user: user / 1000,
      total: (user + system) / 1000,
      elapsed: performance.now() - began,
      first: firstHalf,
      collecting: (collections.stop()?.statistics ?? []).reduce((sum, { cost }) => sum + cost / 1000, 0),
    };
    rounds.push(
      Object.fromEntries(Object.entries(times).map(([name, time]) => [name, (time * 1e6) / settings.operations])),
    );
  }
  if (check?.() === false) throw new Error('The bytes did not arrive.');
  console.log(JSON.stringify(rounds));
  process.exit();
}

void main();
