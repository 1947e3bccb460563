import type { AsyncResource } from 'node:async_hooks';
// The global one is a getter.
import { Buffer } from 'node:buffer';
import type { Address } from '../../cm';
import { Deferred, ignore, NO_BYTES } from '../../support';
import { type Device, noticeNow, type Notified, scheduleNotice } from '../../verbs';
import { linkError } from '../protocol';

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

/** Milliseconds. They are in an object so that tests can shorten them. */
export const timeLimits = {
  /** How long a closing link waits for progress with its last frames, and then for the peer to disconnect. */
  linger: 10_000,
  /** How long a socket's error waits for a reader that takes nothing. */
  idleReader: 5000,
};

/** The most that UTF-8 takes for one unit of a string. */
const BYTES_PER_UNIT = 3;

/** Some of a link's own memory. A link reuses one object, so it holds only until the next call on any link. */
export class Span {
  bytes = NO_BYTES;
  start = 0;
  length = 0;

  set(bytes: Buffer, start: number, length: number): this {
    this.bytes = bytes;
    this.start = start;
    this.length = length;
    return this;
  }
}

/**
 * A reliable byte stream in each direction, with flow control. Its owner writes into it in place, by `reserve` and
 * `commit`, and reads from it in place, by `peek` and `skip`. No call blocks, throws, or runs the owner's code.
 */
export abstract class Link implements Notified {
  isDown = false;
  /** Whether it is down only because the peer left after its last byte, with nothing lost. */
  endedInOrder = false;
  protected readonly span = new Span();
  private readonly wentDown = new Deferred();
  private reason: Error | undefined = undefined;
  private context: AsyncResource | undefined = undefined;
  private onChange: () => void = ignore;
  private noticeIsDue = false;

  /** Absent for TCP. */
  abstract readonly device: Device | undefined;
  abstract readonly localAddress: Address;
  abstract readonly remoteAddress: Address;
  /** How many bytes can be read. They still can once it is down. */
  abstract readonly available: number;
  /** Whether the peer has ended in order, so that the bytes which have arrived are all. */
  abstract readonly peerEnded: boolean;
  /** Whether all that was written, and the end if there was one, has arrived at the peer. */
  abstract readonly isFlushed: boolean;
  /** Whether it is neither closing nor down. */
  abstract readonly isOpen: boolean;

  /** Room for up to `wanted` bytes, which can leave without the peer's program. If it is empty, a notice follows. */
  abstract reserve(wanted: number): Span;
  /** Sends the first bytes of that room, at least one. Those of one tick travel together. */
  abstract commit(length: number): void;
  /** The next bytes where they lie: at least one, if any are available. */
  abstract peek(): Span;
  /** Gives back the room of the first bytes that `peek` has shown. */
  abstract skip(length: number): void;
  /** No more bytes will be written. */
  abstract end(): void;
  /** Nor will any be read. What was committed still leaves, and perhaps the start of `unsent`. The owner hears no more. */
  abstract close(unsent?: Uint8Array[]): void;
  /** Disconnects at once. */
  abstract abort(reason?: Error): void;
  /** Probes a peer that has been silent for `delay`, and gives up `timeout` later. */
  abstract setKeepAlive(enabled: boolean, delay: number, timeout: number): void;
  /** Whether it keeps the process alive while idle. It always does while it has bytes to send. */
  abstract setReferenced(referenced: boolean): void;

  /** Only TCP can send bytes from where they are. It uses them until it is flushed. */
  borrow?(chunks: Uint8Array[]): void;
  setNoDelay?(noDelay: boolean): void;
  /** Brings every link of its device up to date, without waiting for the event loop. */
  catchUp?(): void;

  /** The address of the peer's card. After a meeting, `remoteAddress` is TCP's. */
  get remoteCardAddress(): string {
    return this.remoteAddress.address;
  }

  /** Resolves when it is down. */
  get down(): Promise<void> {
    return this.wentDown.promise;
  }

  /** Why it is down. */
  get failure(): Error | undefined {
    // Most links end in order, and then nobody asks.
    if (this.isDown) this.reason ??= linkError(undefined);
    return this.reason;
  }

  /**
   * Has `onChange` called when there may be something to read, room to write, or an end. Links share their ticks, so an
   * owner that runs users' code gives the async context of its own connection. It may throw.
   */
  attach(context: AsyncResource | undefined, onChange: () => void): void {
    this.context = context;
    this.onChange = onChange;
  }

  detach(): void {
    this.attach(undefined, ignore);
  }

  /** Has `onChange` called in a later tick, whether or not anything has changed. */
  notifySoon(): void {
    if (this.noticeIsDue) return;
    this.noticeIsDue = true;
    scheduleNotice(this);
  }

  deliverNotice(): void {
    this.noticeIsDue = false;
    try {
      if (this.context === undefined) this.onChange();
      else this.context.runInAsyncScope(this.onChange);
    } catch (error) {
      // The owner was cut short. If the process lives on, it must get to the rest.
      this.notifySoon();
      throw error;
    }
  }

  /** Copies in as much of `source` from `start` on as there is room for, and returns how much. */
  write(source: Uint8Array, start: number): number {
    let at = start;
    while (at < source.length) {
      const room = this.reserve(source.length - at);
      const { length } = room;
      if (length === 0) break;
      const piece = length === source.length ? source : new Uint8Array(source.buffer, source.byteOffset + at, length);
      room.bytes.set(piece, room.start);
      this.commit(length);
      at += length;
    }
    return at - start;
  }

  /** Encodes a text straight into it if that is sure to fit, and says whether it did. */
  writeText(text: string): boolean {
    const most = text.length * BYTES_PER_UNIT;
    const room = this.reserve(most);
    if (room.length < most) return false;
    if (most > 0) this.commit(room.bytes.write(text, room.start));
    return true;
  }

  /** The next bytes, which the caller may keep: at least one if any are available, and at most `limit`. */
  read(limit: number): Buffer {
    const chunk = Buffer.allocUnsafe(Math.min(limit, this.available));
    this.readInto(chunk);
    return chunk;
  }

  /** Copies out as much as `target` has room for, and returns how much. */
  readInto(target: Uint8Array): number {
    let filled = 0;
    while (filled < target.length && this.available > 0) {
      const { bytes, start, length } = this.peek();
      const copied = bytes.copy(target, filled, start, start + length);
      this.skip(copied);
      filled += copied;
    }
    return filled;
  }

  /** Like `peek`, for users' code to see. Whatever that does, the bytes stay until `skip`, if the peer keeps the rules. */
  view(): Buffer {
    const { bytes, start, length } = this.peek();
    return bytes.subarray(start, start + length);
  }

  stats(): LinkStats {
    return NO_STATS;
  }

  /** Like `notifySoon`, for a call straight from the event loop. */
  protected notifyNow(): void {
    if (this.noticeIsDue) return;
    this.noticeIsDue = true;
    noticeNow(this);
  }

  protected goDown(reason: Error | undefined): void {
    this.isDown = true;
    this.reason = reason;
    this.wentDown.resolve();
    this.notifySoon();
  }
}
