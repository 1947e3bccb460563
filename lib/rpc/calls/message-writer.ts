import * as protocol from '../protocol';
import { type Encoding, Frame, Limit, Size } from '../protocol';
import type { Outbox } from '../stream';
import { Line, type Standing } from '../waiting';

const { putWord } = protocol;

/** A call or a result that could not be written at once. */
export interface Message extends Standing {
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
  private readonly small = new Line<Message>();
  private readonly large = new Line<Message>();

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
    this.lineOf(message).add(message);
    this.outbox.flushSoon();
  }

  /** Writes no more of it. */
  withdraw(message: Message): void {
    this.lineOf(message).remove(message);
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
    while (this.small.take() ?? this.large.take());
  }

  private lineOf({ body }: Message): Line<Message> {
    return body.length > Limit.Piece ? this.large : this.small;
  }

  private writePiece(line: Line<Message>): void {
    const message = line.first as Message;
    const { type, slot, encoding, name, body, written } = message;
    const piece = body.subarray(written, written + Limit.Piece);
    if (written === 0) {
      this.writeFirstFrame(type, slot, encoding, name, piece, body.length);
    } else {
      const at = this.outbox.reserve(Frame.More, 0, piece.length);
      this.outbox.bytes.set(piece, at);
    }
    if ((message.written += piece.length) < body.length) return;
    line.take();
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
    let at = this.outbox.reserve(type, slot, Size.MessageHeader + name.length + piece.length);
    const { bytes } = this.outbox;
    bytes[at] = encoding;
    bytes[at + 1] = name.length;
    putWord(bytes, at + 2, length);
    at += Size.MessageHeader;
    for (let index = 0; index < name.length; index++) bytes[at++] = name[index];
    if (length > 0) bytes.set(piece, at);
  }
}
