import { wordAt } from '../../support';
import type { Link } from '../../transport';
import { checkRange } from './failures';
import { encodeNumbers, Fields, Frame, Limit, Size } from './frames';
import type { Outbox } from './outbox';

const ACKNOWLEDGE_EVERY_BYTES = 64 * 1024;

export interface FrameHandler {
  readonly ended: boolean;
  /** The body is `bytes` from `start` to `end`, and is gone once users' code has run. It throws if the peer broke a rule. */
  accept(type: number, subject: number, bytes: Buffer, start: number, end: number): void;
}

/** Where in the stream one link is. */
export class Cursor {
  /** Unknown until the preamble has come. */
  position = -1;
  preamble = Buffer.alloc(0);
}

/** The receiving half of a session's stream. It reads frames where the link has them, and takes each byte once, from whichever link brings it first. */
export class Inbox {
  /** The stream has arrived up to this position. */
  received = 0;
  /** The peer has been told that it has arrived up to here. */
  private acknowledged = 0;
  /** A frame that is not whole in the link's memory is gathered here: first its header, and then all of it. */
  private partial: Buffer | undefined = undefined;
  private partialLength = 0;

  /** With `acknowledging`, it tells the peer what has arrived. */
  constructor(
    private readonly handler: FrameHandler,
    private readonly acknowledging: Outbox | undefined,
  ) {}

  /** Acts on all that a link has. It throws if the peer broke a rule. */
  readFrom(link: Link, cursor: Cursor): void {
    while (link.available > 0 && !this.handler.ended) {
      if (cursor.position < 0) this.readPreamble(link, cursor);
      else if (cursor.position < this.received) this.skipKnown(link, cursor);
      else {
        this.readFrame(link);
        cursor.position = this.received;
      }
    }
    if (this.acknowledging === undefined || this.received - this.acknowledged < ACKNOWLEDGE_EVERY_BYTES) return;
    this.acknowledged = this.received;
    this.acknowledging.send(Frame.Ack, 0, encodeNumbers(this.received));
  }

  private readPreamble(link: Link, cursor: Cursor): void {
    cursor.preamble = Buffer.concat([cursor.preamble, link.read(Size.Number - cursor.preamble.length)]);
    if (cursor.preamble.length < Size.Number) return;
    cursor.position = checkRange('position in the stream', new Fields(cursor.preamble).number(), 0, this.received);
  }

  private skipKnown(link: Link, cursor: Cursor): void {
    const length = Math.min(link.peek().length, this.received - cursor.position);
    link.skip(length);
    cursor.position += length;
  }

  private readFrame(link: Link): void {
    const { bytes, start, length } = link.peek();
    const frameLength =
      this.partial === undefined && length >= Size.FrameHeader ? lengthOfFrame(bytes, start) : Infinity;
    if (frameLength > length) return this.gather(link);
    this.received += frameLength;
    this.handler.accept(bytes[start], wordAt(bytes, start + 4), bytes, start + Size.FrameHeader, start + frameLength);
    // Only now, since a handler's answer would take the grant along.
    link.skip(frameLength);
  }

  private gather(link: Link): void {
    let frame = this.partial ?? Buffer.allocUnsafe(Size.FrameHeader);
    const length = link.readInto(frame.subarray(this.partialLength));
    this.received += length;
    this.partialLength += length;
    if (this.partialLength === Size.FrameHeader) {
      const header = frame;
      frame = Buffer.allocUnsafe(lengthOfFrame(header, 0));
      frame.set(header);
    }
    this.partial = frame;
    if (this.partialLength < frame.length) return;
    this.partial = undefined;
    this.partialLength = 0;
    this.handler.accept(frame[0], wordAt(frame, 4), frame, Size.FrameHeader, frame.length);
  }
}

function lengthOfFrame(bytes: Buffer, at: number): number {
  return Size.FrameHeader + checkRange('frame length', wordAt(bytes, at) & 0xff_ffff, 0, Limit.FrameBody);
}
