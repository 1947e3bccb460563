import { Completion, CompletionHeader, Control, createRing, Outcome } from '../../binding';
import type { RdmaError } from '../../support';
import { gidsIn, ROUTE_HEADER_BYTES, type Sender } from '../address';
import { operationOf } from '../requests';
import { completionError, type Source } from './errors';
import { statusOf } from './status';

/** Where the addon puts the completions of one poll. A completion is named by the word at which it starts. */
export class CompletionRing {
  readonly words: Int32Array;
  /** The queue pairs that report here, by their numbers. */
  readonly sources = new Map<number, WeakRef<Source>>();

  constructor(readonly capacity: number) {
    this.words = createRing(CompletionHeader.Words + Completion.Words * capacity);
    this.words[CompletionHeader.Limit] = capacity;
  }

  source(at: number): Source | undefined {
    return this.sources.get(this.words[at + Completion.QueuePairNumber])?.deref();
  }

  /** For a datagram. */
  sender(at: number): Sender {
    const { words } = this;
    const hasHeader = (words[at + Completion.Control] & Outcome.RouteHeader) !== 0;
    return {
      queuePairNumber: words[at + Completion.SenderNumber],
      queueKey: this.source(at)?.queueKey ?? 0,
      lid: words[at + Completion.SenderLid],
      serviceLevel: words[at + Completion.SenderServiceLevel],
      ...(hasHeader && gidsIn(Buffer.from(words.buffer, (at + Completion.RouteHeader) * 4, ROUTE_HEADER_BYTES))),
    };
  }

  /** For one that failed. */
  error(at: number): RdmaError {
    const { words } = this;
    const { name } = operationOf(words[at + Completion.Control]);
    return completionError(
      statusOf(words[at + Completion.Status]),
      name,
      words[at + Completion.Argument] >>> 0,
      this.source(at),
    );
  }

  /** The Received of a receive that succeeded. */
  received(at: number, source: Source | undefined): object {
    const { words } = this;
    const control = words[at + Completion.Control];
    return {
      operation: 'receive',
      queuePair: (source ?? this.source(at))?.owner,
      byteLength: words[at + Completion.ByteLength] >>> 0,
      immediate: control & Control.Immediate ? words[at + Completion.Argument] >>> 0 : undefined,
      remoteWrite: (control & Outcome.RemoteWrite) !== 0,
      invalidatedKey: control & Control.Invalidate ? words[at + Completion.Argument] >>> 0 : undefined,
      sender: control & Outcome.Datagram ? this.sender(at) : undefined,
    };
  }
}
