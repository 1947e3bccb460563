import { Completion } from '../../binding';
import {
  abortError,
  abortOf,
  markHandled,
  onAbort,
  Queue,
  type QueueItem,
  queueMicrotask,
  RdmaError,
} from '../../support';
import { type CompletionRing, resetAdvice, type Source, statusOf } from '../completion';
import { operationOf, Request, type WorkQueue } from '../requests';
import { noteSettled, schedulePost, scheduleReap, type Stager } from '../resource';
import type { BlockTransfer } from './block-transfer';
import { busyQueues, type Dispatcher, type Settler } from './dispatcher';
import { createEntry, type Entry } from './entry';

/** A request that waits outside the ring, for room or so that it can still be aborted. */
export interface Deferred extends QueueItem {
  entry: Entry;
  request: Request;
  signal: AbortSignal | undefined;
  transfer?: BlockTransfer;
  stage: 'unlisted' | 'waiting' | 'posted' | 'settled';
}

/** The promises of one work queue. */
export abstract class PromiseQueue<Queue extends WorkQueue> implements Stager, Settler {
  /** Where its completions arrive: one, or for a shared receive queue any number. */
  private readonly dispatchers: Dispatcher[] = [];
  private readonly places = new Map<Dispatcher, number>();
  /** The requests in the ring, by their IDs. */
  private readonly entries: (Entry | undefined)[];
  protected readonly capacity: number;
  private pending = 0;
  private referenced = true;
  private scheduled = false;
  protected readonly waiting = new Queue<Deferred>();
  /** While set, requests wait although the queue refuses them: a connection is on its way. */
  patient = false;
  /** Called when the last pending promise has settled. */
  onIdle: (() => void) | undefined = undefined;

  constructor(
    protected readonly queue: Queue,
    protected readonly queuePair: Source | undefined,
    private readonly receives: boolean,
  ) {
    this.capacity = 1 << Math.ceil(Math.log2(Math.max(queue.depth, 1)));
    this.entries = Array.from({ length: this.capacity });
  }

  abstract settle(ring: CompletionRing, at: number): void;
  /** Stages a request, and returns the ID it was given, which is below `capacity`. */
  protected abstract stage(request: Request): number;
  /** The ID of the oldest request in the ring, as far as order is known. */
  protected abstract get oldest(): number;
  protected beforePost(): void {}

  get isIdle(): boolean {
    return this.pending === 0;
  }

  /** The long way. It throws for a request that cannot be taken. */
  add<Result>(request: Request, signal: AbortSignal | undefined): Promise<Result> {
    if (
      signal !== undefined ||
      (request.window ?? request.blocks) !== undefined ||
      this.waiting.first !== undefined ||
      !this.queue.hasRoom
    ) {
      return this.defer(request, signal) as Promise<Result>;
    }
    this.queue.check(request);
    const promise = this.promiseFor<Result>(this.stage(request), request.control);
    Request.release(request);
    return promise;
  }

  /** The promise of a request that has been staged. */
  protected promiseFor<Result>(id: number, control: number): Promise<Result> {
    const entry = (this.entries[id] = createEntry(control));
    this.begin();
    return entry.promise as Promise<Result>;
  }

  postStaged(): void {
    this.scheduled = false;
    while (this.waiting.first !== undefined && this.queue.hasRoom && this.stageDeferred(this.waiting.first));
    this.beforePost();
    this.queue.post();
    // A shared receive queue can have thousands of these, and those that sleep will be woken.
    for (let index = 0; index < this.dispatchers.length; index++) {
      const dispatcher = this.dispatchers[index];
      if (this.queuePair !== undefined || dispatcher.needsReaping) scheduleReap(dispatcher);
    }
  }

  /** Looks again at requests that wait, since there may be room for them. */
  resume(): void {
    if (this.waiting.first !== undefined) this.schedule();
  }

  attach(dispatcher: Dispatcher): void {
    this.places.set(dispatcher, this.dispatchers.push(dispatcher) - 1);
    if (this.pending === 0) return;
    dispatcher.count(1, this.referenced);
    scheduleReap(dispatcher);
  }

  detach(dispatcher: Dispatcher): void {
    const { dispatchers, places } = this;
    const [place, last] = [places.get(dispatcher) as number, dispatchers.pop() as Dispatcher];
    if (last !== dispatcher) places.set((dispatchers[place] = last), place);
    places.delete(dispatcher);
    if (this.pending > 0) dispatcher.count(-1, this.referenced);
  }

  setReferenced(referenced: boolean): void {
    if (this.pending > 0) this.announce(-1);
    this.referenced = referenced;
    if (this.pending === 0) return;
    this.announce(1);
    this.dispatchers.forEach(scheduleReap);
  }

  /** Rejects everything. The device must be done with the queue. */
  rejectAll(reason: Error): void {
    this.patient = false;
    for (let step = 0, { oldest } = this; step < this.capacity && this.pending > 0; step++) {
      const id = (oldest + step) % this.capacity;
      const entry = this.entries[id];
      if (entry !== undefined) this.reject(id, this.errorAbout(reason, entry.control), true);
    }
    for (let deferred; (deferred = this.waiting.first) !== undefined;) {
      this.drop(deferred, this.errorAbout(reason, deferred.entry.control), true);
    }
  }

  protected resolve(id: number, value: unknown): void {
    this.leave(id).resolve(value);
  }

  protected fail(id: number, ring: CompletionRing, at: number): void {
    const queuePair = this.queuePair ?? ring.source(at);
    const flushed = statusOf(ring.words[at + Completion.Status]) === 'flushed';
    const cause = flushed ? queuePair?.noteFailure(undefined) : undefined;
    const lostConnection = cause instanceof RdmaError && cause.code === 'ECONNRESET';
    const error = lostConnection ? this.errorAbout(cause, ring.words[at + Completion.Control]) : ring.error(at);
    if (!flushed) queuePair?.noteFailure(error);
    this.reject(id, error, flushed);
  }

  private errorAbout(reason: Error, control: number): Error {
    const operation = operationOf(control).name;
    const code = reason instanceof RdmaError && reason.code !== 'ERR_RDMA_COMPLETION' ? reason.code : 'ERR_RDMA_CLOSED';
    const advice = code === 'ECONNRESET' ? resetAdvice(operation, this.queuePair) : '';
    const message = `The ${operation} did not complete. ${reason.message}${advice}`;
    return new RdmaError(code, message, { operation, queuePair: this.queuePair?.owner, cause: reason });
  }

  private reject(id: number, error: Error, consequence: boolean): void {
    const entry = this.leave(id);
    if (consequence) markHandled(entry.promise);
    entry.reject(error);
  }

  private leave(id: number): Entry {
    const entry = this.entries[id] as Entry;
    this.entries[id] = undefined;
    this.end();
    return entry;
  }

  private begin(): void {
    if (this.pending++ === 0) this.becomeBusy();
    if (this.scheduled === false) this.schedule();
  }

  private end(): void {
    if (--this.pending === 0) this.becomeIdle();
  }

  private becomeBusy(): void {
    busyQueues[this.queue.slot] = this;
    this.announce(1);
  }

  private becomeIdle(): void {
    busyQueues[this.queue.slot] = undefined;
    this.announce(-1);
    this.onIdle?.();
  }

  private announce(change: 1 | -1): void {
    for (let index = 0; index < this.dispatchers.length; index++)
      this.dispatchers[index].count(change, this.referenced);
  }

  private schedule(): void {
    if (this.scheduled) return;
    this.scheduled = true;
    schedulePost(this, this.receives);
  }

  private defer(request: Request, signal: AbortSignal | undefined): Promise<unknown> {
    const { queue } = this;
    const { window, blocks, row } = request;
    const entry = createEntry(request.control);
    const deferred: Deferred = {
      entry,
      request,
      signal,
      stage: 'unlisted',
      queue: undefined,
      ahead: undefined,
      behind: undefined,
    };
    // A signal can run the user's code, so it comes before any look at the queue.
    const stopListening = signal && onAbort(signal, () => this.abort(deferred, abortError(abortOf(signal)!)));
    try {
      if (signal?.aborted) throw abortError(signal);
      queue.check(request);
      if (queue.refusal !== undefined && !this.patient) throw queue.refusal();
    } catch (error) {
      stopListening?.();
      blocks?.release();
      throw error;
    }
    if ((signal ?? window ?? blocks) !== undefined) {
      const { resolve, reject } = entry;
      const finish = (): void => {
        deferred.stage = 'settled';
        if (window?.promised === row.name) window.promised = undefined;
        blocks?.release();
        if (stopListening !== undefined) queueMicrotask(stopListening);
      };
      entry.resolve = (value) => {
        finish();
        resolve(value);
      };
      entry.reject = (error) => {
        const abort = signal && abortOf(signal);
        finish();
        reject(abort ? abortError(abort) : error);
      };
      if (window !== undefined) window.promised = row.name;
    }
    deferred.stage = 'waiting';
    this.waiting.add(deferred);
    this.begin();
    return entry.promise;
  }

  private abort(deferred: Deferred, error: Error): void {
    // A posted request cannot be recalled alone, and one on a shared receive queue not at all.
    if (deferred.stage === 'posted') this.queuePair?.fail(error);
    else if (deferred.stage === 'waiting') this.drop(deferred, error, false);
  }

  /** Gives a request in the ring an entry that has no promise of its own. The queue must be busy already. */
  protected enter(id: number, entry: Entry): void {
    this.entries[id] = entry;
    this.pending++;
  }

  /** Takes a request off the list that leaves no entry in the ring. */
  protected dismiss(deferred: Deferred): void {
    this.waiting.remove(deferred);
    noteSettled();
    this.end();
  }

  private drop(deferred: Deferred, error: Error, consequence: boolean): void {
    if (deferred.transfer !== undefined) {
      deferred.transfer.stop(error, consequence);
      deferred.transfer.settleIfDone();
    } else {
      if (consequence) markHandled(deferred.entry.promise);
      deferred.entry.reject(error);
    }
    this.dismiss(deferred);
  }

  /** Drops a request that was aborted, or whose memory or address has become unusable, while it waited. */
  protected isStillUsable(deferred: Deferred): boolean {
    try {
      // Another operation with the same signal can hear of it first, and post this one as it fails its queue pair.
      const abort = deferred.stage === 'waiting' && deferred.signal && abortOf(deferred.signal);
      if (abort) throw abortError(abort);
      this.queue.checkHeld(deferred.request);
      return true;
    } catch (error) {
      this.drop(deferred, error as Error, (error as RdmaError).code === 'ERR_RDMA_CLOSED');
      return false;
    }
  }

  /** Returns whether those behind it may follow. */
  protected stageDeferred(deferred: Deferred): boolean {
    if (!this.isStillUsable(deferred)) return true;
    this.waiting.remove(deferred);
    deferred.stage = 'posted';
    this.entries[this.stage(deferred.request)] = deferred.entry;
    return true;
  }
}
