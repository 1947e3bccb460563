import { copyBytes, ignore, putWord, Queue, type QueueItem } from '../../support';
import { checkRange, Frame, Limit, type Outbox, Size } from '../protocol';
import type { Payload, Pieces } from '../values';
import type { Budget } from './budget';

/** What goes in a message's first frame. */
export interface Envelope {
  readonly type: Frame.Call | Frame.Result | Frame.Item | Frame.Input;
  readonly slot: number;
  /** What its type has between the lengths and the payload. */
  readonly prefix: Uint8Array;
}

/** A message that could not be written at once. */
export class Message implements QueueItem {
  queue: object | undefined = undefined;
  ahead: this | undefined = undefined;
  behind: this | undefined = undefined;
  /** Whether its first frame has left. */
  hasBegun = false;
  /** How much of its payload has left. */
  written = 0;

  constructor(
    readonly flow: Outflow,
    readonly envelope: Envelope,
    readonly payload: Pieces,
    readonly onWritten: () => void,
  ) {}
}

/** Messages that keep their order and share a credit: the calls of one depth, the items of one stream, or some results. */
export class Outflow implements QueueItem {
  queue: object | undefined = undefined;
  ahead: this | undefined = undefined;
  behind: this | undefined = undefined;
  readonly messages = new Queue<Message>();
  /** The bytes of their payloads. */
  bytes = 0;
  /** Called when it has become ready. It may be in the middle of a write, so it must not run users' code. */
  onReady: () => void = ignore;

  /** A frame may leave while `credit` is above 0, whatever it costs. It is never above the window, unless it is infinite. */
  constructor(public credit: number) {}

  /** Whether a message would be the next to go. */
  get isReady(): boolean {
    return this.messages.size === 0 && this.credit > 0;
  }
}

/** Puts messages in the session's stream as it has room. The flows take turns, a frame each. */
export class MessageWriter {
  /** The payloads of the messages that wait. */
  queuedBytes = 0;
  /** How many frames of messages have been written. */
  frames = 0;
  /** The flows that have both a message and credit. */
  private readonly turns = new Queue<Outflow>();

  constructor(
    private readonly outbox: Outbox,
    private readonly budget: Budget,
  ) {}

  /** The short way. It returns false if the message must go by `enqueue`. */
  writeNow(flow: Outflow, type: Envelope['type'], slot: number, prefix: Uint8Array, payload: Payload): boolean {
    if (payload.length > Limit.Piece || !flow.isReady || !this.outbox.hasRoom) return false;
    this.writeFirstFrame(flow, type, slot, prefix, payload);
    return true;
  }

  enqueue(flow: Outflow, envelope: Envelope, payload: Payload, onWritten: () => void = ignore): Message {
    const message = new Message(flow, envelope, payload.keep(), onWritten);
    flow.messages.add(message);
    this.count(flow, payload.length);
    this.schedule(flow);
    return message;
  }

  /** Writes no more of it. */
  withdraw(message: Message): void {
    const { flow } = message;
    if (!flow.messages.remove(message)) return;
    this.count(flow, -message.payload.length);
    if (flow.messages.size === 0) this.turns.remove(flow);
  }

  /** It throws if the peer broke a rule. */
  grant(flow: Outflow, bytes: number): void {
    flow.credit += checkRange('credit', bytes, 1, Limit.Window - flow.credit);
    if (flow.isReady) flow.onReady();
    else this.schedule(flow);
  }

  /** Adds frames while the outbox has room, and returns whether there were any. */
  refill(): boolean {
    const { turns, outbox } = this;
    if (turns.size === 0 || !outbox.hasRoom) return false;
    while (turns.size > 0 && outbox.hasRoom) {
      const flow = turns.take() as Outflow;
      this.writeFrame(flow.messages.first as Message);
      if (flow.isReady) flow.onReady();
      else this.schedule(flow);
    }
    return true;
  }

  private count(flow: Outflow, bytes: number): void {
    flow.bytes += bytes;
    this.queuedBytes += bytes;
    if (bytes > 0) this.budget.add(bytes);
    else this.budget.remove(-bytes);
  }

  private schedule(flow: Outflow): void {
    if (flow.messages.size === 0 || flow.credit <= 0) return;
    this.turns.add(flow);
    this.outbox.flushSoon();
  }

  private writeFrame(message: Message): void {
    const { flow, payload, written } = message;
    const { type, slot, prefix } = message.envelope;
    const length = Math.min(payload.length - written, Limit.Piece);
    if (message.hasBegun) {
      const more = type === Frame.Call || type === Frame.Input ? Frame.MoreToCallee : Frame.MoreToCaller;
      const at = this.outbox.beginFrame(more, slot, length);
      payload.copyTo(this.outbox.target, at, written, length);
      this.endFrame(flow, length);
    } else {
      this.writeFirstFrame(flow, type, slot, prefix, payload);
    }
    message.hasBegun = true;
    message.written += length;
    if (message.written < payload.length) return;
    this.withdraw(message);
    message.onWritten();
  }

  private writeFirstFrame(flow: Outflow, type: Frame, slot: number, prefix: Uint8Array, payload: Payload): void {
    const length = Math.min(payload.length, Limit.Piece);
    const bodyBytes = Size.MessageHeader + prefix.length + length;
    const at = this.outbox.beginFrame(type, slot, bodyBytes);
    const { target } = this.outbox;
    putWord(target, at, payload.length);
    putWord(target, at + 4, payload.structureBytes);
    copyBytes(prefix, 0, prefix.length, target, at + Size.MessageHeader);
    payload.copyTo(target, at + Size.MessageHeader + prefix.length, 0, length);
    this.endFrame(flow, bodyBytes);
  }

  private endFrame(flow: Outflow, bodyBytes: number): void {
    flow.credit -= Size.FrameCost + bodyBytes;
    this.frames++;
    this.outbox.endFrame();
  }
}
