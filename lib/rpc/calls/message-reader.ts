import { wordAt } from '../../support';
import { checkRange, Encoding, Frame, Limit, protocolError, Size } from '../protocol';

/** The caller or the callee. Both methods throw if the peer broke a rule. */
export interface Recipient {
  /** A message has begun, and nothing has been allocated for it yet. */
  expect(slot: number, length: number): void;
  deliver(slot: number, name: string, encoding: Encoding, bytes: Buffer, start: number, end: number): void;
}

interface Unfinished {
  recipient: Recipient;
  slot: number;
  name: string;
  encoding: Encoding;
  body: Buffer;
  filled: number;
}

/** Puts messages together from their frames. */
export class MessageReader {
  private unfinished: Unfinished | undefined = undefined;
  private name = '';
  private nameBytes = Buffer.alloc(0);

  constructor(
    private readonly callee: Recipient,
    private readonly caller: Recipient,
    private readonly maxMessageBytes: number,
  ) {}

  begin(type: Frame.Call | Frame.Result, slot: number, bytes: Buffer, start: number, end: number): void {
    const isCall = type === Frame.Call;
    const nameStart = start + Size.MessageHeader;
    if (nameStart > end || nameStart + bytes[start + 1] > end) throw protocolError('it sent a frame that is too short');
    const first = nameStart + bytes[start + 1];
    const encoding = checkRange('encoding', bytes[start], 0, isCall ? Encoding.Nothing : Encoding.Failure);
    const limit = encoding === Encoding.Failure ? Limit.Piece : this.maxMessageBytes;
    const length = checkRange('message length', wordAt(bytes, start + 2), end - first, limit);
    const name = isCall ? this.nameAt(bytes, nameStart, first) : '';
    const recipient = isCall ? this.callee : this.caller;
    recipient.expect(slot, length);
    if (length === end - first) return recipient.deliver(slot, name, encoding, bytes, first, end);
    if (length <= Limit.Piece) throw protocolError('it sent a small message in pieces');
    if (this.unfinished !== undefined) throw protocolError('it began a large message within another');
    const body = Buffer.allocUnsafe(length);
    this.unfinished = { recipient, slot, name, encoding, body, filled: bytes.copy(body, 0, first, end) };
  }

  continue(bytes: Buffer, start: number, end: number): void {
    const { unfinished } = this;
    if (unfinished === undefined) throw protocolError('it continued a message that had not begun');
    const { recipient, slot, name, encoding, body, filled } = unfinished;
    checkRange('piece length', end - start, 1, body.length - filled);
    unfinished.filled += bytes.copy(body, filled, start, end);
    if (unfinished.filled < body.length) return;
    this.unfinished = undefined;
    recipient.deliver(slot, name, encoding, body, 0, body.length);
  }

  /** Drops the unfinished message, if it is the call in this slot. */
  dropCall(slot: number): void {
    if (this.unfinished?.recipient === this.callee && this.unfinished.slot === slot) this.clear();
  }

  clear(): void {
    this.unfinished = undefined;
  }

  /** Comparing with the last name is much cheaper than making a string. */
  private nameAt(bytes: Buffer, start: number, end: number): string {
    const { nameBytes } = this;
    let same = nameBytes.length === end - start;
    for (let index = 0; same && index < nameBytes.length; index++) same = nameBytes[index] === bytes[start + index];
    if (same) return this.name;
    this.nameBytes = Buffer.from(bytes.subarray(start, end));
    this.name = this.nameBytes.toString();
    return this.name;
  }
}
