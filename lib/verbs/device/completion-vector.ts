import cluster from 'node:cluster';
import { createHash } from 'node:crypto';
import { readlinkSync } from 'node:fs';
import { threadId } from 'node:worker_threads';

let place: number | undefined;

/** The first processes of all containers have the same ID, but each is in a namespace of its own. */
function processNamespace(): string {
  try {
    return readlinkSync('/proc/self/ns/pid');
  } catch {
    return '';
  }
}

/**
 * The workers of a cluster, and the threads of a process, count on from one start, so that they share no vector while
 * there are enough. The start is a hash, since process IDs come in strides that can all fall on one vector.
 */
function placeOfThread(): number {
  const { worker } = cluster;
  const leader = worker === undefined ? process.pid : process.ppid;
  const start = createHash('sha256').update(`${processNamespace()} ${leader}`).digest().readUInt32BE();
  return start + (worker?.id ?? 0) + threadId;
}

/** The interrupt that wakes this thread's completion queues, of the `count` that a device has. */
export function defaultCompletionVector(count: number): number {
  place ??= placeOfThread();
  return place % count;
}
