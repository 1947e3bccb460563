import { putWord, Queue, type QueueItem } from '../../support';
import { type Encoding, Frame, Limit, type Outbox, Size } from '../protocol';

/** A call or a result that could not be written at once. */
export interface Message extends QueueItem {
  readonly type: Frame.Call | Frame.Result;
  readonly slot: number;
  readonly encoding: Encoding;
  readonly name: Uint8Array;
  /** Nobody else may change it. */
  readonly body: Uint8Array;
  written: number;
  onWritten(): void;
}

/** Puts messages in the stream as it has room. Large ones go one at a time, in pieces, with the small ones between. */
export class MessageWriter {
  private readonly small = new Queue<Message>();
  private readonly large = new Queue<Message>();

  constructor(private readonly outbox: Outbox) {}

  get isIdle(): boolean {
    return this.small.size + this.large.size === 0;
  }

  /** The short way. It returns false if the message must go by `enqueue`. */
  writeNow(type: Frame, slot: number, encoding: Encoding, name: Uint8Array, body: Uint8Array): boolean {
    if (body.length > Limit.Piece || this.small.size > 0 || !this.outbox.hasRoom) return false;
    this.writeFirstFrame(type, slot, encoding, name, body, body.length);
    return true;
  }

  enqueue(message: Message): void {
    this.queueOf(message).add(message);
    this.outbox.flushSoon();
  }

  /** Writes no more of it. */
  withdraw(message: Message): void {
    this.queueOf(message).remove(message);
  }

  refill(): boolean {
    const { outbox, small, large } = this;
    if (this.isIdle || !outbox.hasRoom) return false;
    do {
      if (large.size > 0) this.writePiece(large);
      while (small.size > 0 && outbox.hasRoom) this.writePiece(small);
    } while (large.size > 0 && outbox.hasRoom);
    return true;
  }

  clear(): void {
    this.small.takeAll();
    this.large.takeAll();
  }

  private queueOf({ body }: Message): Queue<Message> {
    return body.length > Limit.Piece ? this.large : this.small;
  }

  private writePiece(queue: Queue<Message>): void {
    const message = queue.first as Message;
    const { type, slot, encoding, name, body, written } = message;
    const piece = body.subarray(written, written + Limit.Piece);
    if (written === 0) {
      this.writeFirstFrame(type, slot, encoding, name, piece, body.length);
    } else {
      const at = this.outbox.beginFrame(Frame.More, 0, piece.length);
      this.outbox.target.set(piece, at);
      this.outbox.endFrame();
    }
    message.written += piece.length;
    if (message.written < body.length) return;
    queue.take();
    message.onWritten();
  }

  private writeFirstFrame(
    type: Frame,
    slot: number,
    encoding: Encoding,
    name: Uint8Array,
    piece: Uint8Array,
    length: number,
  ): void {
    let at = this.outbox.beginFrame(type, slot, Size.MessageHeader + name.length + piece.length);
    const bytes = this.outbox.target;
    bytes[at] = encoding;
    bytes[at + 1] = name.length;
    putWord(bytes, at + 2, length);
    at += Size.MessageHeader;
    for (let index = 0; index < name.length; index++) bytes[at++] = name[index];
    if (length > 0) bytes.set(piece, at);
    this.outbox.endFrame();
  }
}
