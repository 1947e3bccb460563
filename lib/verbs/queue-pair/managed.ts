import type { Lifetime } from '../resource';
import type { Change, QueuePairState } from './attributes';

/** All that rdma_cm's layer may do to a queue pair beyond the public API, as it takes it through its states. */
export interface ManagedQueuePair {
  readonly lifetime: Lifetime;
  readonly queueKey: number;
  readonly usesPromises: boolean;
  /** The first reason for its failure. */
  readonly failure: Error | undefined;
  /** Why it was closed, if that was not by a plain `close`. */
  readonly closeReason: Error | undefined;
  /** How many batch requests have not had their completions polled. */
  readonly unpolled: number;
  /** Which way its packets go, for messages. */
  routeSummary: string;
  /** What it means when the device stops it without saying why. */
  lostError: (() => Error) | undefined;

  /** Changes the device's queue pair, with no checks. */
  apply(change: Change): void;
  /** Changes only the state that the library sees. */
  enter(state: QueuePairState): void;
  /** While patient, promises wait although the state refuses them: a connection is on its way. */
  setPatient(patient: boolean): void;
  allowReads(allowed: boolean): void;
  /** Posts what promises and batches have staged. */
  postAllStaged(): void;
  /** Settles what has completed. */
  reap(): void;
  /** Calls back once no promise other than a receive's is pending. */
  whenSent(callback: () => void): void;
  /** Puts it in the error state. */
  fail(cause: Error): void;
  close(reason: Error | undefined): void;
}
