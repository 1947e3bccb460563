import { protocolError } from './failures';
import { Frame } from './frames';
import type { Outbox } from './outbox';

/** Finds out when the peer has acted on all that was sent, and this side on all that the peer had sent by then. */
export class Barrier {
  private asked: (() => void)[] = [];
  /** Those that came after Sync had left, and need another. */
  private later: (() => void)[] = [];
  private ended = false;

  constructor(private readonly outbox: Outbox) {}

  get isIdle(): boolean {
    return this.asked.length === 0;
  }

  /** It calls back too when the session has ended. */
  pass(callback: () => void): void {
    if (this.ended) return callback();
    this.later.push(callback);
    if (this.isIdle) this.ask();
  }

  acceptSynced(): void {
    if (this.isIdle) throw protocolError('it answered a Sync that was not sent');
    for (const callback of this.asked) callback();
    this.ask();
  }

  end(): void {
    this.ended = true;
    for (const callback of [...this.asked.splice(0), ...this.later.splice(0)]) callback();
  }

  private ask(): void {
    this.asked = this.later;
    this.later = [];
    if (!this.isIdle) this.outbox.send(Frame.Sync);
  }
}
