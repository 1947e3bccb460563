import { AsyncResource } from 'node:async_hooks';
import type { MemoryUser } from '../memory';
import { Deadline, Deferred, ignore, type OnOutcome, type QueueItem } from '../support';
import type { Plan, ProgressOptions } from './plan';
import type { Stoppable } from './slice';
import type { Timeline, Wait } from './timeline';

/** A transfer's promise, and its hold on its memories. It settles only once no device is using those for it. */
export abstract class BaseTransfer extends Deferred implements MemoryUser, QueueItem, Stoppable {
  queue?: object;
  /** The bytes that are not known to have arrived. */
  remaining: number;
  error: Error | undefined = undefined;
  settled = false;
  /** Ends the timer that runs while it has been stopped, and waits for its slices. */
  stopDraining: (() => void) | undefined = undefined;
  onOutcome: OnOutcome | undefined = undefined;
  timeline: Timeline | undefined = undefined;
  private deadline: Deadline | undefined = undefined;
  /** Rejects when it is stopped. Only a transfer that has had to wait for memory has one. */
  private stopping: Deferred<never> | undefined = undefined;
  private onProgress: ((bytes: number) => void) | undefined = undefined;

  constructor(readonly plan: Plan) {
    super();
    this.remaining = plan.bytes;
    for (const backing of plan.backings) backing.users.add(this);
  }

  /** It posts no more, and rejects once its slices have drained. */
  abstract halt(reason: Error): void;

  /** Follows the caller's options. */
  watch(options: ProgressOptions): void {
    if (options.onProgress !== undefined) this.onProgress = AsyncResource.bind(options.onProgress);
    if ((options.timeout ?? options.signal) !== undefined)
      this.deadline = new Deadline(options, 'The transfer', (error) => this.halt(error));
  }

  unlessStopped<Result>(step: Promise<Result>, wait?: Wait): Promise<Result> {
    this.stopping ??= new Deferred<never>();
    if (this.error !== undefined) this.stopping.reject(this.error);
    const outcome = Promise.race([step, this.stopping.promise]);
    return wait === undefined ? outcome : (this.timeline?.during(wait, outcome) ?? outcome);
  }

  /** Its rejection then only follows from a close or a revoke, and so counts as handled. */
  stop(reason: Error): Promise<void> {
    this.halt(reason);
    return this.promise.catch(ignore);
  }

  /** Returns whether that is the first reason for it to stop. */
  noteError(reason: Error): boolean {
    if (this.settled || this.error !== undefined) return false;
    this.error = reason;
    this.stopping?.reject(reason);
    return true;
  }

  /** It runs users' code. */
  noteArrival(bytes: number): void {
    this.remaining -= bytes;
    try {
      if (this.error === undefined) this.onProgress?.(this.plan.bytes - this.remaining);
    } catch (error) {
      this.halt((error as Error | undefined) ?? new Error('onProgress threw nothing.'));
    }
  }

  settle(): void {
    this.settled = true;
    this.deadline?.cancel();
    this.stopDraining?.();
    for (const backing of this.plan.backings) backing.users.delete(this);
    if (this.error === undefined) this.resolve();
    else this.reject(this.error);
    this.onOutcome?.(this.error);
    this.timeline?.publish(this.error);
  }
}
