import { type Connection, type ConnectionRequest, formatAddress, listen } from '../../cm';
import type { MemoryRegion } from '../../verbs';
import { decodeRequest, MAX_QUEUE_PAIRS, type Request } from './protocol';
import { startTarget, targetQueues } from './target';

export interface ServerSettings {
  host: string | undefined;
  port: number;
  persistent: boolean;
  /** The most bytes that all clients together may have it register. */
  maxMemory: number;
  /** How many milliseconds a connection may last. */
  maxTime: number;
}

const MAX_CONNECTIONS = MAX_QUEUE_PAIRS + 1;
/** What every transport can carry in a rejection. */
const MAX_REASON_BYTES = 140;

async function accept(request: ConnectionRequest, { size, depth }: Request): Promise<Connection> {
  if (size === 0) return request.accept({ sendDepth: 1, receiveDepth: 1 });
  const queues = targetQueues(request.device, depth);
  let region: MemoryRegion;
  try {
    return await request.accept({
      ...queues,
      prepare: ({ queuePair }) => (region = startTarget(queuePair, size)),
      privateData: () => region.remote().toBytes(),
    });
  } catch (error) {
    queues.completionQueue.close();
    throw error;
  }
}

function refuse(request: ConnectionRequest, { message }: Error): void {
  console.error(`Refused ${formatAddress(request.remoteAddress)}: ${message}`);
  request.reject(Buffer.from(message).subarray(0, MAX_REASON_BYTES));
}

/** Serves until its first client has left, or with `persistent` for ever. */
export async function runServer({ host, port, persistent, maxMemory, maxTime }: ServerSettings): Promise<void> {
  const listener = await listen({ host, port });
  console.error(`Listening on ${formatAddress(listener.address())}`);
  const used = { connections: 0, bytes: 0 };

  const serve = async (request: ConnectionRequest): Promise<void> => {
    const wanted = decodeRequest(request.privateData);
    if (used.connections === MAX_CONNECTIONS) throw new Error(`It has ${MAX_CONNECTIONS} connections already.`);
    if (used.bytes + wanted.size > maxMemory) {
      throw new Error(`The size times the queue pairs is above the server's --max-memory of ${maxMemory} bytes.`);
    }
    used.connections++;
    used.bytes += wanted.size;
    try {
      const connection = await accept(request, wanted);
      const limit = setTimeout(() => connection.close(), maxTime);
      if (!connection.closed) await new Promise((resolve) => connection.once('close', resolve));
      clearTimeout(limit);
    } finally {
      used.bytes -= wanted.size;
      if (--used.connections === 0 && !persistent) listener.close();
    }
  };
  for await (const request of listener) serve(request).catch((error: Error) => refuse(request, error));
}
