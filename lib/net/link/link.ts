import type { Address } from '../../cm';

/** What a link has done and holds. Over TCP, all are 0. */
export interface LinkStats {
  /** How many frames it has sent. */
  framesSent: number;
  /** How many frames have arrived. */
  framesReceived: number;
  /** How long writes have waited for credit from the peer. */
  stalledMilliseconds: number;
  /** The memory that is pinned for it now, without the device's own queues. */
  pinnedBytes: number;
}

export const NO_STATS: LinkStats = { framesSent: 0, framesReceived: 0, stalledMilliseconds: 0, pinnedBytes: 0 };

/** A reliable byte stream in each direction, with flow control. No call blocks, throws, or runs the owner's code. */
export interface Link {
  /** Called, in a tick of its own, when there may be something to read, room to write, or an end. It may throw. */
  onChange: () => void;
  /** Absent for TCP. */
  readonly deviceName: string | undefined;
  readonly localAddress: Address;
  readonly remoteAddress: Address;

  /** How many bytes can be read. They still can once it is down. */
  readonly available: number;
  /** Whether the peer has ended in order, so that the bytes which have arrived are all. */
  readonly peerEnded: boolean;
  /** Whether all that was written, and the end if there was one, has arrived at the peer. */
  readonly isFlushed: boolean;
  /** Whether it is neither closing nor down. */
  readonly isOpen: boolean;
  readonly isDown: boolean;
  /** Whether it is down only because the peer left after its last byte, with nothing lost. */
  readonly endedInOrder: boolean;
  /** Why it is down. */
  readonly failure: Error | undefined;
  /** Resolves when it is down. */
  readonly down: Promise<void>;

  /** Takes as much of `source` from `start` on as can leave without the peer's program, and returns how much. */
  write(source: Uint8Array, start: number): number;
  /** For a link that takes nothing by `write`: it uses these bytes where they are, until it is flushed. */
  borrow?(chunks: Uint8Array[]): void;
  /** A copy of the next bytes: at least one if any are available, and at most `limit`. */
  read(limit: number): Buffer;
  /** Like `read`, into the caller's memory. It returns the count. */
  readInto(target: Uint8Array): number;
  /** Some of the next bytes, without a copy. They stay as they are until `skip`, unless the peer breaks the protocol. */
  peek(): Buffer;
  skip(length: number): void;
  /** Brings every link of its device up to date, without waiting for the event loop. */
  catchUp?(): void;
  /** Has `onChange` called although nothing has changed. */
  notifySoon(): void;

  /** No more bytes will be written. */
  end(): void;
  /** Nor will any be read. What it has taken still leaves, and `onChange` is not called again. */
  close(): void;
  /** Disconnects at once. */
  abort(reason?: Error): void;

  setKeepAlive(enabled: boolean, delay: number, timeout: number): void;
  /** Whether it keeps the process alive while idle. It always does while it has bytes to send. */
  setReferenced(referenced: boolean): void;
  setNoDelay?(noDelay: boolean): void;
  stats(): LinkStats;
}

/** Milliseconds. They are in an object so that tests can shorten them. */
export const timeLimits = {
  /** How long a closing link waits for progress with its last frames, and then for the peer to disconnect. */
  linger: 10_000,
  /** How long a socket's error waits for a reader that takes nothing. */
  idleReader: 5000,
};
