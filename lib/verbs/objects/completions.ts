import { Completion, CompletionHeader, Control, Outcome } from '../../binding';
import { rangeError, type RdmaError } from '../../support';
import { formatGid } from '../address/gid';
import { completionError } from '../completion/errors';
import { type CompletionStatus, type OperationName, OPERATIONS, statusOf } from '../completion/status';
import type { Sender } from './address-handle';
import type { AnyQueuePair } from './queue-pair';

/** What a receive brought. */
export interface Received {
  /** Always `receive`. */
  readonly operation: 'receive';
  /** The queue pair that it came on. It can be absent only on a shared receive queue, if that one has been closed. */
  readonly queuePair: AnyQueuePair;
  /** The length of the message, or of the write. */
  readonly byteLength: number;
  /** The immediate data, if there was any. */
  readonly immediate: number | undefined;
  /** Whether it was a write with immediate data, which leaves the receive's own buffer untouched. */
  readonly remoteWrite: boolean;
  /** The key of the window that the send revoked, if any. */
  readonly invalidatedKey: number | undefined;
  /** Who sent it, for a datagram. */
  readonly sender: Sender | undefined;
}

const ROUTE_HEADER_BYTES = 40;

/** RoCE v2 over IPv4 puts the IP header in the last 20 bytes, and leaves the first 20 undefined. */
function isIpv4Header(header: Buffer): boolean {
  if (header[0] >> 4 !== 6) return true;
  let sum = 0;
  for (let at = 20; at < ROUTE_HEADER_BYTES; at += 2) sum += header.readUInt16BE(at);
  return header[20] === 0x45 && sum % 0xffff === 0;
}

function gidsIn(header: Buffer): { gid: string; destinationGid: string } {
  return isIpv4Header(header)
    ? { gid: `::ffff:${header.subarray(32, 36).join('.')}`, destinationGid: `::ffff:${header.subarray(36).join('.')}` }
    : { gid: formatGid(header.subarray(8, 24)), destinationGid: formatGid(header.subarray(24)) };
}

/** The results of one poll, by index from 0 to `count - 1`. The next poll reuses this object. */
export class Completions {
  /** How many there are. */
  count = 0;
  /** @internal */
  readonly words: Int32Array;
  private readonly queuePairs: ReadonlyMap<number, WeakRef<AnyQueuePair>>;

  /** @internal */
  constructor(words: Int32Array, queuePairs: ReadonlyMap<number, WeakRef<AnyQueuePair>>) {
    this.words = words;
    this.queuePairs = queuePairs;
  }

  /** The ID that the request was given. */
  id(index: number): number {
    return this.field(index, Completion.Id) >>> 0;
  }

  /** Whether it succeeded. */
  ok(index: number): boolean {
    return this.field(index, Completion.Status) === 0;
  }

  /** How it ended. */
  status(index: number): CompletionStatus {
    return statusOf(this.field(index, Completion.Status));
  }

  /** What the request was. This holds for a failed one too. */
  operation(index: number): OperationName {
    return OPERATIONS[this.field(index, Completion.Control) & Control.OperationMask];
  }

  /** How many bytes it moved; 0 if it failed. */
  byteLength(index: number): number {
    return this.ok(index) ? this.field(index, Completion.ByteLength) >>> 0 : 0;
  }

  /** {@inheritDoc Received.immediate} */
  immediate(index: number): number | undefined {
    return this.has(index, Control.Immediate) ? this.field(index, Completion.Argument) >>> 0 : undefined;
  }

  /** {@inheritDoc Received.remoteWrite} */
  remoteWrite(index: number): boolean {
    return this.has(index, Outcome.RemoteWrite);
  }

  /** {@inheritDoc Received.invalidatedKey} */
  invalidatedKey(index: number): number | undefined {
    return this.has(index, Control.Invalidate) ? this.field(index, Completion.Argument) >>> 0 : undefined;
  }

  /** The queue pair that it ran on, unless that has been closed. */
  queuePair(index: number): AnyQueuePair | undefined {
    return this.queuePairs.get(this.field(index, Completion.QueuePairNumber))?.deref();
  }

  /** {@inheritDoc Received.sender} */
  sender(index: number): Sender | undefined {
    if (!this.has(index, Outcome.Datagram)) return undefined;
    const start = (CompletionHeader.Words + index * Completion.Words + Completion.RouteHeader) * 4;
    return {
      queuePairNumber: this.field(index, Completion.SenderNumber),
      queueKey: this.queuePair(index)?.queueKey ?? 0,
      lid: this.field(index, Completion.SenderLid),
      serviceLevel: this.field(index, Completion.SenderServiceLevel),
      ...(this.has(index, Outcome.RouteHeader) && gidsIn(Buffer.from(this.words.buffer, start, ROUTE_HEADER_BYTES))),
    };
  }

  /** For a failed one, the error that a promise would have been rejected with. */
  error(index: number): RdmaError | undefined {
    if (this.ok(index)) return undefined;
    const vendorError = this.field(index, Completion.Argument) >>> 0;
    return completionError(this.status(index), this.operation(index), vendorError, this.queuePair(index));
  }

  /** @internal */
  received(index: number, queuePair: AnyQueuePair | undefined): Received {
    const { words } = this;
    const at = CompletionHeader.Words + index * Completion.Words;
    const control = words[at + Completion.Control];
    return {
      operation: 'receive',
      queuePair: (queuePair ?? this.queuePair(index)) as AnyQueuePair,
      byteLength: words[at + Completion.ByteLength] >>> 0,
      immediate: control & Control.Immediate ? words[at + Completion.Argument] >>> 0 : undefined,
      remoteWrite: (control & Outcome.RemoteWrite) !== 0,
      invalidatedKey: control & Control.Invalidate ? words[at + Completion.Argument] >>> 0 : undefined,
      sender: control & Outcome.Datagram ? this.sender(index) : undefined,
    };
  }

  private has(index: number, bit: number): boolean {
    return (this.field(index, Completion.Control) & bit) !== 0;
  }

  private field(index: number, field: Completion): number {
    if (index >>> 0 !== index || index >= this.count)
      throw rangeError('index', `an integer below ${this.count}`, index);
    return this.words[(Math.imul(index, Completion.Words) + (CompletionHeader.Words + field)) | 0];
  }
}
