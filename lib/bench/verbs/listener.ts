import { once } from 'node:events';
import { type Address, type Connection, type ConnectionRequest, listen, type Listener } from '../../cm';
import { onAbort } from '../../support';
import type { MemoryRegion } from '../../verbs';
import { type Capacity, ONLY_LOCAL } from '../common';
import { decodeRequest, type Request } from './protocol';
import { startTarget, targetQueues } from './target';

/** What every transport can carry in a rejection. */
const MAX_REASON_BYTES = 140;
const LEAST_QUEUES = { sendDepth: 1, receiveDepth: 1 };

export interface ListenerOwner {
  readonly capacity: Capacity;
  /** Closes the listener and its connections. */
  readonly signal: AbortSignal;
  /** Starts a server that steers the other layers until `signal` fires, and gives its port. */
  startControl(host: string, signal: AbortSignal): Promise<number>;
  onRefusal(error: Error, client: Address): void;
  /** The listener's device has gone. */
  onFailure(error: Error): void;
}

async function acceptTarget(request: ConnectionRequest, { size, depth }: Request): Promise<Connection> {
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

async function serve(request: ConnectionRequest, owner: ListenerOwner): Promise<void> {
  if (!owner.capacity.admits(request.remoteAddress.address)) throw new Error(ONLY_LOCAL);
  const wanted = decodeRequest(request.privateData);
  const release = owner.capacity.claim(wanted.size);
  const stay = new AbortController();
  try {
    const privateData = Buffer.alloc(2);
    if (wanted.size === 0 && wanted.depth > 0)
      privateData.writeUInt16BE(await owner.startControl(request.localAddress.address, stay.signal));
    const connection = await (wanted.size > 0
      ? acceptTarget(request, wanted)
      : request.accept({ ...LEAST_QUEUES, privateData }));
    const limit = setTimeout(() => connection.close(), owner.capacity.maxTime);
    const stopListening = onAbort(owner.signal, () => connection.close());
    if (owner.signal.aborted) connection.close();
    if (!connection.closed) await once(connection, 'close');
    clearTimeout(limit);
    stopListening();
  } finally {
    stay.abort();
    release();
  }
}

async function serveAll(listener: Listener, owner: ListenerOwner): Promise<void> {
  for await (const request of listener) {
    serve(request, owner).catch((error: Error) => {
      request.reject(Buffer.from(error.message).subarray(0, MAX_REASON_BYTES));
      owner.onRefusal(error, request.remoteAddress);
    });
  }
}

/** Is the far end of measurements of the verbs. It resolves once it is listening. */
export async function listenForVerbs(host: string | undefined, port: number, owner: ListenerOwner): Promise<Address> {
  const listener = await listen({ host, port });
  onAbort(owner.signal, () => listener.close());
  serveAll(listener, owner).catch(owner.onFailure);
  return listener.address();
}
