import { Device, type ProtectionDomain, QueuePair, RegionSlice } from 'rdma-verbs';

declare const owner: ProtectionDomain;
const memory = owner.allocate(8);
const datagrams = owner.createQueuePair({ type: 'ud' });
const unreliable = owner.createQueuePair({ type: 'uc' });

await unreliable.write(memory, memory.remote());
await datagrams.send(memory, { to: datagrams.endpoint });
export const before: bigint = await owner.createQueuePair().fetchAdd(memory.remote(), 1n);
export const floats: Float32Array = memory.view(Float32Array);

// @ts-expect-error a datagram queue pair has no write
await datagrams.write(memory, memory.remote());
// @ts-expect-error nor has its batch
datagrams.batch.write(1, memory, 0, 8, memory.remote(), 0);
// @ts-expect-error nor has it a connection
datagrams.connect(unreliable.endpoint);
// @ts-expect-error an unreliable connection has no read
await unreliable.read(memory, memory.remote());
// @ts-expect-error memory must be registered
await unreliable.send(Buffer.alloc(8));
// @ts-expect-error internals are not declared
export const hidden = memory.lifetime;
// @ts-expect-error objects come from their parents, not from constructors
export const device = new Device();
// @ts-expect-error the same
export const queuePair = new QueuePair();
// @ts-expect-error the same
export const slice = new RegionSlice();
