// A store of 64 KiB blocks: node server.mts PORT [tcp]
import { allocate, type Call, listen, type Token } from 'rdma-verbs/rpc';

const [port, transport] = process.argv.slice(2) as [string, 'tcp'?];
const [blockBytes, blockCount] = [65_536, 80];
const pool = await allocate(blockCount * blockBytes);
const places = new Map<string, number>();
let used = 0;

const methods = {
  /** Lets the caller read every block. It needs to ask once. */
  open: async (_: null, { peer }: Call) => ({ blockBytes, token: (await peer.lend(pool, { read: true })).token }),
  /** A key gets a fresh block, and points to it only when that is whole, so that no reader sees half of one. */
  async put({ key, from }: { key: string; from: Token }, { peer, signal }: Call): Promise<void> {
    if (used === blockCount) throw new Error('The store is full.');
    const place = used++;
    await peer.read(pool.slice(place * blockBytes, (place + 1) * blockBytes), from, { signal });
    places.set(key, place);
  },
  find: (keys: string[]) => keys.map((key) => places.get(key) ?? null),
};
export type Store = typeof methods;

const server = await listen({ port, transport, methods });
console.log(`Listening on port ${server.address().port}`);
