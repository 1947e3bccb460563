// The receiving side of messages: their first frames, and the credit that is owed for them.
import { ignore, NO_BYTES, wordAt } from '../../support';
import { checkRange, encodeNumbers, type Frame, Limit, type Outbox, protocolError, Size } from '../protocol';
import { decode } from '../values';

/** Whether a message's attachments wait until its receiver says where they go. */
export function isLarge({ length, structureBytes }: { length: number; structureBytes: number }): boolean {
  return length - structureBytes > Limit.LinkAttachments;
}

/** A message's first frame, where it lies. A session reuses one, so it holds only until users' code runs. */
export class FirstFrame {
  bytes = NO_BYTES;
  /** What has not been read yet: first the prefix, and then the first piece. */
  start = 0;
  end = 0;
  /** Of the whole payload. */
  length = 0;
  structureBytes = 0;
  /** What it has cost in credit. */
  cost = 0;
  /** How many large messages have begun, with this one. It is how both sides name one. */
  largeCount = 0;
  /** The lengths of all messages so far. */
  totalBytes = 0;

  get isWhole(): boolean {
    return this.length === this.end - this.start;
  }

  /** Like all here, it throws if the peer broke a rule. */
  read(bytes: Buffer, start: number, end: number, maxBytes: number): this {
    this.bytes = bytes;
    this.start = start;
    this.end = end;
    this.cost = Size.FrameCost + end - start;
    this.skip(Size.MessageHeader);
    this.length = checkRange('message length', wordAt(bytes, start), 0, maxBytes);
    this.structureBytes = checkRange("structure's length", wordAt(bytes, start + 4), 0, this.length);
    this.totalBytes += this.length;
    if (isLarge(this)) this.largeCount = (this.largeCount + 1) >>> 0;
    return this;
  }

  /** Passes over so many bytes of the prefix, and returns where they start. */
  skip(length: number): number {
    const { start } = this;
    if (length > this.end - start) throw protocolError('it sent a frame that is too short');
    this.start = start + length;
    return start;
  }

  /** Only if it is whole. */
  decode(): unknown {
    return decode(this.bytes, this.start, this.end, this.structureBytes);
  }
}

/** The credit of one flow from the peer. `owed <= outstanding`, and a frame may come while `outstanding` is below `window`. */
export class Inflow {
  /** What the frames have cost that have not been granted again. */
  private outstanding = 0;
  /** How much of that could be. */
  private owed = 0;
  /** Called before credit is given back, which shows that the flow is busy. */
  onBusy: () => void = ignore;

  constructor(
    private readonly outbox: Outbox,
    private readonly creditFrame: Frame,
    private readonly subject: number,
    private window: number = Limit.Window,
  ) {}

  receive(cost: number): void {
    if (this.outstanding >= this.window) throw protocolError('it sent a message without credit');
    this.outstanding += cost;
  }

  release(cost: number): void {
    this.owed += cost;
    if (2 * this.owed < this.window) return;
    this.onBusy();
    this.outbox.send(this.creditFrame, this.subject, encodeNumbers(this.owed));
    this.outstanding -= this.owed;
    this.owed = 0;
  }

  widenTo(window: number): void {
    this.outbox.send(this.creditFrame, this.subject, encodeNumbers(window - this.window));
    this.window = window;
  }
}
