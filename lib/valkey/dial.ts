import { connect, type Connection } from '../cm';
import type { RdmaError } from '../support';
import { type CompletionQueue, type Device, unsupportedError } from '../verbs';
import { refusalError, withPortAdvice } from './failures';
import { RECEIVE_DEPTH } from './inbound';
import { Link } from './link';
import type { Settings } from './options';
import { SEND_DEPTH } from './outbound';

/** Nothing has been sent yet, which matters on Soft-iWARP: dialling Valkey's TCP port there can crash the kernel. */
function requireImmediates(device: Device): void {
  if (device.transport !== 'iwarp') return device.support.require('writeWithImmediate');
  const message = `Valkey's RDMA protocol needs writes with immediate data, which ${device.name} lacks as an iWARP device. Use InfiniBand or RoCE, or connect to Valkey by TCP.`;
  throw unsupportedError('writeWithImmediate', message);
}

/** Connects, with the receives posted. The link is not started. */
export async function dial(
  { destination, bufferBytes }: Settings,
  signal: AbortSignal,
): Promise<{ connection: Connection; link: Link }> {
  // Each address that is tried gets its own.
  let queue: CompletionQueue | undefined;
  let link!: Link;
  try {
    const connection = await connect({
      ...destination,
      signal,
      timeout: 0,
      sendDepth: SEND_DEPTH,
      receiveDepth: RECEIVE_DEPTH,
      maxSegments: 1,
      readDepth: 1,
      responderDepth: 1,
      completionQueueFor(device) {
        requireImmediates(device);
        queue?.close();
        return (queue = device.createCompletionQueue({ mode: 'manual', depth: SEND_DEPTH + RECEIVE_DEPTH }));
      },
      prepare: ({ queuePair }) => (link = new Link(queuePair, bufferBytes)),
    });
    return { connection, link };
  } catch (error) {
    queue?.close();
    const { code } = error as RdmaError;
    if (code === 'ECONNREFUSED') throw withPortAdvice(error as Error);
    throw code === 'ECONNRESET' ? refusalError(error) : error;
  }
}
