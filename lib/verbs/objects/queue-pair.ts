import { Operation } from '../../binding';
import { knownOptions, stateError } from '../../support';
import type { PeerEndpoint } from '../address';
import type { QueuePairType } from '../device';
import type { RemoteMemory } from '../memory';
import type { PromisedReceives, PromisedSends } from '../promises';
import { planConnection, type QueuePairConnectOptions } from '../queue-pair';
import {
  type Abortable,
  type BindOptions,
  type BlockOptions,
  type FlushOptions,
  type OperationRow,
  OPERATIONS,
  Request,
  type RequestOptions,
  signalOf,
  WHOLE,
  type WriteOptions,
} from '../requests';
import { Batch, type SendOptions } from './batch';
import type { Received } from './completions';
import type { LocalMemory, MemoryRegion, RegionSlice } from './memory-region';
import type { MemoryWindow } from './memory-window';
import { QueuePairBase } from './queue-pair-base';

/** A queue pair of whichever type. */
export type AnyQueuePair = QueuePair<QueuePairType>;

function manualModeError(): never {
  throw stateError("This queue pair's completion queue is in manual mode. Use its batch, not promises.");
}

/**
 * A send queue and a receive queue. Operations issued in one tick go out in one post, and wait their turn when the
 * queue is full. They never throw: a bad argument rejects before anything is posted. Once a promise has settled, the
 * device no longer touches its local memory.
 */
export class QueuePair<Type extends QueuePairType = 'rc'> extends QueuePairBase<Type> {
  private readonly promisedSends: PromisedSends | undefined = this.engine.promisedSends;
  private readonly promisedReceives: PromisedReceives | undefined = this.engine.promisedReceives;
  private readonly manual: Batch<Type> | undefined = this.engine.usesPromises
    ? undefined
    : new Batch(this.type, this.engine.sends, this.engine.receives);

  /** Stages requests without promises, when its completion queue is in manual mode. */
  get batch(): Batch<Type> {
    if (this.manual !== undefined) return this.manual;
    throw stateError("This queue pair uses promises. For batches, give it a completion queue with { mode: 'manual' }.");
  }

  /** Makes it ready to talk to the queue pair at `endpoint`, which must connect to this one's endpoint in turn. */
  connect(this: QueuePair<'rc' | 'uc'>, endpoint: PeerEndpoint, options: QueuePairConnectOptions = {}): void {
    const { engine } = this;
    engine.lifetime.assertOpen();
    const plan = planConnection(engine.device, engine.settings, engine.sequenceNumber, endpoint, options);
    engine.lifetime.assertOpen();
    if (this.state === 'reset') engine.initialize();
    if (this.state !== 'init') {
      const advice = engine.device.quirks.cannotBeReused ? 'make a new one' : "first modify({ state: 'reset' })";
      throw stateError(`The queue pair is in the ${this.state} state. To connect it again, ${advice}.`);
    }
    engine.routeSummary = plan.routeSummary;
    for (const step of plan.steps) engine.apply(step);
  }

  /** Waits for a message. Without `local` it serves a write with immediate data, or an empty message. */
  receive(local?: LocalMemory, options?: Abortable): Promise<Received> {
    try {
      return (this.promisedReceives ?? manualModeError()).receive(local, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Sends a message, which the peer needs a receive for. */
  send(local: LocalMemory, options?: SendOptions & Abortable): Promise<void> {
    const plain = options === undefined ? this.promisedSends?.addPlain(Operation.Send, local, undefined) : undefined;
    return plain ?? this.issue(OPERATIONS.send, options, local);
  }

  /** Writes all of `local` to the start of `remote`. A rejected write may be partly applied. */
  write(
    this: QueuePair<'rc' | 'uc'>,
    local: LocalMemory,
    remote: RemoteMemory,
    options?: WriteOptions & Abortable,
  ): Promise<void> {
    const plain = options === undefined ? this.promisedSends?.addPlain(Operation.Write, local, remote) : undefined;
    return plain ?? this.issue(OPERATIONS.write, options, local, remote);
  }

  /** Fills all of `local` from the start of `remote`. */
  read(this: QueuePair, local: LocalMemory, remote: RemoteMemory, options?: RequestOptions & Abortable): Promise<void> {
    const plain = options === undefined ? this.promisedSends?.addPlain(Operation.Read, local, remote) : undefined;
    return plain ?? this.issue(OPERATIONS.read, options, local, remote);
  }

  /**
   * Writes blocks of `local` to blocks of `remote`. All indices are checked before anything is posted, neighbours
   * merge, and later operations follow the whole list. A rejected one may be partly applied.
   */
  writeBlocks(
    this: QueuePair<'rc' | 'uc'>,
    local: MemoryRegion | RegionSlice,
    remote: RemoteMemory,
    options: BlockOptions,
  ): Promise<void> {
    return this.issueBlocks(OPERATIONS.write, local, remote, options);
  }

  /** Fills blocks of `local` from blocks of `remote`, in the way of `writeBlocks`. */
  readBlocks(
    this: QueuePair,
    local: MemoryRegion | RegionSlice,
    remote: RemoteMemory,
    options: BlockOptions,
  ): Promise<void> {
    return this.issueBlocks(OPERATIONS.read, local, remote, options);
  }

  /** Adds to the aligned uint64 at the start of `remote`, and gives its old value. A negative addend subtracts. */
  fetchAdd(
    this: QueuePair,
    remote: RemoteMemory,
    addend: bigint,
    options?: RequestOptions & Abortable,
  ): Promise<bigint> {
    return this.issue(OPERATIONS.fetchAdd, options, undefined, remote, addend);
  }

  /** Sets the aligned uint64 at the start of `remote` to `desired` if it is `expected`, and gives its old value. */
  compareSwap(
    this: QueuePair,
    remote: RemoteMemory,
    expected: bigint,
    desired: bigint,
    options?: RequestOptions & Abortable,
  ): Promise<bigint> {
    return this.issue(OPERATIONS.compareSwap, options, undefined, remote, expected, desired);
  }

  /** Sets the aligned uint64 at the start of `remote`, so that no reader sees half of it. */
  atomicWrite(
    this: QueuePair,
    remote: RemoteMemory,
    value: bigint,
    options?: RequestOptions & Abortable,
  ): Promise<void> {
    return this.issue(OPERATIONS.atomicWrite, options, undefined, remote, value);
  }

  /** Resolves once earlier writes to `remote` are visible to every reader there, or with `persistent` durable. */
  flush(this: QueuePair, remote: RemoteMemory, options?: FlushOptions & Abortable): Promise<void> {
    return this.issue(OPERATIONS.flush, options, undefined, remote, WHOLE);
  }

  /** Opens `window` onto `local` under a new key, which `window.remote()` then gives. */
  bind(
    this: QueuePair<'rc' | 'uc'>,
    window: MemoryWindow,
    local: MemoryRegion | RegionSlice,
    options?: BindOptions & Abortable,
  ): Promise<void> {
    return this.issue(OPERATIONS.bind, options, local, undefined, window);
  }

  /** Revokes a type 2 window's key. The window can then be bound again. */
  invalidate(this: QueuePair<'rc' | 'uc'>, window: MemoryWindow, options?: RequestOptions & Abortable): Promise<void> {
    return this.issue(OPERATIONS.invalidate, options, undefined, undefined, window);
  }

  private issueBlocks(row: OperationRow, local: unknown, remote: unknown, given: BlockOptions): Promise<void> {
    try {
      const promises = this.promisedSends ?? manualModeError();
      const options = knownOptions(given, ['blockBytes', 'localBlocks', 'remoteBlocks', 'signal']);
      const request = Request.of(row).addPart(local, 'a region or a slice of one');
      const signal = signalOf(options);
      const { lifetime, sends } = this.engine;
      return promises.add(request.readBlocks(lifetime, options, remote, sends.maxMessageBytes), signal);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** The long way. */
  private issue<Result>(
    row: OperationRow,
    options: unknown,
    local: unknown,
    remote?: unknown,
    first?: unknown,
    second?: unknown,
  ): Promise<Result> {
    try {
      const promises = this.promisedSends ?? manualModeError();
      // A device that lacks it has no window to pass either, which is the less useful complaint.
      if (row === OPERATIONS.invalidate) this.protectionDomain.device.support.require(row.feature);
      const request = Request.of(row);
      if (row.local === 'window') request.addPart(local, 'a region or a slice of one');
      else if (row.local === 'source' || row.local === 'sink') request.addLocal(local);
      return promises.add(request.read(options, remote, 0, first, second), signalOf(options));
    } catch (error) {
      return Promise.reject(error);
    }
  }
}
