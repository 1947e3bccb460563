import { call, stream, transfer } from './calls';
import { httpRequest, socket } from './sockets';
import type { Meeting, Way, Workload } from './workload';

/** A layer that also runs over TCP. */
export type ServiceLayer = 'socket' | 'http' | 'call' | 'stream' | 'transfer';

export const WORKLOADS: Record<ServiceLayer, Workload> = { socket, http: httpRequest, call, stream, transfer };
export const SERVICE_LAYERS = Object.keys(WORKLOADS) as ServiceLayer[];
/** The most that a call takes by default. */
export const MAX_LAYER_SIZE = 64 * 2 ** 20;
/** The bytes repeat a random seed. Its length is prime, so that no page or frame is like the next. */
export const SEED_BYTES = 4093;

export function wayOf(transport: Way['transport'], host: Way['host'], port: number, meeting: Meeting): Way {
  return transport === 'tcp' ? { transport, host, port } : { transport, host, port, ...meeting };
}
