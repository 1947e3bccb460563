import { CompletionHeader, type CompletionQueueHandle, Wait } from '../../binding';
import { abortError, markHandled, nextTurn, onAbort, Queue, type QueueItem } from '../../support';
import { budgetSpent, renewBudget } from '../resource';
import { createEntry, type Entry } from './entry';

interface Waiter extends QueueItem {
  entry: Entry;
  solicitedOnly: boolean;
  stopListening: (() => void) | undefined;
}

const resolved = Promise.resolve();
/** The queues that someone waits on, which the garbage collector must leave alone. */
const awaited = new Set<object>();

/** The callers of a manual completion queue's `ready`. */
export class Readiness {
  private readonly waiters = new Queue<Waiter>();
  /** How many of them any completion wakes. */
  private eager = 0;
  private referenced = true;

  constructor(
    private readonly handle: CompletionQueueHandle,
    private readonly words: Int32Array,
    private readonly owner: object,
  ) {}

  wait(solicitedOnly: boolean, signal: AbortSignal | undefined): Promise<void> {
    if (this.isReady(solicitedOnly && this.eager === 0)) {
      this.finish(undefined);
      // A loop that always finds something must still let timers run.
      return budgetSpent() ? nextTurn().then(renewBudget) : resolved;
    }
    awaited.add(this.owner);
    const entry = createEntry(0);
    const waiter: Waiter = {
      entry,
      solicitedOnly,
      stopListening: undefined,
      queue: undefined,
      ahead: undefined,
      behind: undefined,
    };
    if (signal !== undefined) waiter.stopListening = onAbort(signal, () => this.abort(waiter, abortError(signal)));
    this.waiters.add(waiter);
    if (!solicitedOnly) this.eager++;
    return entry.promise as Promise<void>;
  }

  /** An event can come with nothing to poll, so this looks first. */
  wake(): void {
    renewBudget();
    this.look();
  }

  setReferenced(referenced: boolean): void {
    this.referenced = referenced;
    this.look();
  }

  fail(error: Error): void {
    this.finish(error);
  }

  private look(): void {
    if (this.waiters.first !== undefined && this.isReady(this.eager === 0)) this.finish(undefined);
  }

  private isReady(solicitedOnly: boolean): boolean {
    this.words[CompletionHeader.WaitFlags] =
      Wait.Peek | (this.referenced ? Wait.KeepAlive : 0) | (solicitedOnly ? Wait.SolicitedOnly : 0);
    this.handle.wait();
    return this.words[CompletionHeader.Count] > 0;
  }

  private abort(waiter: Waiter, error: Error): void {
    waiter.entry.reject(error);
    this.remove(waiter);
  }

  private finish(error: Error | undefined): void {
    for (let waiter; (waiter = this.waiters.first) !== undefined; this.remove(waiter)) {
      const { promise, resolve, reject } = waiter.entry;
      if (error === undefined) {
        resolve(undefined);
      } else {
        markHandled(promise);
        reject(error);
      }
    }
  }

  private remove(waiter: Waiter): void {
    this.waiters.remove(waiter);
    if (!waiter.solicitedOnly) this.eager--;
    if (this.waiters.first === undefined) {
      this.handle.rest();
      awaited.delete(this.owner);
    }
    waiter.stopListening?.();
  }
}
