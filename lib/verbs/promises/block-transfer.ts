import { markHandled } from '../../support';
import type { BlockList, WorkQueue } from '../requests';
import type { Entry } from './entry';

const resolved = Promise.resolve();

/** A list of blocks on its way. It goes in parts of half a queue, and is the entry of each of them. */
export class BlockTransfer implements Entry {
  readonly control: number;
  /** The user's, until a part has failed: the parts that are flushed after that must not mark it as handled. */
  promise: Promise<unknown>;
  /** How many runs have been staged. */
  staged = 0;
  private finished = 0;
  private failure: Error | undefined = undefined;
  private readonly partRuns: number;

  constructor(
    private readonly entry: Entry,
    private readonly blocks: BlockList,
    private readonly queue: WorkQueue,
  ) {
    this.control = entry.control;
    this.promise = entry.promise;
    this.partRuns = Math.ceil(queue.depth / 2);
  }

  /** How many runs the next part has. */
  get next(): number {
    return this.failure === undefined ? Math.min(this.partRuns, this.blocks.count - this.staged) : 0;
  }

  /** Posts no more. What is posted is still awaited. */
  stop(error: Error, consequence: boolean): void {
    if (consequence) markHandled(this.promise);
    this.failure ??= error;
    this.promise = resolved;
  }

  resolve(): void {
    const runs = Math.min(this.partRuns, this.staged - this.finished);
    this.finished += runs;
    this.queue.repay(runs);
    this.settleIfDone();
  }

  reject(error: Error): void {
    this.stop(error, false);
    this.resolve();
  }

  settleIfDone(): void {
    if (this.finished < this.staged || this.next > 0) return;
    if (this.failure === undefined) this.entry.resolve(undefined);
    else this.entry.reject(this.failure);
  }
}
