// The server's side of the layers. A client steers it by calls, and has one workload at a time.
import type { Address } from '../../cm';
import { type Call, listen, type Peer } from '../../rpc';
import { bytesOf, integer, object, onAbort, oneOf } from '../../support';
import { type Capacity, MAX_DEPTH, ONLY_LOCAL, Stopwatch } from '../common';
import type { Meeting, Way } from './workload';
import { MAX_LAYER_SIZE, SERVICE_LAYERS, type ServiceLayer, wayOf, WORKLOADS } from './workloads';

const MAX_CLIENTS = 16;

export interface Order {
  layer: ServiceLayer;
  transport: Way['transport'];
  size: number;
  depth: number;
  seed: Buffer;
}

export interface ControlMethods {
  /** Ends the last workload, starts the server of the next, and gives its port. */
  begin(order: Order, call: Call): Promise<number>;
  /** Gives the process's use of the CPU since the last such call. */
  lap(_: null, call: Call): number;
}

/** It resolves once it is listening, and closes when `signal` fires. */
export async function listenForControl(
  { host, port, meeting }: { host: string | undefined; port: number; meeting: Meeting },
  capacity: Capacity,
  signal: AbortSignal,
): Promise<Address> {
  const workloads = new WeakMap<Peer, AbortController>();
  const stopwatches = new WeakMap<Peer, Stopwatch>();

  const methods: ControlMethods = {
    async begin(order, { peer }) {
      const layer = oneOf('layer', object('the order', order).layer, SERVICE_LAYERS);
      const transport = oneOf('transport', order.transport, ['rdma', 'tcp']);
      const [size, depth] = [
        integer('size', order.size, 1, MAX_LAYER_SIZE),
        integer('depth', order.depth, 1, MAX_DEPTH),
      ];
      const workload = new AbortController();
      workloads.get(peer)?.abort();
      workloads.set(peer, workload);
      onAbort(workload.signal, capacity.claim(size * depth, layer === 'http' ? depth : 1));
      const work = { bytes: Buffer.alloc(size, bytesOf('seed', order.seed)), depth, signal: workload.signal };
      return WORKLOADS[layer].serve(wayOf(transport, host, 0, meeting), work, capacity.admits);
    },
    lap(_, { peer }) {
      const cpuPercent = stopwatches.get(peer)?.cpuPercent ?? 0;
      stopwatches.set(peer, new Stopwatch());
      return cpuPercent;
    },
  };

  // With rdma_cm each client has a server of its own.
  const maxPeers = meeting.setup === 'tcp' ? MAX_CLIENTS : 1;
  const server = await listen({
    ...{ host, port, ...meeting, methods: { ...methods }, maxPeers, maxCalls: 1, maxMessageBytes: 8192 },
    handshake: (request) => (capacity.admits(request.remoteAddress) ? undefined : request.refuse(ONLY_LOCAL)),
  });
  server.on('peer', (peer) => {
    const limit = setTimeout(() => void peer.close(), capacity.maxTime);
    const release = capacity.add();
    peer.once('close', () => {
      clearTimeout(limit);
      workloads.get(peer)?.abort();
      release();
    });
  });
  const close = (): void => void server.close({ signal });
  if (signal.aborted) close();
  onAbort(signal, close);
  return server.address();
}
