// Usage: node client.mjs HOST PORT [TRANSPORT]
import { randomBytes } from 'node:crypto';
import { connect } from 'rdma-verbs/rpc';

const [host, port, transport] = process.argv.slice(2);
const peer = await connect({ host, port, transport });
for (const value of [Buffer.from('blue'), randomBytes(3_000_000)]) {
  await peer.call('put', { key: 'colour', value });
  console.log(`${value.length} bytes came back ${value.equals(await peer.call('get', 'colour')) ? 'whole' : 'wrong'}`);
}
await peer.close();
