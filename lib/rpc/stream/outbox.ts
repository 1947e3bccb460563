import { nextTick, RdmaError } from '../../support';
import * as protocol from '../protocol';
import { type Frame, Size } from '../protocol';
import type { Wire } from '../transport';

// An index exports through getters, which are too slow for each frame.
const { encodeNumbers, putWord, within } = protocol;

const FIRST_BYTES = 2048;
/** Messages wait while so much has not been taken by the wire, or has not been acknowledged. */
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

/** The sending half of a session's stream. With several rails it keeps what another link may have to send again. */
export class Outbox {
  bytes = Buffer.allocUnsafeSlow(FIRST_BYTES);
  wire: Wire | undefined = undefined;
  /** What the wire must take before the stream. */
  private preamble: Buffer | undefined = undefined;
  private scheduled = false;
  // Positions in the stream.
  private first = 0;
  private acknowledged = 0;
  private sent = 0;
  private furthest = 0;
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

  /** Adds a frame, and returns where in `bytes` the caller must put its body. */
  reserve(type: Frame, subject: number, bodyBytes: number): number {
    const length = Size.FrameHeader + bodyBytes;
    if (this.end - this.first + length > this.bytes.length) this.makeRoom(length);
    const at = this.end - this.first;
    putWord(this.bytes, at, (type << 24) | bodyBytes);
    putWord(this.bytes, at + 4, subject);
    this.end += length;
    this.flushSoon();
    return at + Size.FrameHeader;
  }

  send(type: Frame, subject = 0, ...fields: Uint8Array[]): void {
    const body = Buffer.concat(fields);
    const at = this.reserve(type, subject, body.length);
    this.bytes.set(body, at);
  }

  /** Goes on from the last acknowledged byte, on another wire or for now on none. */
  moveTo(wire: Wire | undefined): void {
    this.wire = wire;
    this.sent = this.acknowledged;
    this.preamble = encodeNumbers(this.sent);
    this.flushSoon();
  }

  acknowledge(position: number): void {
    this.acknowledged = within('acknowledged position', position, this.acknowledged, this.furthest);
  }

  /** Waits for the code that is running, so that its frames share a write. */
  flushSoon(): void {
    if (this.scheduled) return;
    this.scheduled = true;
    nextTick(this.flushIfScheduled);
  }

  /** Promises a call of `flush`, which spares scheduling one. */
  cork(): void {
    this.scheduled = true;
  }

  flush(): void {
    const { wire } = this;
    if (wire !== undefined && this.writePreamble(wire)) {
      do this.write(wire);
      while (this.sent === this.end && this.owner.refill());
    }
    this.scheduled = false;
    if (this.end - Math.min(this.sent, this.acknowledged) <= MAX_HELD_BYTES) return;
    const message = `The peer has left more than ${MAX_HELD_BYTES} bytes unread.`;
    this.owner.fail(new RdmaError('ERR_RDMA_LIMIT', message, { limit: MAX_HELD_BYTES }));
  }

  /** Gives back the memory that a burst took. */
  shrink(): void {
    if (this.bytes.length > FIRST_BYTES) this.makeRoom(0, FIRST_BYTES);
  }

  /** Forgets everything, since the session has ended. */
  discard(): void {
    this.wire = undefined;
    this.acknowledged = this.sent = this.end;
    this.shrink();
  }

  private readonly flushIfScheduled = (): void => {
    if (this.scheduled) this.flush();
  };

  private writePreamble(wire: Wire): boolean {
    const { preamble } = this;
    if (preamble === undefined) return true;
    const taken = wire.write(preamble, 0);
    this.preamble = taken < preamble.length ? preamble.subarray(taken) : undefined;
    return this.preamble === undefined;
  }

  private write(wire: Wire): void {
    const { bytes, sent, end } = this;
    if (sent === end) return;
    this.owner.noteActivity();
    this.sent += wire.write(new Uint8Array(bytes.buffer, sent - this.first, end - sent), 0);
    if (this.sent > this.furthest) this.furthest = this.sent;
    if (this.resumable) return;
    this.acknowledged = this.sent;
    if (this.sent === end) this.first = end;
  }

  /** Drops what is no longer needed. At least half is then free, so that moving the rest stays cheap on average. */
  private makeRoom(length: number, size = this.bytes.length): void {
    const { bytes } = this;
    const needed = Math.min(this.sent, this.acknowledged);
    while (size < 2 * (this.end - needed + length)) size *= 2;
    if (size !== bytes.length) this.bytes = Buffer.allocUnsafeSlow(size);
    bytes.copy(this.bytes, 0, needed - this.first, this.end - this.first);
    this.first = needed;
  }
}
