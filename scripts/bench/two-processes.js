// The work of c/ucx.c with rdma-verbs/rpc, with the server in a process of its own. It takes the same arguments, and
// prints the same.
const { fork } = require('node:child_process');
const { once } = require('node:events');
const { allocate, connect, listen } = require('rdma-verbs/rpc');

const work = process.argv[2];
const [size, warmUp, operations] = process.argv.slice(3).map(Number);
const host = process.env.RDMA_VERBS_ADDRESS;
const [ROUNDS, BLOCKS] = [5, 1024];
const length = work === 'blocks' ? BLOCKS * size : size;

async function serve() {
  const pool = await allocate(length);
  const open = async (_, { peer }) => (await peer.lend(pool, { write: true })).token;
  const server = await listen({ host, methods: { echo: (value) => value, open } });
  process.once('disconnect', () => process.exit()).send(server.address().port);
}

async function prepare(port) {
  const [peer, mine] = [await connect({ host, port }), await allocate(length)];
  const [token, message] = [await peer.call('open'), Buffer.alloc(size)];
  const listOf = (step) => Uint32Array.from({ length: BLOCKS }, (_, index) => (index * step) % BLOCKS);
  const blocks = { blockBytes: size, localBlocks: listOf(1031), remoteBlocks: listOf(2053) };
  // Peers stay open, so that closing is not counted.
  return {
    call: () => peer.call('echo', message),
    blocks: () => peer.write(mine, token, blocks),
    write: () => peer.write(mine, token),
    connect: async () => (await connect({ host, port })).call('echo', message),
  }[work];
}

async function measure() {
  const [port] = await once(fork(__filename, process.argv.slice(2)), 'message');
  const operate = await prepare(port);
  const run = async (count) => {
    for (let done = 0; done < count; done++) await operate();
  };
  for (let part = 0; part < 4; part++) await run(warmUp / 4);
  const rounds = [];
  while (rounds.length < ROUNDS) {
    const start = performance.now();
    await run(operations);
    rounds.push(Math.round(((performance.now() - start) * 1e6) / operations));
  }
  console.log(JSON.stringify(rounds));
  process.exit();
}

void (process.send ? serve() : measure());
