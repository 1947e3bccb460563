import { clearTimeout, Queue, setTimeout } from '../../support';
import type { Barrier } from '../protocol';
import type { Incoming } from './incoming';

/** How long a result that is watched waits for a later frame to acknowledge it, before the peer is asked. */
const ASK_AFTER = 20;

/**
 * Finds out that the caller has taken a result. Its next call in the same slot shows that, and so does its answer to a
 * Sync: a Cancel that crossed the result would have come before either.
 */
export class Acknowledgements {
  /** The calls whose handlers want to know, and for which no Sync has left yet. */
  private readonly unasked = new Queue<Incoming>();
  /** Present from the first of those until the answer to its Sync, so that only one is under way. */
  private timer: NodeJS.Timeout | undefined = undefined;
  private ended = false;

  constructor(private readonly barrier: Barrier) {}

  await(call: Incoming): void {
    this.unasked.add(call);
    this.askSoon();
  }

  /** For a call whose result was taken, or is no longer wanted. */
  finish(call: Incoming): void {
    this.unasked.remove(call);
    call.finish();
  }

  end(): void {
    this.ended = true;
    clearTimeout(this.timer);
  }

  private askSoon(): void {
    this.timer ??= setTimeout(() => this.ask(), ASK_AFTER).unref();
  }

  private ask(): void {
    const calls = this.unasked.takeAll();
    const onAnswer = (): void => {
      // The barrier also calls back when the session ends, which acknowledges nothing.
      if (this.ended) return;
      for (const call of calls) call.finish();
      this.timer = undefined;
      if (this.unasked.size > 0) this.askSoon();
    };
    if (calls.length === 0) onAnswer();
    else this.barrier.pass(onAnswer);
  }
}
