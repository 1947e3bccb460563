// ioredis over RDMA against ioredis over TCP, with one real Valkey. Only the client's process is counted.
const { join } = require('node:path');
const { prepareValkey } = require('../../../test/valkey/build-server');
const { startValkey } = require('../../../test/valkey/start-server');
const { median, NODE, output } = require('../programs');

/** One process does both in turn, so the first warms most of the second's code too. */
const WORK = [
  { name: 'GET, one at a time', inFlight: 1, warmUp: 12_000, operations: 20_000 },
  { name: 'GET, 50 at a time', inFlight: 50, warmUp: 5000, operations: 64_000 },
];

/** For each kind of work, the medians of a command's `user` time, and of its `total` with the kernel's. */
async function costsOf(address, rdma) {
  const printed = await output([...NODE, join(__dirname, 'client.js'), JSON.stringify({ address, rdma, work: WORK })]);
  return JSON.parse(printed).map((rounds) => ({
    user: median(rounds.map(({ user }) => user)),
    total: median(rounds.map(({ user, system }) => user + system)),
  }));
}

async function* rows() {
  const server = await startValkey();
  try {
    const [tcp, ours] = [await costsOf(server.tcp, false), await costsOf(server.rdma, true)];
    for (const [index, { name }] of WORK.entries()) {
      yield { name: `${name}: user space`, value: ours[index].user, baseline: tcp[index].total };
      yield { name: `${name}: with system calls`, value: ours[index].total, baseline: tcp[index].total };
      yield { name: `${name}: user space of both`, value: ours[index].user, baseline: tcp[index].user };
    }
  } finally {
    await server.stop();
  }
}

const section = {
  clock: 'instructions',
  rows,
  title: "ioredis and Valkey: the client's instructions per command",
  columns: ['RDMA', 'TCP'],
  environment: prepareValkey,
};

module.exports = { section };
