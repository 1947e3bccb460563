import { Completion, CompletionHeader, type CompletionQueueHandle, Wait } from '../../binding';
import type { CompletionRing } from '../completion';
import { postStaged, type Reaper, reapNow, scheduleReap } from '../resource';

export interface Settler {
  settle(ring: CompletionRing, at: number): void;
}

/** The queues that have promises pending, by slot. Being here also keeps them from the garbage collector. */
export const busyQueues: (Settler | undefined)[] = [];

/** Hands a completion queue's completions to the queues whose promises they settle. */
export class Dispatcher implements Reaper {
  scheduled = false;
  private busy = 0;
  /** How many of the busy queues keep the process alive. */
  private keepingAlive = 0;
  private referenced = true;
  private asleep = false;
  private stopped = false;

  constructor(
    private readonly handle: CompletionQueueHandle,
    private readonly ring: CompletionRing,
  ) {}

  get needsReaping(): boolean {
    return this.busy > 0 && !this.asleep && !this.stopped;
  }

  /** Notes that a queue has become busy (1) or idle (-1). */
  count(change: 1 | -1, referenced: boolean): void {
    this.busy += change;
    if (referenced) this.keepingAlive += change;
    if (this.asleep && (this.busy === 0 || (referenced && this.keepingAlive === (change > 0 ? 1 : 0)))) this.restart();
  }

  setReferenced(referenced: boolean): void {
    this.referenced = referenced;
    if (this.asleep) this.restart();
  }

  wake(resting: boolean): void {
    this.asleep = false;
    if (!resting) this.handle.rest();
    reapNow(this);
  }

  reap(sleep: boolean): boolean {
    if (this.busy === 0 || this.stopped) return false;
    const { ring, handle } = this;
    const { words } = ring;
    if (sleep) {
      words[CompletionHeader.WaitFlags] = this.referenced && this.keepingAlive > 0 ? Wait.KeepAlive : 0;
      handle.wait();
    } else {
      handle.poll();
    }
    const count = words[CompletionHeader.Count];
    if (count === 0) {
      this.asleep ||= sleep;
      return false;
    }
    if (this.asleep) handle.rest();
    this.asleep = false;
    const end = CompletionHeader.Words + count * Completion.Words;
    for (let at: number = CompletionHeader.Words; at < end; at += Completion.Words) {
      busyQueues[words[at + Completion.Queue]]?.settle(ring, at);
    }
    return true;
  }

  /** Gives work that has finished its true result, before a close rejects the rest. */
  reapEverything(): void {
    postStaged();
    while (this.reap(false));
    if (this.needsReaping) scheduleReap(this);
  }

  stop(): void {
    this.stopped = true;
  }

  /** Goes to sleep afresh, under the rules that hold now. */
  private restart(): void {
    this.asleep = false;
    this.handle.rest();
    if (this.needsReaping) scheduleReap(this);
  }
}
