import { CompletionHeader, type CompletionQueueHandle, Wait } from '../../binding';
import { abortError, onAbort } from '../../support';
import { budgetSpent, renewBudget } from './scheduler';

interface Waiter {
  resolve(): void;
  reject(error: Error): void;
  stopListening?(): void;
  solicitedOnly: boolean;
}

const resolved = Promise.resolve();
/** The queues that someone waits on, which the garbage collector must leave alone. */
const awaited = new Set<object>();

/** The callers of a manual completion queue's `ready`. */
export class Readiness {
  private waiters: Waiter[] = [];
  private referenced = true;

  constructor(
    private readonly handle: CompletionQueueHandle,
    private readonly words: Int32Array,
    private readonly owner: object,
  ) {}

  wait(solicitedOnly: boolean, signal: AbortSignal | undefined): Promise<void> {
    if (signal?.aborted) throw abortError(signal);
    if (this.isReady(solicitedOnly)) {
      this.finish(undefined);
      // A loop that always finds something must still let timers run.
      return budgetSpent() ? new Promise<void>((resolve) => setImmediate(resolve)).then(renewBudget) : resolved;
    }
    awaited.add(this.owner);
    return new Promise((resolve, reject) => {
      const waiter: Waiter = { resolve, reject, solicitedOnly };
      this.waiters.push(waiter);
      if (signal !== undefined) waiter.stopListening = onAbort(signal, () => this.abort(waiter, signal));
    });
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
    if (this.waiters.length > 0 && this.isReady(this.waiters.every(isSolicitedOnly))) this.finish(undefined);
  }

  private isReady(solicitedOnly: boolean): boolean {
    this.words[CompletionHeader.WaitFlags] =
      Wait.Peek | (this.referenced ? Wait.KeepAlive : 0) | (solicitedOnly ? Wait.SolicitedOnly : 0);
    this.handle.wait();
    return this.words[CompletionHeader.Count] > 0;
  }

  private abort(waiter: Waiter, signal: AbortSignal): void {
    waiter.reject(abortError(signal));
    if (this.waiters.length === 1) this.finish(undefined);
    else this.waiters = this.waiters.filter((other) => other !== waiter);
  }

  private finish(error: Error | undefined): void {
    if (this.waiters.length === 0) return;
    this.handle.rest();
    awaited.delete(this.owner);
    for (const waiter of this.waiters.splice(0)) {
      waiter.stopListening?.();
      if (error === undefined) waiter.resolve();
      else waiter.reject(error);
    }
  }
}

function isSolicitedOnly(waiter: Waiter): boolean {
  return waiter.solicitedOnly;
}
