import { Operation } from '../../binding';
import { stateError, typeError } from '../../support';
import type { PeerEndpoint } from '../address/endpoint';
import type { RemoteMemory } from '../memory/remote-memory';
import type { PromisedSends } from '../promises/promised-sends';
import { initialSteps, planConnection, type QueuePairConnectOptions } from '../queue-pair/connect-plan';
import { type QueuePairOptions, type QueuePairType, settingsFrom } from '../queue-pair/settings';
import type {
  Abortable,
  BindOptions,
  FlushOptions,
  RequestOptions,
  SendOptions,
  WriteOptions,
} from '../requests/options';
import { Batch } from './batch';
import type { Received } from './completions';
import { type LocalMemory, MemoryRegion, RegionSlice } from './memory-region';
import type { MemoryWindow } from './memory-window';
import type { ProtectionDomain } from './protection-domain';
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
  private readonly manual: Batch<Type> | undefined = this.promisedSends
    ? undefined
    : new Batch(this.type, this.sends, this.receives);

  /** @internal */
  static create<Type extends QueuePairType>(
    domain: ProtectionDomain,
    options: QueuePairOptions<Type>,
  ): QueuePair<Type> {
    const queuePair = new QueuePair<Type>(domain, settingsFrom(domain, options));
    try {
      queuePair.initialize();
    } catch (error) {
      queuePair.close();
      throw error;
    }
    return queuePair;
  }

  /** Stages requests without promises, when its completion queue is in manual mode. */
  get batch(): Batch<Type> {
    if (this.manual !== undefined) return this.manual;
    throw stateError("This queue pair uses promises. For batches, give it a completion queue with { mode: 'manual' }.");
  }

  /** Makes it ready to talk to the queue pair at `endpoint`, which must connect to this one's endpoint in turn. */
  connect(this: QueuePair<'rc' | 'uc'>, endpoint: PeerEndpoint, options: QueuePairConnectOptions = {}): void {
    this.lifetime.assertOpen();
    const plan = planConnection(this.protectionDomain.device, this.settings, this.sequenceNumber, endpoint, options);
    if (this.state === 'reset') this.initialize();
    if (this.state !== 'init') {
      throw stateError(
        `The queue pair is in the ${this.state} state. To connect it again, first modify({ state: 'reset' }).`,
      );
    }
    this.routeSummary = plan.routeSummary;
    for (const step of plan.steps) this.apply(step);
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
    return plain ?? this.transfer(Operation.Send, local, undefined, options);
  }

  /** Writes all of `local` to the start of `remote`. A rejected write may be partly applied. */
  write(
    this: QueuePair<'rc' | 'uc'>,
    local: LocalMemory,
    remote: RemoteMemory,
    options?: WriteOptions & Abortable,
  ): Promise<void> {
    const plain = options === undefined ? this.promisedSends?.addPlain(Operation.Write, local, remote) : undefined;
    return plain ?? this.transfer(Operation.Write, local, remote, options);
  }

  /** Fills all of `local` from the start of `remote`. */
  read(this: QueuePair, local: LocalMemory, remote: RemoteMemory, options?: RequestOptions & Abortable): Promise<void> {
    const plain = options === undefined ? this.promisedSends?.addPlain(Operation.Read, local, remote) : undefined;
    return plain ?? this.transfer(Operation.Read, local, remote, options);
  }

  /** Adds to the aligned uint64 at the start of `remote`, and gives its old value. A negative addend subtracts. */
  fetchAdd(
    this: QueuePair,
    remote: RemoteMemory,
    addend: bigint,
    options?: RequestOptions & Abortable,
  ): Promise<bigint> {
    return this.issue((promises) =>
      promises.withResults().add(this.sends.fetchAdd(remote, 0, addend, options), 0, options?.signal),
    );
  }

  /** Sets the aligned uint64 at the start of `remote` to `desired` if it is `expected`, and gives its old value. */
  compareSwap(
    this: QueuePair,
    remote: RemoteMemory,
    expected: bigint,
    desired: bigint,
    options?: RequestOptions & Abortable,
  ): Promise<bigint> {
    return this.issue((promises) =>
      promises.withResults().add(this.sends.compareSwap(remote, 0, expected, desired, options), 0, options?.signal),
    );
  }

  /** Sets the aligned uint64 at the start of `remote`, so that no reader sees half of it. */
  atomicWrite(
    this: QueuePair,
    remote: RemoteMemory,
    value: bigint,
    options?: RequestOptions & Abortable,
  ): Promise<void> {
    return this.issue((promises) =>
      promises.add(this.sends.atomicWrite(remote, 0, value, options), 0, options?.signal),
    );
  }

  /** Resolves once earlier writes to `remote` are visible to every reader there, or with `persistent` durable. */
  flush(this: QueuePair, remote: RemoteMemory, options?: FlushOptions & Abortable): Promise<void> {
    return this.issue((promises) =>
      promises.add(this.sends.flush(remote, 0, remote?.length, options), 0, options?.signal),
    );
  }

  /** Opens `window` onto `local` under a new key, which `window.remote()` then gives. */
  bind(
    this: QueuePair<'rc' | 'uc'>,
    window: MemoryWindow,
    local: MemoryRegion | RegionSlice,
    options?: BindOptions & Abortable,
  ): Promise<void> {
    return this.issue((promises) => {
      const part = local instanceof MemoryRegion ? local.slice() : local;
      if (!(part instanceof RegionSlice)) throw typeError('local', 'a region or a slice of one', local);
      const control = this.sends.bind(window, part.region, part.offset, part.length, options);
      return window.during('bind', promises.add(control, 0, options?.signal, local, window));
    });
  }

  /** Revokes a type 2 window's key. The window can then be bound again. */
  invalidate(this: QueuePair<'rc' | 'uc'>, window: MemoryWindow, options?: RequestOptions & Abortable): Promise<void> {
    return this.issue((promises) => {
      const control = this.sends.invalidate(window, options);
      return window.during('invalidate', promises.add(control, 0, options?.signal, undefined, window));
    });
  }

  private get promises(): PromisedSends {
    return this.promisedSends ?? manualModeError();
  }

  /** A send, write or read that is not plain. It does without `issue`, to spare the closure. */
  private transfer(
    operation: Operation,
    local: LocalMemory,
    remote: RemoteMemory | undefined,
    options: (SendOptions & Abortable) | undefined,
  ): Promise<void> {
    try {
      const { promises, sends } = this;
      const length = sends.local(local);
      const control = sends.transfer(operation, length, remote, 0, options);
      const target = operation === Operation.Send ? options?.to && sends.target : undefined;
      return promises.add(control, length, options?.signal, local, target);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private issue<Result>(add: (promises: PromisedSends) => Promise<Result>): Promise<Result> {
    try {
      return add(this.promises);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private initialize(): void {
    for (const step of initialSteps(this.protectionDomain.device, this.settings)) this.apply(step);
  }
}
