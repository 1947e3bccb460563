// The names that the manual's snippets use without introducing them.
declare const device: import('rdma-verbs').Device;
declare const domain: import('rdma-verbs').ProtectionDomain;
declare const queuePair: import('rdma-verbs').QueuePair;
declare const region: import('rdma-verbs').MemoryRegion;
declare const remote: import('rdma-verbs').RemoteMemory;
declare const endpoint: import('rdma-verbs').Endpoint;
declare const connection: import('rdma-verbs').Connection;
declare const engine: import('rdma-verbs/mooncake').Engine;
declare const memory: import('rdma-verbs/rpc').Memory;
declare const host: string;
declare const port: number;
declare const parts: import('rdma-verbs').RegionSlice[];
declare const places: import('rdma-verbs').RemoteMemory[];
declare const key: Buffer, cert: Buffer, token: Buffer;
declare function isKnown(token: Buffer): Promise<boolean>;
