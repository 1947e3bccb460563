import { Control } from '../../binding';
import { abortError, closedError, onAbort, optionalSignal, RdmaError } from '../../support';
import { resetAdvice } from '../completion/errors';
import { type OperationName, OPERATIONS } from '../completion/status';
import type { Completions } from '../objects/completions';
import { type LocalMemory, MemoryRegion, RegionSlice } from '../objects/memory-region';
import type { AnyQueuePair } from '../objects/queue-pair';
import { detachedError, type WorkQueue } from '../requests/work-queue';
import type { Resource } from '../resource/resource';
import { busyQueues, type Dispatcher, type Settler } from './dispatcher';
import { noteSettled, schedulePost, scheduleReap, type Stager } from './scheduler';

type Resolve = (value: unknown) => void;
type Reject = (error: Error) => void;

/** The promise of a request. */
interface Entry {
  control: number;
  promise: Promise<unknown>;
  resolve: Resolve;
  reject: Reject;
}

/** A request that waits outside the ring, for room or so that it can still be aborted. */
interface Deferred extends Entry {
  length: number;
  /** Absent once it has been aborted. */
  descriptor: Int32Array | undefined;
  uses: Resource[];
  posted: boolean;
  next: Deferred | undefined;
}

const ignore = (): void => {};

/** Storing a new object in an old one is costly to the garbage collector, so all of a request's are bundled in one. */
function createEntry(control: number): Entry {
  let resolve!: Resolve;
  let reject!: Reject;
  const promise = new Promise((onResult, onError) => {
    resolve = onResult;
    reject = onError;
  });
  return { control, promise, resolve, reject };
}

/** The promises of one work queue. */
export abstract class PromiseQueue<Queue extends WorkQueue> implements Stager, Settler {
  /** Where its completions arrive: one, or for a shared receive queue any number. */
  private readonly dispatchers: Dispatcher[] = [];
  /** The requests in the ring, by their IDs. */
  private readonly entries: (Entry | undefined)[];
  protected readonly capacity: number;
  private pending = 0;
  private referenced = true;
  private scheduled = false;
  private first: Deferred | undefined = undefined;
  private last: Deferred | undefined = undefined;
  /** While set, requests wait although the queue refuses them: a connection is on its way. */
  patient = false;
  /** Called when the last pending promise has settled. */
  onIdle: (() => void) | undefined = undefined;

  constructor(
    protected readonly queue: Queue,
    protected readonly queuePair: AnyQueuePair | undefined,
    private readonly receives: boolean,
  ) {
    this.capacity = 1 << Math.ceil(Math.log2(Math.max(queue.depth, 1)));
    this.entries = Array.from({ length: this.capacity });
  }

  abstract settle(completions: Completions, index: number): void;
  /** Commits the descriptor that has been written, and returns the ID it was given, which is below `capacity`. */
  protected abstract commit(control: number, length: number): number;
  /** The ID of the oldest request in the ring, as far as order is known. */
  protected abstract get oldest(): number;
  protected beforePost(): void {}

  get isIdle(): boolean {
    return this.pending === 0;
  }

  /** Takes the request that has just been written into the ring. */
  add<Result>(
    control: number,
    length: number,
    signal: unknown,
    local?: LocalMemory,
    target?: Resource,
  ): Promise<Result> {
    if (signal !== undefined || this.first !== undefined || !this.queue.hasRoom) {
      return this.defer(control, length, optionalSignal(signal), local, target) as Promise<Result>;
    }
    return this.promiseFor(this.commit(control, length), control);
  }

  /** Whether a new request has to wait behind others. */
  protected get hasDeferred(): boolean {
    return this.first !== undefined;
  }

  /** The promise of a request that has been committed. */
  protected promiseFor<Result>(id: number, control: number): Promise<Result> {
    const entry = (this.entries[id] = createEntry(control));
    this.begin();
    return entry.promise as Promise<Result>;
  }

  postStaged(): void {
    this.scheduled = false;
    while (this.first !== undefined && (this.first.descriptor === undefined || this.queue.hasRoom)) {
      const deferred: Deferred = this.first;
      this.first = deferred.next;
      if (deferred.descriptor !== undefined) this.stage(deferred, deferred.descriptor);
    }
    if (this.first === undefined) this.last = undefined;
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
    if (this.first !== undefined) this.schedule();
  }

  attach(dispatcher: Dispatcher): void {
    this.dispatchers.push(dispatcher);
    if (this.pending === 0) return;
    dispatcher.count(1, this.referenced);
    scheduleReap(dispatcher);
  }

  detach(dispatcher: Dispatcher): void {
    this.dispatchers.splice(this.dispatchers.indexOf(dispatcher), 1);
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
    const errorFor = (control: number): Error => this.errorAbout(reason, OPERATIONS[control & Control.OperationMask]);
    for (let step = 0, { oldest } = this; step < this.capacity && this.pending > 0; step++) {
      const id = (oldest + step) % this.capacity;
      const entry = this.entries[id];
      if (entry !== undefined) this.reject(id, errorFor(entry.control), true);
    }
    this.rejectDeferred(errorFor);
  }

  /** Rejects the requests that wait outside the ring. */
  rejectDeferred(errorFor: (control: number) => Error): void {
    for (; this.first !== undefined; this.first = this.first.next) {
      if (this.first.descriptor === undefined) continue;
      this.first.promise.catch(ignore);
      this.drop(this.first, errorFor(this.first.control));
    }
    this.last = undefined;
  }

  protected resolve(id: number, value: unknown): void {
    this.leave(id).resolve(value);
  }

  protected fail(id: number, completions: Completions, index: number): void {
    const queuePair = this.queuePair ?? completions.queuePair(index);
    const flushed = completions.status(index) === 'flushed';
    const cause = flushed ? queuePair?.noteFailure(undefined) : undefined;
    const error = completions.error(index) as RdmaError;
    if (!flushed) queuePair?.noteFailure(error);
    const lostConnection = cause instanceof RdmaError && cause.code === 'ECONNRESET';
    this.reject(id, lostConnection ? this.errorAbout(cause, completions.operation(index)) : error, flushed);
  }

  private errorAbout(reason: Error, operation: OperationName): Error {
    const code = reason instanceof RdmaError && reason.code !== 'ERR_RDMA_COMPLETION' ? reason.code : 'ERR_RDMA_CLOSED';
    const advice = code === 'ECONNRESET' ? resetAdvice(operation, this.queuePair) : '';
    const message = `The ${operation} did not complete. ${reason.message}${advice}`;
    return new RdmaError(code, message, { operation, queuePair: this.queuePair, cause: reason });
  }

  /** A rejection that only follows from another event does not end the process if nobody awaits it. */
  private reject(id: number, error: Error, consequence: boolean): void {
    const { promise, reject } = this.leave(id);
    if (consequence) promise.catch(ignore);
    reject(error);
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

  private defer(
    control: number,
    length: number,
    signal?: AbortSignal,
    local: LocalMemory = [],
    target?: Resource,
  ): Promise<unknown> {
    const { queue } = this;
    if (queue.refusal !== undefined && !this.patient) throw queue.refusal();
    if (signal?.aborted) throw abortError(signal);
    const uses: Resource[] = [local].flat().map((part) => (part instanceof RegionSlice ? part.region : part));
    if (target !== undefined) uses.push(target);
    const descriptor = queue.words.slice(queue.at, queue.at + queue.stride);
    const { promise, resolve, reject } = createEntry(control);
    const deferred: Deferred = {
      control,
      promise,
      resolve,
      reject,
      length,
      descriptor,
      uses,
      posted: false,
      next: undefined,
    };
    if (signal !== undefined) this.watch(deferred, signal);
    if (this.last === undefined) this.first = deferred;
    else this.last.next = deferred;
    this.last = deferred;
    this.begin();
    return promise;
  }

  private watch(deferred: Deferred, signal: AbortSignal): void {
    const { resolve, reject } = deferred;
    const stopListening = onAbort(signal, () => {
      // A posted request cannot be recalled alone, and one on a shared receive queue not at all.
      if (deferred.posted) this.queuePair?.fail(abortError(signal));
      else this.drop(deferred, abortError(signal));
    });
    deferred.resolve = (value) => (stopListening(), resolve(value));
    deferred.reject = (error) => (stopListening(), reject(signal.aborted ? abortError(signal) : error));
  }

  private drop(deferred: Deferred, error: Error): void {
    deferred.descriptor = undefined;
    deferred.uses = [];
    deferred.reject(error);
    noteSettled();
    this.end();
  }

  private stage(deferred: Deferred, descriptor: Int32Array): void {
    const { queue } = this;
    for (const item of deferred.uses) {
      if (item.closed)
        return this.drop(deferred, closedError('memory or address that the operation was waiting to use'));
      if (item instanceof MemoryRegion && item.sentinel?.length === 0) return this.drop(deferred, detachedError());
      queue.hold(item);
    }
    queue.words.set(descriptor, queue.at);
    deferred.posted = true;
    deferred.next = undefined;
    this.entries[this.commit(deferred.control, deferred.length)] = deferred;
  }
}
