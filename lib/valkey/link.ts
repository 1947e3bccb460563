import { NO_BYTES } from '../support';
import { Purpose, QueuePairLink, type Span } from '../transport';
import type { Completions, QueuePair } from '../verbs';
import { explain, unsentError } from './failures';
import { Inbound } from './inbound';
import { Outbound } from './outbound';

/** A link that speaks Valkey's protocol. That has no half-close, so its end is a disconnect. */
export class ValkeyLink extends QueuePairLink {
  private readonly inbound: Inbound;
  private readonly outbound: Outbound;

  constructor(queuePair: QueuePair, bufferBytes: number) {
    super(queuePair);
    this.inbound = new Inbound(queuePair, this.id, bufferBytes);
    this.outbound = new Outbound(queuePair, this.id, bufferBytes, this.inbound.remote);
    this.inbound.stageReceives();
    queuePair.batch.post();
  }

  /** Whether the server has ever announced its buffer. */
  get hasServerBuffer(): boolean {
    return this.outbound.hasTarget;
  }

  get isOpen(): boolean {
    return !this.isDown;
  }

  get available(): number {
    return this.inbound.available;
  }

  get peerEnded(): boolean {
    return this.endedInOrder;
  }

  get isFlushed(): boolean {
    return this.outbound.isConfirmed;
  }

  protected get hasWork(): boolean {
    return !this.outbound.isEmpty || this.outbound.isEnding;
  }

  reserve(wanted: number): Span {
    return this.isDown ? this.span.set(NO_BYTES, 0, 0) : this.outbound.reserve(wanted, this.span);
  }

  commit(length: number): void {
    this.outbound.commit(length);
    this.flushSoon();
  }

  peek(): Span {
    return this.inbound.peek(this.span);
  }

  skip(length: number): void {
    const isUsedUp = this.inbound.skip(length);
    if (!isUsedUp) return;
    this.outbound.isAnnouncing = true;
    // The server can then write while the bytes that were just read are parsed.
    this.flush();
  }

  /** The server forgets what it has not read by the time of a disconnect, so that waits until it has confirmed all. */
  end(): void {
    this.outbound.isEnding = true;
    this.leaveIfConfirmed();
    this.flushSoon();
  }

  close(): void {
    this.detach();
    this.abort();
  }

  complete(purpose: Purpose, completions: Completions, index: number): void {
    if (this.isDown) return;
    if (!completions.ok(index)) {
      // An orderly end flushes too. The connection says which it was when it closes.
      if (completions.status(index) !== 'flushed') this.abort(explain(completions.error(index)!, this.mtuAdvice));
      return;
    }
    this.keepAlive.heard();
    try {
      if (purpose === Purpose.Receive) this.inbound.accept(completions, index, this.outbound);
      else this.outbound.complete();
    } catch (error) {
      return this.abort(error as Error);
    }
    this.leaveIfConfirmed();
    this.notifySoon();
  }

  protected stage(): void {
    // After a disconnect the queue pair takes nothing, while the connection waits for its completions to be polled.
    if (this.queuePair.state === 'error') return;
    this.inbound.stageReceives();
    this.outbound.stage();
  }

  protected stageProbe(): void {
    if (this.queuePair.state !== 'error') this.outbound.stageProbe();
  }

  /** A stream that was ended reports success only for bytes that are known to have arrived. */
  protected onDisconnected(error: Error | undefined): void {
    const { outbound } = this;
    const hasLostBytes = outbound.isEnding ? !outbound.allArrived : !outbound.isEmpty;
    this.endedInOrder = error === undefined && !hasLostBytes;
    this.abort(error ?? (hasLostBytes ? unsentError() : undefined));
  }

  private leaveIfConfirmed(): void {
    if (this.outbound.isEnding && this.outbound.isConfirmed) this.onDisconnected(undefined);
  }
}
