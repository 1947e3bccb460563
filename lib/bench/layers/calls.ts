// Against TCP, these three use rpc's own `transport: 'tcp'`.
import { allocate, type Call, connect, listen, type Methods, type Peer, type Token } from '../../rpc';
import { ONLY_LOCAL } from '../common';
import { checkBytes, closeWith, type Way, type Work, type Workload } from './workload';

function serving(methodsFor: (work: Work) => Methods | Promise<Methods>): Workload['serve'] {
  return async (way, work, admits) => {
    const limits = { maxPeers: 1, maxCalls: work.depth, maxLeases: 1, maxMessageBytes: 1024 };
    const server = await listen({
      ...{ ...way, ...limits, methods: await methodsFor(work) },
      handshake: (request) => (admits(request.remoteAddress) ? undefined : request.refuse(ONLY_LOCAL)),
    });
    closeWith(work, () => server.close({ signal: work.signal }));
    return server.address().port;
  };
}

async function peerFor(way: Way, work: Work): Promise<Peer> {
  const peer = await connect({ ...way, signal: work.signal });
  closeWith(work, () => peer.close());
  return peer;
}

/** The result is an ordinary Buffer. */
export const call: Workload = {
  serve: serving(({ bytes }) => ({ get: () => bytes })),
  async connect(way, work) {
    const peer = await peerFor(way, work);
    return { fetch: async () => checkBytes(await peer.call('get'), work.bytes) };
  },
};

/** An operation is one item of a stream that has no end, so its latency is the time since the last. */
export const stream: Workload = {
  serve: serving(({ bytes }) => ({
    async *repeat() {
      for (;;) yield bytes;
    },
  })),
  async connect(way, work) {
    const items = (await peerFor(way, work)).stream('repeat');
    return { depth: 1, fetch: async () => checkBytes((await items.next()).value, work.bytes) };
  },
};

/** A read from a lease into a Memory. */
export const transfer: Workload = {
  serve: serving(async (work) => {
    const memory = await allocate(work.bytes.length);
    closeWith(work, () => memory.close());
    memory.buffer.set(work.bytes);
    return { lend: async (_: unknown, { peer }: Call) => (await peer.lend(memory, { read: true })).token };
  }),
  async connect(way, work) {
    const peer = await peerFor(way, work);
    const memory = await allocate(work.bytes.length);
    closeWith(work, () => memory.close());
    const token = (await peer.call('lend')) as Token;
    return {
      fetch: () => peer.read(memory, token),
      check() {
        checkBytes(memory.buffer, work.bytes);
        memory.buffer.fill(0);
      },
    };
  },
};
