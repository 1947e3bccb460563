import { Completion, CompletionHeader, Control, Outcome } from '../../binding';
import { inspectAs, rangeError } from '../../support';
import type { Sender } from '../address';
import { type CompletionRing, type CompletionStatus, statusOf } from '../completion';
import { type OperationName, operationOf } from '../requests';
import type { RdmaError } from './error';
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

/** The results of one poll, by index from 0 to `count - 1`. The next poll reuses this object. */
export class Completions {
  /** How many there are. */
  count = 0;
  private readonly words: Int32Array;
  private readonly ring: CompletionRing;

  static {
    inspectAs(this, ({ count }) => ({ count }));
  }

  /** @internal */
  constructor(ring: CompletionRing) {
    this.words = ring.words;
    this.ring = ring;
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
    return operationOf(this.field(index, Completion.Control)).name;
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
    return this.ring.source(this.startOf(index))?.owner as AnyQueuePair | undefined;
  }

  /** {@inheritDoc Received.sender} */
  sender(index: number): Sender | undefined {
    return this.has(index, Outcome.Datagram) ? this.ring.sender(this.startOf(index)) : undefined;
  }

  /** For a failed one, the error that a promise would have been rejected with. */
  error(index: number): RdmaError | undefined {
    return this.ok(index) ? undefined : (this.ring.error(this.startOf(index)) as RdmaError);
  }

  private has(index: number, bit: number): boolean {
    return (this.field(index, Completion.Control) & bit) !== 0;
  }

  private field(index: number, field: Completion): number {
    if (index >>> 0 !== index || index >= this.count) throw this.indexError(index);
    return this.words[(Math.imul(index, Completion.Words) + (CompletionHeader.Words + field)) | 0];
  }

  private startOf(index: number): number {
    this.field(index, Completion.Status);
    return CompletionHeader.Words + index * Completion.Words;
  }

  private indexError(index: number): RangeError {
    return rangeError('index', `an integer below ${this.count}`, index);
  }
}
