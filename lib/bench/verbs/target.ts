import type { CompletionQueue, Device, MemoryRegion, QueueOptions, QueuePair } from '../../verbs';
import { CREDIT_DEPTH, windowFor } from './protocol';

/** The queues of a target. It works in batches, so that it is not what limits a measurement. */
export function targetQueues(device: Device, depth: number): QueueOptions & { completionQueue: CompletionQueue } {
  const receiveDepth = windowFor(depth);
  const completionQueue = device.createCompletionQueue({ depth: receiveDepth + CREDIT_DEPTH, mode: 'manual' });
  return { completionQueue, receiveDepth, sendDepth: CREDIT_DEPTH };
}

/** Makes a queue pair the far end of a measurement until it is closed, and returns the memory that it grants. */
export function startTarget(queuePair: QueuePair, size: number): MemoryRegion {
  const { protectionDomain: domain, completionQueue, batch } = queuePair;
  const remoteAtomic = domain.device.support.advertised.atomics;
  const region = domain.allocate(size, { remoteRead: true, remoteWrite: true, remoteAtomic });
  while (batch.availableReceives > 0) batch.receive(0, region);
  batch.post();
  queuePair.once('close', () => completionQueue.close());
  serve(queuePair, region).catch(() => queuePair.close());
  return region;
}

async function serve({ completionQueue, batch, receiveDepth }: QueuePair, region: MemoryRegion): Promise<void> {
  for (let owed = 0; ; batch.post()) {
    await completionQueue.ready();
    const done = completionQueue.poll();
    for (let index = 0; index < done.count; index++) {
      if (!done.ok(index)) throw done.error(index);
      if (done.operation(index) !== 'receive') continue;
      batch.receive(0, region);
      owed++;
    }
    for (; owed >= receiveDepth / 2; owed -= receiveDepth / 2) batch.send(0, region, 0, 0);
  }
}
