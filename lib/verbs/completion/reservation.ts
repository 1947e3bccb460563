import type { CompletionQueue } from '../objects/completion-queue';
import type { AnyQueuePair } from '../objects/queue-pair';
import type { SharedReceiveQueue } from '../objects/shared-receive-queue';

const collected = new FinalizationRegistry<WeakRef<Reservation>>((reservation) => reservation.deref()?.release());
/** Lets a reservation live as long as its completion queue, and no longer. */
const reservations = new WeakMap<CompletionQueue, Set<Reservation>>();

/** A queue pair's room in a completion queue. It comes back when the queue pair is closed or collected. */
export class Reservation {
  private attached = false;
  private entry: { number: number; reference: WeakRef<AnyQueuePair> } | undefined;

  /** With `owned`, the completion queue exists only for this queue pair, and is closed with it. */
  constructor(
    private readonly completions: CompletionQueue,
    private readonly count: number,
    private readonly shared: SharedReceiveQueue | undefined,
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

  assign(queuePair: AnyQueuePair): void {
    this.entry = { number: queuePair.number, reference: new WeakRef(queuePair) };
    this.completions.queuePairs.set(queuePair.number, this.entry.reference);
    collected.register(queuePair, new WeakRef(this));
  }

  release(): void {
    const { completions, entry } = this;
    if (!reservations.get(completions)?.delete(this)) return;
    if (this.attached) this.shared?.detach(completions);
    // After a collection the number may be another's by now.
    if (entry && completions.queuePairs.get(entry.number) === entry.reference)
      completions.queuePairs.delete(entry.number);
    completions.reserve(-this.count);
    if (this.owned) completions.close();
  }
}
