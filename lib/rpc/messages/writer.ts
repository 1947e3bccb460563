import { abortError, copyBytes, ignore, nextTick, putWord, Queue, type QueueItem } from '../../support';
import { checkRange, Frame, Limit, type Outbox, Size } from '../protocol';
import type { KeptPayload, Payload } from '../values';
import type { MemoryUser } from '../../memory';
import type { Budget } from './budget';
import { isLarge } from './inflow';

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
  /** Its payload goes in pieces up to here. A large one then waits for its receiver. */
  linkEnd: number;
  /** How both sides name a large one, once it has begun. */
  serial: number | undefined = undefined;
  /** Present while a lane is taking a part of it. */
  transfer: MemoryUser | undefined = undefined;

  /** `onEnd` is called once it has left, or in a tick with the reason why it cannot. It must then be withdrawn. */
  constructor(
    readonly flow: Outflow,
    readonly envelope: Envelope,
    readonly payload: KeptPayload,
    readonly onEnd: (error?: Error) => void,
  ) {
    this.linkEnd = isLarge(payload) ? payload.structureBytes : payload.length;
  }

  get isPaused(): boolean {
    return this.hasBegun && this.written >= this.linkEnd;
  }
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
  /** Those of the messages that have begun to leave. */
  totalBytes = 0;
  /** How often a message that waited has got on. One that leaves at once does not show that the peer takes those. */
  steps = 0;
  /** The large messages that have begun, by their serial numbers. */
  readonly large = new Map<number, Message>();
  private largeCount = 0;
  /** The flows that have both a piece to send and credit. */
  private readonly turns = new Queue<Outflow>();

  constructor(
    private readonly outbox: Outbox,
    private readonly budget: Budget,
  ) {}

  /** The short way. It returns false if the message must go by `enqueue`. */
  writeNow(flow: Outflow, type: Envelope['type'], slot: number, prefix: Uint8Array, payload: Payload): boolean {
    if (payload.length > Limit.Piece || !flow.isReady || !this.outbox.hasRoom) return false;
    const at = this.beginFirstFrame(type, slot, prefix, payload, payload.length);
    payload.copyTo(this.outbox.target, at);
    this.endFrame(flow, Size.MessageHeader + prefix.length + payload.length);
    return true;
  }

  enqueue(flow: Outflow, envelope: Envelope, payload: Payload, onEnd: Message['onEnd']): Message {
    const message = new Message(flow, envelope, payload.keep(), onEnd);
    flow.messages.add(message);
    this.count(flow, payload.length);
    this.schedule(flow);
    return message;
  }

  /** Writes no more of it. If a device is still reading the user's Memory for it, the promise is for the end of that. */
  withdraw(message: Message): Promise<void> | undefined {
    const { flow, payload, transfer } = message;
    const wasFirst = flow.messages.first === message;
    if (!flow.messages.remove(message)) return undefined;
    this.count(flow, -payload.length);
    if (message.serial !== undefined) this.large.delete(message.serial);
    if (flow.messages.size === 0) this.turns.remove(flow);
    else if (wasFirst && message.isPaused) this.schedule(flow);
    if (transfer === undefined) return void payload.drop();
    const stopping = transfer.stop(abortError({ reason: 'The message was withdrawn.' })).then(() => payload.drop());
    return payload.borrows ? stopping : undefined;
  }

  /** A lane has taken so many more of its bytes. */
  notePlaced(message: Message, length: number): void {
    this.advance(message, length);
    this.resume(message.flow);
  }

  /** Has the rest of a large message go in pieces. */
  sendRest(message: Message): void {
    message.linkEnd = message.payload.length;
    this.schedule(message.flow);
  }

  /** It throws if the peer broke a rule. */
  grant(flow: Outflow, bytes: number): void {
    flow.credit += checkRange('credit', bytes, 1, Limit.Window - flow.credit);
    this.resume(flow);
  }

  /** Adds frames while the outbox has room, and returns whether there were any. */
  refill(): boolean {
    const { turns, outbox } = this;
    if (turns.size === 0 || !outbox.hasRoom) return false;
    while (turns.size > 0 && outbox.hasRoom) {
      const flow = turns.take() as Outflow;
      if (this.writeFrame(flow.messages.first as Message)) this.resume(flow);
    }
    return true;
  }

  private count(flow: Outflow, bytes: number): void {
    flow.bytes += bytes;
    this.queuedBytes += bytes;
    if (bytes > 0) this.budget.add(bytes);
    else this.budget.remove(-bytes);
  }

  private resume(flow: Outflow): void {
    if (flow.isReady) flow.onReady();
    else this.schedule(flow);
  }

  private schedule(flow: Outflow): void {
    if (flow.messages.first?.isPaused !== false || flow.credit <= 0) return;
    this.turns.add(flow);
    this.outbox.flushSoon();
  }

  /** Returns false if its bytes cannot be had. */
  private writeFrame(message: Message): boolean {
    const { flow, payload, written } = message;
    const { type, slot, prefix } = message.envelope;
    let piece;
    try {
      piece = payload.view(written, Math.min(message.linkEnd - written, Limit.Piece));
    } catch (error) {
      this.failSoon(message, error as Error);
      return false;
    }
    const more = type === Frame.Call || type === Frame.Input ? Frame.MoreToCallee : Frame.MoreToCaller;
    const at = message.hasBegun
      ? this.outbox.beginFrame(more, slot, piece.length)
      : this.beginFirstFrame(type, slot, prefix, payload, piece.length);
    this.outbox.target.set(piece, at);
    this.endFrame(flow, piece.length + (message.hasBegun ? 0 : Size.MessageHeader + prefix.length));
    if (!message.hasBegun && isLarge(payload)) {
      this.largeCount = (this.largeCount + 1) >>> 0;
      message.serial = this.largeCount;
      this.large.set(message.serial, message);
    }
    message.hasBegun = true;
    this.advance(message, piece.length);
    return true;
  }

  /** In a tick, since its owner may run users' code. */
  private failSoon(message: Message, error: Error): void {
    nextTick(() => {
      if (message.queue === undefined) return;
      message.onEnd(error);
      this.schedule(message.flow);
    });
  }

  private advance(message: Message, length: number): void {
    this.steps++;
    message.written += length;
    if (message.written < message.payload.length) return;
    void this.withdraw(message);
    message.onEnd();
  }

  /** Returns where its first piece goes. */
  private beginFirstFrame(type: Frame, slot: number, prefix: Uint8Array, payload: Payload, pieceBytes: number): number {
    const at = this.outbox.beginFrame(type, slot, Size.MessageHeader + prefix.length + pieceBytes);
    const { target } = this.outbox;
    this.totalBytes += payload.length;
    putWord(target, at, payload.length);
    putWord(target, at + 4, payload.structureBytes);
    copyBytes(prefix, 0, prefix.length, target, at + Size.MessageHeader);
    return at + Size.MessageHeader + prefix.length;
  }

  private endFrame(flow: Outflow, bodyBytes: number): void {
    flow.credit -= Size.FrameCost + bodyBytes;
    this.outbox.endFrame();
  }
}
