import { Operation } from '../../binding';
import { object } from '../../support';
import type { Completions, Received } from '../objects/completions';
import { type LocalMemory, type MemoryRegion, RegionSlice } from '../objects/memory-region';
import type { AnyQueuePair } from '../objects/queue-pair';
import type { Abortable } from '../requests/options';
import { NO_MEMORY, type WorkQueue } from '../requests/work-queue';
import { PromiseQueue } from './promise-queue';

/** The promises of a receive queue. Each has its own completion, and on a shared queue they come in any order. */
export class PromisedReceives extends PromiseQueue<WorkQueue> {
  /** A circle of the IDs not in use. */
  private readonly vacant: Int32Array;
  private taken = 0;
  private returned = 0;

  constructor(queue: WorkQueue, queuePair: AnyQueuePair | undefined) {
    super(queue, queuePair, true);
    this.vacant = Int32Array.from({ length: this.capacity }, (_, id) => id);
  }

  receive(local: LocalMemory = NO_MEMORY, options?: Abortable): Promise<Received> {
    if (options !== undefined || this.hasDeferred) return this.addAny(local, options);
    const isSlice = local instanceof RegionSlice;
    const region = isSlice ? local.region : (local as MemoryRegion);
    const id = this.vacant[this.taken];
    if (!this.queue.stagePlain(Operation.Receive, id, region, isSlice ? local.offset : 0, local?.length, 0)) {
      return this.addAny(local, options);
    }
    this.taken = (this.taken + 1) & (this.capacity - 1);
    return this.promiseFor(id, Operation.Receive);
  }

  private addAny(local: LocalMemory, options: Abortable | undefined): Promise<Received> {
    const length = this.queue.local(local);
    return this.add(
      this.queue.receive(),
      length,
      options === undefined ? undefined : object('options', options).signal,
      local,
    );
  }

  settle(completions: Completions, index: number): void {
    const id = completions.id(index);
    this.vacant[this.returned] = id;
    this.returned = (this.returned + 1) & (this.capacity - 1);
    if (completions.ok(index)) this.resolve(id, completions.received(index, this.queuePair));
    else this.fail(id, completions, index);
    this.resume();
  }

  protected get oldest(): number {
    return this.returned;
  }

  protected commit(control: number): number {
    const id = this.vacant[this.taken];
    this.taken = (this.taken + 1) & (this.capacity - 1);
    this.queue.commit(control, id);
    return id;
  }
}
