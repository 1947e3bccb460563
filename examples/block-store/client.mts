// Stores three blocks, and fetches two of them: node client.mts HOST PORT [tcp]
import { allocate, connect } from 'rdma-verbs/rpc';
import type { Store } from './server.mjs';

const [host, port, transport] = process.argv.slice(2) as [string, string, 'tcp'?];
const store = await connect<Store>({ host, port, transport });
const { blockBytes, token } = await store.call('open', null);
const mine = await allocate(2 * blockBytes);

for (const key of ['red', 'green', 'blue']) {
  mine.buffer.fill(`${key} `);
  const lease = await store.lend(mine.slice(0, blockBytes), { read: true });
  await store.call('put', { key, from: lease.token }, { timeout: 10_000 }).finally(() => lease.revoke());
}

const remoteBlocks = (await store.call('find', ['blue', 'red'])).filter((place) => place !== null);
await store.read(mine, token, { blockBytes, localBlocks: [0, 1], remoteBlocks });
for (const start of [0, blockBytes]) console.log(mine.buffer.toString('utf8', start, start + 15));
await store.close();
