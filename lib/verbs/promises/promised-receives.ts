import { Completion, Operation } from '../../binding';
import type { CompletionRing, Source } from '../completion';
import { OPERATIONS, type Part, Request, signalOf, type WorkQueue } from '../requests';
import { PromiseQueue } from './promise-queue';

/** The promises of a receive queue. Each has its own completion, and on a shared queue they come in any order. */
export class PromisedReceives extends PromiseQueue<WorkQueue> {
  /** A circle of the IDs not in use. */
  private readonly vacant: Int32Array;
  private taken = 0;
  private returned = 0;

  constructor(queue: WorkQueue, queuePair: Source | undefined) {
    super(queue, queuePair, true);
    this.vacant = Int32Array.from({ length: this.capacity }, (_, id) => id);
  }

  receive<Result>(local: unknown, options: unknown): Promise<Result> {
    if (options !== undefined || local === undefined || local === null) return this.addAny(local, options);
    const { region, offset, length } = local as Part;
    const registration = region?.registration;
    const id = this.vacant[this.taken];
    if (
      this.waiting.first !== undefined ||
      !this.queue.stagePlain(Operation.Receive, id, registration, offset, length, 0)
    ) {
      return this.addAny(local, options);
    }
    this.taken = (this.taken + 1) & (this.capacity - 1);
    return this.promiseFor(id, Operation.Receive);
  }

  private addAny<Result>(local: unknown, options: unknown): Promise<Result> {
    const request = Request.of(OPERATIONS.receive);
    return this.add(local === undefined ? request : request.addLocal(local), signalOf(options));
  }

  settle(ring: CompletionRing, at: number): void {
    const id = ring.words[at + Completion.Id];
    this.vacant[this.returned] = id;
    this.returned = (this.returned + 1) & (this.capacity - 1);
    if (ring.words[at + Completion.Status] === 0) this.resolve(id, ring.received(at, this.queuePair));
    else this.fail(id, ring, at);
    this.resume();
  }

  protected get oldest(): number {
    return this.returned;
  }

  protected stage(request: Request): number {
    const id = this.vacant[this.taken];
    this.taken = (this.taken + 1) & (this.capacity - 1);
    this.queue.stage(request, id);
    return id;
  }
}
