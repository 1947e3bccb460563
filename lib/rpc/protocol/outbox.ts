import { NO_BYTES, putWord, RdmaError } from '../../support';
import type { Link } from '../../transport';
import { checkRange } from './failures';
import { encodeNumbers, type Frame, Size } from './frames';

const FIRST_BYTES = 2048;
/** Messages wait while so much has not been taken by the link, or has not been acknowledged. */
const MAX_UNSENT_BYTES = 64 * 1024;
const MAX_UNACKNOWLEDGED_BYTES = 1024 * 1024;
/** The other frames never wait, so a peer that provokes them and reads nothing must be dropped in the end. */
const MAX_HELD_BYTES = 16 * 1024 * 1024;

export interface OutboxOwner {
  /** Adds the messages that wait, while there is room, and returns whether there were any. */
  refill(): boolean;
  noteActivity(): void;
  fail(error: Error): void;
}

/**
 * The sending half of a session's stream. With one rail a frame is written straight into the link, if that has room.
 * Otherwise it waits here, and with several rails it stays until the peer has acknowledged it.
 *
 * Positions count the bytes that went through `buffer`. They are in this order: `first <= acknowledged <= furthest <=
 * end`, and `first <= sent <= furthest`.
 */
export class Outbox {
  link: Link | undefined = undefined;
  /** Where the body of the frame that has been begun goes. */
  target = NO_BYTES;
  /** The length of that frame if it is in the link's memory, and otherwise 0. */
  private lengthInLink = 0;
  private buffer: Buffer = Buffer.allocUnsafeSlow(FIRST_BYTES);
  /** What the link must take before the stream. */
  private preamble: Buffer | undefined = undefined;
  private flushIsDue = false;
  /** The position of the buffer's first byte. */
  private first = 0;
  /** The peer has the bytes up to here, or with one rail, the link has. */
  private acknowledged = 0;
  /** The link in use has taken the bytes up to here. */
  private sent = 0;
  /** Some link has taken the bytes up to here. */
  private furthest = 0;
  /** The frames end here. */
  private end = 0;

  constructor(
    private readonly owner: OutboxOwner,
    private readonly resumable: boolean,
  ) {}

  get hasRoom(): boolean {
    return this.end - this.sent < MAX_UNSENT_BYTES && this.end - this.acknowledged < MAX_UNACKNOWLEDGED_BYTES;
  }

  get isFlushed(): boolean {
    return this.sent === this.end;
  }

  /** Returns where in `target` the caller must put the frame's body, before it calls `endFrame` or anything else. */
  beginFrame(type: Frame, subject: number, bodyBytes: number): number {
    const length = Size.FrameHeader + bodyBytes;
    const isNext = !this.resumable && this.sent === this.end && this.preamble === undefined;
    const room = isNext ? this.link?.reserve(length) : undefined;
    let at;
    if (room?.length === length) {
      this.lengthInLink = length;
      this.target = room.bytes;
      at = room.start;
    } else {
      if (this.end - this.first + length > this.buffer.length) this.makeRoom(length);
      this.lengthInLink = 0;
      this.target = this.buffer;
      at = this.end - this.first;
      this.end += length;
    }
    putWord(this.target, at, (type << 24) | bodyBytes);
    putWord(this.target, at + 4, subject);
    return at + Size.FrameHeader;
  }

  endFrame(): void {
    if (this.lengthInLink === 0) return this.flushSoon();
    this.link?.commit(this.lengthInLink);
    this.owner.noteActivity();
  }

  send(type: Frame, subject = 0, ...fields: Uint8Array[]): void {
    const body = Buffer.concat(fields);
    const at = this.beginFrame(type, subject, body.length);
    this.target.set(body, at);
    this.endFrame();
  }

  /** Goes on from the last acknowledged byte, on another link. */
  moveTo(link: Link): void {
    this.link = link;
    this.flushIsDue = false;
    this.sent = this.acknowledged;
    this.preamble = encodeNumbers(this.sent);
    this.flushSoon();
  }

  acknowledge(position: number): void {
    this.acknowledged = checkRange('acknowledged position', position, this.acknowledged, this.furthest);
  }

  /** The link's next notice calls `flush`. */
  flushSoon(): void {
    if (this.flushIsDue || this.link === undefined) return;
    this.flushIsDue = true;
    this.link.notifySoon();
  }

  /** Promises a call of `flush`, which spares asking for a notice. */
  cork(): void {
    this.flushIsDue = true;
  }

  flush(): void {
    const { link } = this;
    if (link !== undefined && this.writePreamble(link)) {
      do this.write(link);
      while (this.sent === this.end && this.owner.refill());
    }
    this.flushIsDue = false;
    if (this.end - Math.min(this.sent, this.acknowledged) <= MAX_HELD_BYTES) return;
    const message = `The peer has left more than ${MAX_HELD_BYTES} bytes unread.`;
    this.owner.fail(new RdmaError('ERR_RDMA_LIMIT', message, { limit: MAX_HELD_BYTES }));
  }

  /** Gives back the memory that a burst took. */
  shrink(): void {
    this.target = NO_BYTES;
    if (this.buffer.length > FIRST_BYTES) this.makeRoom(0, FIRST_BYTES);
  }

  /** Forgets everything, since the session has ended. */
  discard(): void {
    this.link = undefined;
    this.acknowledged = this.sent = this.end;
    this.shrink();
  }

  private writePreamble(link: Link): boolean {
    const { preamble } = this;
    if (preamble === undefined) return true;
    const taken = link.write(preamble, 0);
    this.preamble = taken < preamble.length ? preamble.subarray(taken) : undefined;
    return this.preamble === undefined;
  }

  private write(link: Link): void {
    const { buffer, sent, end } = this;
    if (sent === end) return;
    this.owner.noteActivity();
    this.sent += link.write(new Uint8Array(buffer.buffer, sent - this.first, end - sent), 0);
    if (this.sent > this.furthest) this.furthest = this.sent;
    if (this.resumable) return;
    this.acknowledged = this.sent;
    if (this.sent === end) this.first = end;
  }

  /** Drops what is no longer needed. At least half is then free, so that moving the rest stays cheap on average. */
  private makeRoom(length: number, size = this.buffer.length): void {
    const { buffer } = this;
    const needed = Math.min(this.sent, this.acknowledged);
    while (size < 2 * (this.end - needed + length)) size *= 2;
    if (size !== buffer.length) this.buffer = Buffer.allocUnsafeSlow(size);
    buffer.copy(this.buffer, 0, needed - this.first, this.end - this.first);
    this.first = needed;
  }
}
