import type { CompletionRing, Source } from '../completion';
import type { Dispatcher } from '../promises';
import type { Lifetime } from '../resource';

/** As much of a CompletionQueue as a queue pair needs. */
export interface CompletionSink {
  readonly mode: 'promise' | 'manual';
  readonly lifetime: Lifetime;
  readonly ring: CompletionRing;
  readonly dispatcher: Dispatcher;
  reserve(count: number): void;
  close(): void;
}

/** The same for a SharedReceiveQueue. */
export interface SharedReceives {
  readonly lifetime: Lifetime;
  attach(completions: CompletionSink): void;
  detach(completions: CompletionSink): void;
}

const collected = new FinalizationRegistry<WeakRef<Reservation>>((reservation) => reservation.deref()?.release());
/** Lets a reservation live as long as its completion queue, and no longer. */
const reservations = new WeakMap<CompletionSink, Set<Reservation>>();

/** A queue pair's room in a completion queue. It comes back when the queue pair is closed or collected. */
export class Reservation {
  private attached = false;
  private entry: { number: number; reference: WeakRef<Source> } | undefined;

  /** With `owned`, the completion queue exists only for this queue pair, and is closed with it. */
  constructor(
    private readonly completions: CompletionSink,
    private readonly count: number,
    private readonly shared: SharedReceives | undefined,
    private readonly owned: boolean,
  ) {
    completions.reserve(count);
    reservations.set(completions, (reservations.get(completions) ?? new Set()).add(this));
    try {
      shared?.attach(completions);
      this.attached = true;
    } catch (error) {
      this.release();
      throw error;
    }
  }

  assign(number: number, queuePair: Source): void {
    this.entry = { number, reference: new WeakRef(queuePair) };
    this.completions.ring.sources.set(number, this.entry.reference);
    collected.register(queuePair, new WeakRef(this));
  }

  release(): void {
    const { completions, entry } = this;
    if (!reservations.get(completions)?.delete(this)) return;
    if (this.attached) this.shared?.detach(completions);
    // After a collection the number may be another's by now.
    if (entry && completions.ring.sources.get(entry.number) === entry.reference)
      completions.ring.sources.delete(entry.number);
    completions.reserve(-this.count);
    if (this.owned) completions.close();
  }
}
