import { addon, type Handle, type QueuePairHandle } from '../../binding';
import { rangeError, type RdmaError } from '../../support';
import {
  EXTENDED_OPERATIONS,
  largestAccepted,
  type OpenDevice,
  pinning,
  QUEUE_ENTRY_BYTES,
  TRANSPORTS,
} from '../device';
import type { WorkQueue } from '../requests';
import type { QueuePairSettings } from './settings';

/** These have to be asked for at creation, so every reliable queue pair gets all that the device may have. */
function extendedOperationsOf({ support }: OpenDevice): number {
  const flush = support.mayHave('flush') || support.mayHave('flushPersistent');
  return (
    (support.mayHave('atomicWrite') ? EXTENDED_OPERATIONS.atomicWrite : 0) | (flush ? EXTENDED_OPERATIONS.flush : 0)
  );
}

/** Creates the addon's queue pair over two rings. */
export function createQueuePairHandle(
  { type, maxInlineBytes }: QueuePairSettings,
  sends: WorkQueue,
  receives: WorkQueue,
  completions: Handle,
  shared: Handle | undefined,
): QueuePairHandle {
  const { device, lifetime } = sends.domain;
  const { code, reliable } = TRANSPORTS[type];
  const extendedOperations = reliable ? extendedOperationsOf(device) : 0;
  const options = { type: code, extendedOperations, maxInlineBytes, sends: sends.shape, receives: receives.shape };
  try {
    return pinning((sends.depth * 4 + receives.depth) * QUEUE_ENTRY_BYTES, () =>
      addon().createQueuePair(lifetime.handle, completions, shared, options),
    );
  } catch (error) {
    if ((error as RdmaError).code !== 'EINVAL') throw error;
    // A card can limit the bytes of a send queue, and no attribute tells how many a request takes.
    const fits = largestAccepted(0, sends.depth, (depth) =>
      addon().trySendQueue(device.lifetime.handle, code, maxInlineBytes, extendedOperations, depth, sends.segments),
    );
    if (!fits || fits === sends.depth) throw error;
    const sizes = `maxInlineBytes ${maxInlineBytes} and maxSegments ${sends.segments}`;
    throw rangeError('sendDepth', `at most ${fits}, all that ${device.name} takes with ${sizes}`, sends.depth);
  }
}
