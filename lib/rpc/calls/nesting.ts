// Which handler a call is made within. Following that slows every promise of the process in older releases of Node, so
// only the handlers of a peer that can be called back run in the storage.
import { AsyncLocalStorage } from 'node:async_hooks';

export interface Parent {
  /** The peer whose call it is. */
  readonly peer: unknown;
  readonly depth: number;
  readonly isRunning: boolean;
}

export const parents = new AsyncLocalStorage<Parent>();

/** The depth of a call to this peer. A handler that has finished waits for nothing, and so does not count. */
export function depthOfCallTo(peer: unknown, parent: Parent | undefined): number {
  return parent !== undefined && parent.peer === peer && parent.isRunning ? parent.depth + 1 : 0;
}
