import { wordAt } from '../../support';
import type { Link } from '../../transport';
import { checkRange } from './failures';
import { encodeNumbers, Fields, Frame, Limit, Size } from './frames';
import type { Outbox } from './outbox';

/** Small messages are views of the chunk that they came in, so this is also the most that one can keep alive. */
const CHUNK_BYTES = 64 * 1024;
const ACKNOWLEDGE_EVERY_BYTES = 64 * 1024;

export interface FrameHandler {
  readonly ended: boolean;
  /** The body is `bytes` from `start` to `end`, and may be kept. It throws if the peer broke a rule. */
  accept(type: number, subject: number, bytes: Buffer, start: number, end: number): void;
}

/** Where in the stream one link is. */
export class Cursor {
  /** Unknown until the preamble has come. */
  position = -1;
  preamble = Buffer.alloc(0);
}

/** The receiving half of a session's stream. It takes each byte once, from whichever link brings it first. */
export class Inbox {
  private received = 0;
  private acknowledged = 0;
  /** The start of a frame. */
  private partial: Buffer | undefined = undefined;

  /** With `acknowledging`, it tells the peer what has arrived. */
  constructor(
    private readonly handler: FrameHandler,
    private readonly acknowledging: Outbox | undefined,
  ) {}

  /** Acts on all that a link has. It throws if the peer broke a rule. */
  readFrom(link: Link, cursor: Cursor): void {
    while (link.available > 0 && !this.handler.ended) {
      if (cursor.position < 0) {
        this.readPreamble(link, cursor);
        continue;
      }
      const chunk = link.read(CHUNK_BYTES);
      const known = this.received - cursor.position;
      cursor.position += chunk.length;
      if (known >= chunk.length) continue;
      this.received = cursor.position;
      this.parse(known === 0 ? chunk : chunk.subarray(known));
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

  private parse(chunk: Buffer): void {
    const { handler, partial } = this;
    const bytes = partial === undefined ? chunk : Buffer.concat([partial, chunk]);
    const { length } = bytes;
    let at = 0;
    while (at + Size.FrameHeader <= length && !handler.ended) {
      const start = at + Size.FrameHeader;
      const end = start + checkRange('frame length', wordAt(bytes, at) & 0xff_ffff, 0, Limit.FrameBody);
      if (end > length) break;
      handler.accept(bytes[at], wordAt(bytes, at + 4), bytes, start, end);
      at = end;
    }
    this.partial = at === length ? undefined : bytes.subarray(at);
  }
}
