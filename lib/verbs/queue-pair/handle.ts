import { addon, type QueuePairHandle } from '../../binding';
import type { FeatureSupport } from '../device/feature-support';
import { EXTENDED_OPERATIONS, QUEUE_PAIR_TYPES } from '../device/features';
import { pinning, QUEUE_ENTRY_BYTES } from '../device/locked-memory';
import type { CompletionQueue } from '../objects/completion-queue';
import type { WorkQueue } from '../requests/work-queue';
import type { QueuePairSettings } from './settings';

/** These have to be asked for at creation, so every reliable queue pair gets all that the device may have. */
function extendedOperationsOf(support: FeatureSupport): number {
  const flush = support.mayHave('flush') || support.mayHave('flushPersistent');
  return (
    (support.mayHave('atomicWrite') ? EXTENDED_OPERATIONS.atomicWrite : 0) | (flush ? EXTENDED_OPERATIONS.flush : 0)
  );
}

/** Creates the addon's queue pair over two rings. */
export function createQueuePairHandle(
  { type, maxInlineBytes, sharedReceiveQueue }: QueuePairSettings,
  completionQueue: CompletionQueue,
  sends: WorkQueue,
  receives: WorkQueue,
): QueuePairHandle {
  const { domain } = sends;
  const options = {
    type: QUEUE_PAIR_TYPES[type],
    extendedOperations: type === 'rc' ? extendedOperationsOf(domain.device.support) : 0,
    maxInlineBytes,
    sends: sends.shape,
    receives: receives.shape,
  };
  return pinning((sends.depth * 4 + receives.depth) * QUEUE_ENTRY_BYTES, () =>
    addon().createQueuePair(
      domain.lifetime.handle,
      completionQueue.lifetime.handle,
      sharedReceiveQueue?.lifetime.handle,
      options,
    ),
  );
}
