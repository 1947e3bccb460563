import type { RemoteAccess } from '../memory';

/** What every request on a send queue takes. */
export interface RequestOptions {
  /** Holds the request back until earlier reads and atomics have completed. */
  fence?: boolean;
}

/** Options of a write. */
export interface WriteOptions extends RequestOptions {
  /** A uint32 that the peer gets with a receive, which the write then consumes. C reads it with `ntohl`. */
  immediate?: number;
  /** Copies the bytes as the request is posted. The default is to do so whenever they fit in `maxInlineBytes`. */
  inline?: boolean;
  /** Wakes a peer that waits with `solicitedOnly`. */
  solicited?: boolean;
}

/** Options of a flush. */
export interface FlushOptions extends RequestOptions {
  /** Waits until the data is durable, not only visible. */
  persistent?: boolean;
  /** Flushes the whole region, not only the range. */
  wholeRegion?: boolean;
}

/** Options of a bind: what the window lets a peer do. */
export type BindOptions = RequestOptions & Pick<RemoteAccess, 'remoteRead' | 'remoteWrite' | 'remoteAtomic'>;

/** What every promise operation takes. */
export interface Abortable {
  /** Removes the operation if it is not posted yet, and otherwise fails the queue pair. */
  signal?: AbortSignal;
}

/** What every request in a batch takes, other than a receive. */
export interface Signaling {
  /** With `false`, only a failure completes; a later completion frees the request's place. */
  signaled?: boolean;
}
