import { allocate, type Call, connect, listen, Peer, type Token } from 'rdma-verbs/rpc';

const callbacks = { twice: (number: number) => 2 * number };
const methods = {
  echo: (bytes: Buffer) => bytes,
  floats: async () => new Float32Array(4),
  size: ({ of }: { of: Token }, { peer }: Call<typeof callbacks>) => peer.call('twice', of.length),
};
const server = await listen<typeof callbacks>({ methods });
const peer = await connect<typeof methods>({ port: 1, methods: callbacks });
const memory = await allocate(8);
const { token } = await peer.lend(memory, { read: true });

export const echoed: Buffer = await peer.call('echo', new Uint8Array(2), { timeout: 1 });
export const floats: Float32Array = await peer.call('floats');
export const size: number = await peer.call('size', { of: token });
export const twice: number = await server.peers[0].call('twice', 1);
await peer.read(memory.slice(4), token, { blockBytes: 1, localBlocks: [0], remoteBlocks: new BigInt64Array(1) });
await peer.read(echoed, token, { onProgress: (bytes) => bytes.toFixed() });
await peer.write(token, {
  ranges: [
    { local: floats, offset: 0 },
    { local: memory, offset: 16 },
  ],
});

// @ts-expect-error there is no such method
await peer.call('ecco', echoed);
// @ts-expect-error the argument is of another type
await peer.call('echo', 'text');
// @ts-expect-error the argument is missing
await peer.call('size');
// @ts-expect-error a field of it is
await peer.call('size', {});
// @ts-expect-error the method takes none
await peer.call('floats', 1);
// @ts-expect-error the result is of another type
export const text: string = await peer.call('size', { of: token });
// @ts-expect-error calls back are typed too
await server.peers[0].call('twice', 'one');
// @ts-expect-error a method is a function
await listen({ methods: { one: 1 } });
// @ts-expect-error a Buffer cannot be lent
await peer.lend(echoed, { read: true });
// @ts-expect-error ranges take the place of the local memory
await peer.read(memory, token, { ranges: [] });
// @ts-expect-error peers come from connect
export const made = new Peer();

// A method that is written in place needs no annotations.
void listen({ methods: { whoAmI: (_, { peer }) => peer.stats().transfers, double: (value: number) => 2 * value } });
