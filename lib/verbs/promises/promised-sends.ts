import { Completion, CompletionHeader, Control, Descriptor, Operation } from '../../binding';
import type { RemoteMemory } from '../memory/remote-memory';
import type { Completions } from '../objects/completions';
import { type LocalMemory, type MemoryRegion, RegionSlice } from '../objects/memory-region';
import type { AnyQueuePair } from '../objects/queue-pair';
import { ATOMIC_BYTES, type SendQueue } from '../requests/send-queue';
import { PromiseQueue } from './promise-queue';

/** So many bytes take long enough that their promises should not wait for the rest of the post. */
const MAX_UNSIGNALED_BYTES = 256 * 1024;

/** The promises of a send queue. Requests complete in order, so one completion settles all that came before it. */
export class PromisedSends extends PromiseQueue<SendQueue> {
  private settled = 0;
  private unsignaled = 0;
  private unsignaledBytes = 0;
  private results: { region: MemoryRegion; values: BigUint64Array } | undefined = undefined;

  constructor(
    queue: SendQueue,
    queuePair: AnyQueuePair,
    private readonly signalInterval: number,
  ) {
    super(queue, queuePair, false);
  }

  /** Makes sure of the registered memory that the results of atomics land in. */
  withResults(): this {
    if (this.results === undefined && !this.queuePair?.closed) {
      const region = this.queue.domain.allocate(this.capacity * ATOMIC_BYTES);
      this.results = { region, values: region.view(BigUint64Array) };
    }
    return this;
  }

  releaseResults(): void {
    this.results?.region.close();
  }

  /** The short way for a send, write or read without options. It gives nothing if the request is not plain. */
  addPlain(operation: Operation, local: LocalMemory, remote: RemoteMemory | undefined): Promise<void> | undefined {
    if (this.hasDeferred) return undefined;
    const { queue } = this;
    const isSlice = local instanceof RegionSlice;
    const region = isSlice ? local.region : (local as MemoryRegion);
    const length = local?.length;
    const id = queue.issued & (this.capacity - 1);
    const offset = isSlice ? local.offset : 0;
    if (operation === Operation.Send) {
      this.signalPrevious();
      if (!queue.stagePlainSend(operation, id, region, offset, length)) return undefined;
    } else if (!queue.stagePlainAccess(operation, id, region, offset, length, remote as RemoteMemory, 0)) {
      return undefined;
    }
    this.signalIfDue(operation, length);
    return this.promiseFor(id, operation);
  }

  settle(completions: Completions, index: number): void {
    const { words } = completions;
    const at = CompletionHeader.Words + index * Completion.Words;
    const id = words[at + Completion.Id];
    const mask = this.capacity - 1;
    for (let earlier = this.settled; earlier !== id; earlier = (earlier + 1) & mask) this.resolve(earlier, undefined);
    this.settled = (id + 1) & mask;
    if (words[at + Completion.Status] !== 0) this.fail(id, completions, index);
    else this.resolve(id, isAtomic(words[at + Completion.Control]) ? this.results?.values[id] : undefined);
    this.resume();
  }

  protected get oldest(): number {
    return this.settled;
  }

  protected commit(control: number, length: number): number {
    const { queue } = this;
    const id = queue.issued & (this.capacity - 1);
    const operation = control & Control.OperationMask;
    // What needs a receive at the peer can stall, and would hold up the promises of unsignaled requests before it.
    if (operation === Operation.Send || (control & Control.Immediate) !== 0) this.signalPrevious();
    if (isAtomic(control)) queue.resultInto(this.results?.region as MemoryRegion, id * ATOMIC_BYTES);
    queue.commit(control, id);
    this.signalIfDue(operation, length);
    return id;
  }

  private signalIfDue(operation: Operation, length: number): void {
    const bytes = this.unsignaledBytes + length;
    if (operation > Operation.Write || ++this.unsignaled >= this.signalInterval || bytes >= MAX_UNSIGNALED_BYTES) {
      this.signalPrevious();
    } else {
      this.unsignaledBytes = bytes;
    }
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

function isAtomic(control: number): boolean {
  const operation = control & Control.OperationMask;
  return operation === Operation.FetchAdd || operation === Operation.CompareSwap;
}
