import { Completion, Control, Descriptor, Operation } from '../../binding';
import type { CompletionRing, Source } from '../completion';
import { planAllocation, register, type Registration } from '../memory';
import { ATOMIC_BYTES, operationOf, type Part, type Request, type SendQueue } from '../requests';
import { bePatient } from '../resource';
import { BlockTransfer } from './block-transfer';
import { type Deferred, PromiseQueue } from './promise-queue';

/** So many bytes take long enough that their promises should not wait for the rest of the post. */
const MAX_UNSIGNALED_BYTES = 256 * 1024;

/** The promises of a send queue. The addon passes over a request only if a later completion vouches for it. */
export class PromisedSends extends PromiseQueue<SendQueue> {
  private settled = 0;
  private unsignaled = 0;
  private unsignaledBytes = 0;
  private results: { registration: Registration; values: BigUint64Array } | undefined = undefined;

  constructor(
    queue: SendQueue,
    queuePair: Source,
    private readonly signalInterval: number,
  ) {
    super(queue, queuePair, false);
  }

  override add<Result>(request: Request, signal: AbortSignal | undefined): Promise<Result> {
    const { queue } = this;
    if (request.row.local === 'result' && this.results === undefined && !queue.closed) {
      const registration = register(queue.domain, planAllocation(queue.domain, this.capacity * ATOMIC_BYTES, {}));
      this.results = { registration, values: new BigUint64Array(registration.buffer) };
    }
    if (request.row.needsReceive || request.control & Control.Immediate || signal !== undefined) bePatient();
    return super.add(queue.address(request), signal);
  }

  releaseResults(): void {
    this.results?.registration.lifetime.close();
  }

  /** The short way for a send, write or read without options. It gives nothing if the request is not plain. */
  addPlain(operation: Operation, local: unknown, remote: unknown): Promise<void> | undefined {
    if (local === undefined || local === null) return undefined;
    const { region, offset, length } = local as Part;
    const registration = region?.registration;
    if (this.waiting.first !== undefined) return undefined;
    const { queue } = this;
    const id = queue.issued & (this.capacity - 1);
    if (operation === Operation.Send) {
      bePatient();
      this.signalPrevious();
      if (!queue.stagePlainSend(operation, id, registration, offset, length)) return undefined;
    } else if (!queue.stagePlainAccess(operation, id, registration, offset, length, remote, 0)) {
      return undefined;
    }
    this.signalIfDue(operation === Operation.Read, length);
    return this.promiseFor(id, operation);
  }

  settle(ring: CompletionRing, at: number): void {
    const { words } = ring;
    const id = words[at + Completion.Id];
    const mask = this.capacity - 1;
    for (let earlier = this.settled; earlier !== id; earlier = (earlier + 1) & mask) this.resolve(earlier, undefined);
    this.settled = (id + 1) & mask;
    if (words[at + Completion.Status] !== 0) this.fail(id, ring, at);
    else this.resolve(id, this.results === undefined ? undefined : this.resultOf(words[at + Completion.Control], id));
    this.resume();
  }

  protected get oldest(): number {
    return this.settled;
  }

  protected stage(request: Request): number {
    const { queue } = this;
    const { row, length } = request;
    const id = queue.issued & (this.capacity - 1);
    // What needs a receive at the peer can stall, and would hold up the promises of unsignaled requests before it.
    if (row.needsReceive || (request.control & Control.Immediate) !== 0) this.signalPrevious();
    if (row.local === 'result') request.addSegment(this.results!.registration, id * ATOMIC_BYTES, ATOMIC_BYTES);
    queue.stage(request, id);
    this.signalIfDue(row.local !== 'source', length);
    return id;
  }

  protected override stageDeferred(deferred: Deferred): boolean {
    const { queue } = this;
    const { request } = deferred;
    if (request.blocks === undefined) return super.stageDeferred(deferred);
    const transfer = (deferred.transfer ??= new BlockTransfer(deferred.entry, request.blocks, queue));
    for (let runs; (runs = transfer.next) > 0; transfer.staged += runs) {
      if (queue.free < runs) return false;
      if (!this.isStillUsable(deferred)) return true;
      const id = queue.issued & (this.capacity - 1);
      queue.stageRuns(request, id, transfer.staged, runs);
      this.signalPrevious();
      this.enter(id, transfer);
      deferred.stage = 'posted';
    }
    transfer.settleIfDone();
    this.dismiss(deferred);
    return true;
  }

  private resultOf(control: number, id: number): bigint | undefined {
    return operationOf(control).local === 'result' ? this.results!.values[id] : undefined;
  }

  /** Only what merely gives bytes away may go unsignaled. */
  private signalIfDue(always: boolean, length: number): void {
    const bytes = this.unsignaledBytes + length;
    if (always || ++this.unsignaled >= this.signalInterval || bytes >= MAX_UNSIGNALED_BYTES) this.signalPrevious();
    else this.unsignaledBytes = bytes;
  }

  protected override beforePost(): void {
    this.signalPrevious();
  }

  private signalPrevious(): void {
    const { queue } = this;
    if (queue.staged > 0) queue.words[queue.at - queue.stride + Descriptor.Control] |= Control.Signaled;
    this.unsignaled = this.unsignaledBytes = 0;
  }
}
