// Prints the nanoseconds of `user` and `system` CPU time that ioredis takes for a GET, for each kind of work and each
// round, as JSON. Its one argument is JSON too: the server's `address`, whether that is for `rdma`, and the `work`.
const Redis = require('ioredis');

const { address, rdma, work } = JSON.parse(process.argv[2]);
const VALUE = 'v'.repeat(64);
const ROUNDS = 3;

async function run(client, inFlight, count) {
  let left = count;
  const getInTurn = async () => {
    while (left-- > 0) if ((await client.get('key')) !== VALUE) throw new Error('A GET gave the wrong value.');
  };
  await Promise.all(Array.from({ length: inFlight }, getInTurn));
}

async function measure(client, { inFlight, warmUp, operations }) {
  // In parts, so that the code which starts and ends a round is compiled too.
  for (let part = 0; part < 5; part++) await run(client, inFlight, warmUp / 5);
  const rounds = [];
  while (rounds.length < ROUNDS) {
    const before = process.cpuUsage();
    await run(client, inFlight, operations);
    const { user, system } = process.cpuUsage(before);
    rounds.push({ user: (user * 1000) / operations, system: (system * 1000) / operations });
  }
  return rounds;
}

async function main() {
  const Connector = rdma ? require('rdma-verbs/valkey').Connector : undefined;
  const client = new Redis({ ...address, Connector, retryStrategy: null });
  await client.set('key', VALUE);
  const results = [];
  for (const each of work) results.push(await measure(client, each));
  console.log(JSON.stringify(results));
  client.disconnect();
}

void main();
