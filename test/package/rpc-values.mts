// What travels compiles, and has the type that it arrives as. What cannot travel does not compile.
import type { Readable } from 'node:stream';
import { type Call, connect, connectPool, type Memory, type Methods } from 'rdma-verbs/rpc';

class Point {
  x = 1;
  norm(): number {
    return this.x;
  }
}
interface Row {
  id: bigint;
  tags?: Set<string>;
}
type Tree = { name: string; children: Tree[] };

export const methods = {
  sum: (numbers: Float32Array) => numbers.length,
  nested: () => ({ at: new Date(), bytes: new Uint8Array(1), rows: new Map<string, Row>(), pair: [1, 'a'] as const }),
  point: async () => new Point(),
  url: () => new URL('http://example.com'),
  failure: () => new RangeError(),
  tree: (tree: Tree) => tree,
  row: (row: Row) => row,
  page: (bytes: Buffer) => ({ bytes, page: memory.slice(1) }),
  takesMemory: (given: Memory) => given.length,
  nothing: () => {},
  async *tokens({ prompt }: { prompt: string }, { signal, metadata, remaining }: Call) {
    yield { text: prompt + metadata.tenant, bytes: new Uint8Array(remaining() ?? Number(signal.aborted)) };
  },
  async count(_: null, { input }: Call<Methods, Buffer>) {
    for await (const bytes of input) return bytes.length;
    return 0;
  },
  takesCallback: (options: { done: () => void }) => void options,
  takesPoint: (point: Point) => point.norm(),
  takesPattern: (pattern: RegExp) => pattern.source,
  givesCallback: () => ({ done: () => {} }),
  givesPromise: () => ({ later: Promise.resolve(1) }),
  givesSymbol: () => [Symbol()],
  givesBlob: () => new Map([[1, new Blob([])]]),
  givesIterator: () => [1].values(),
  async *yieldsCallback() {
    yield () => {};
  },
};
const peer = await connect<typeof methods>({ port: 1 });
const pool = connectPool<typeof methods>({ servers: ['a', { host: 'b', port: 2 }], port: 1 });
declare const file: Readable;
declare const memory: Memory;

type Same<A, B> = [A] extends [B] ? ([B] extends [A] ? true : false) : false;
declare function typeOf<Value>(value: Value): { is<Expected>(proof: Same<Value, Expected>): void };

typeOf(await peer.call('sum', Float32Array.of(1))).is<number>(true);
typeOf(await peer.call('nested')).is<{ at: Date; bytes: Buffer; rows: Map<string, Row>; pair: [1, 'a'] }>(true);
typeOf(await peer.call('point')).is<{ x: number }>(true);
typeOf(await peer.call('url')).is<string>(true);
typeOf((await peer.call('failure')).message).is<string>(true);
typeOf(await peer.call('tree', { name: 'root', children: [] })).is<Tree>(true);
typeOf(await pool.call('row', { id: 1n }, { key: 'a', metadata: { tenant: undefined } })).is<Row>(true);
typeOf(await peer.call('page', memory)).is<{ bytes: Buffer; page: Buffer }>(true);
typeOf(await peer.call('nothing')).is<void>(true);
typeOf(await peer.call('count', null, { input: file })).is<number>(true);
for await (const item of pool.stream('tokens', { prompt: '' })) typeOf(item).is<{ text: string; bytes: Buffer }>(true);

// @ts-expect-error another kind of array would arrive
await peer.call('sum', new Uint8Array(4));
// @ts-expect-error a Memory arrives as a Buffer
await peer.call('takesMemory', memory);
// @ts-expect-error a method stays behind
(await peer.call('point')).norm();
// @ts-expect-error a function cannot travel
await peer.call('takesCallback', { done() {} });
// @ts-expect-error nothing arrives as an instance with methods
await peer.call('takesPoint', new Point());
// @ts-expect-error nor as a RegExp
await peer.call('takesPattern', /a/);
// @ts-expect-error a function cannot travel back either
await peer.call('givesCallback');
// @ts-expect-error nor can a promise within a value
await peer.call('givesPromise');
// @ts-expect-error nor a symbol
await peer.call('givesSymbol');
// @ts-expect-error nor a Blob
await peer.call('givesBlob');
// @ts-expect-error nor an iterator
await peer.call('givesIterator');
// @ts-expect-error nor a function as an item
peer.stream('yieldsCallback');
// @ts-expect-error a stream is read with stream
await peer.call('tokens', { prompt: '' });
// @ts-expect-error and only a stream is
peer.stream('sum', Float32Array.of(1));
// @ts-expect-error metadata is strings
await peer.call('nothing', null, { metadata: { count: 1 } });
// @ts-expect-error only a pool has keys
await peer.call('nothing', null, { key: 'a' });
