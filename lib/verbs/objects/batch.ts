import { Control, Operation } from '../../binding';
import { flag, integer, MAX_UINT32, object } from '../../support';
import type { RemoteMemory } from '../memory/remote-memory';
import { postStagedReceives } from '../promises/scheduler';
import type { QueuePairType } from '../queue-pair/settings';
import type {
  BindOptions,
  FlushOptions,
  RequestOptions,
  Segments,
  SendOptions,
  Signaling,
  WriteOptions,
} from '../requests/options';
import { ATOMIC_BYTES, type SendQueue } from '../requests/send-queue';
import { NO_MEMORY, type WorkQueue } from '../requests/work-queue';
import type { LocalMemory, MemoryRegion } from './memory-region';
import type { MemoryWindow } from './memory-window';

function begin(queue: WorkQueue, id: number): void {
  if (!queue.hasRoom) throw queue.noRoomError();
  if (typeof id !== 'number' || id >>> 0 !== id) integer('id', id, 0, MAX_UINT32);
}

function beginAtomic(queue: WorkQueue, id: number, region: MemoryRegion, offset: number): void {
  begin(queue, id);
  queue.range(region, offset, ATOMIC_BYTES);
  queue.sink();
}

function gather(queue: WorkQueue, region: MemoryRegion, offset: number, length: number, options?: Segments): number {
  queue.range(region, offset, length);
  if (options === undefined || object('options', options).extraSegments === undefined) return length;
  return queue.append(options.extraSegments as LocalMemory, length);
}

function signalingOf(options: Signaling | undefined): number {
  return options === undefined || flag('signaled', options.signaled, true) ? Control.Signaled : 0;
}

/** The signaling bit for options that ask for nothing else, and otherwise -1. */
function plainControl(options: SendOptions & Signaling & Segments): number {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) return -1;
  const { fence, solicited, inline, immediate, invalidate, to, extraSegments, signaled = true } = options;
  if (fence !== undefined || solicited !== undefined || inline !== undefined || immediate !== undefined) return -1;
  if (invalidate !== undefined || to !== undefined || extraSegments !== undefined) return -1;
  return signaled === true ? Control.Signaled : signaled === false ? 0 : -1;
}

/** Stages a send, write or read that is not plain, or says what is wrong with it. */
function stageAny(
  queue: SendQueue,
  operation: Operation,
  id: number,
  region: MemoryRegion,
  offset: number,
  length: number,
  remote: RemoteMemory | undefined,
  remoteOffset: number,
  options: (SendOptions & Signaling & Segments) | undefined,
): void {
  begin(queue, id);
  const total = gather(queue, region, offset, length, options);
  queue.commit(queue.transfer(operation, total, remote, remoteOffset, options) | signalingOf(options), id);
}

/** Stages receives without allocating, until `post`. A call that throws stages nothing. */
export class ReceiveBatch {
  /** @internal */
  protected readonly receives: WorkQueue;

  /** @internal */
  constructor(receives: WorkQueue) {
    this.receives = receives;
  }

  /** How many more receives fit. Polling their completions makes room. */
  get available(): number {
    return this.receives.depth - this.receives.outstanding;
  }

  /** Stages a receive. One without a region serves a write with immediate data, or an empty message. */
  receive(id: number, region?: MemoryRegion, offset = 0, length?: number, options?: Segments): void {
    const bytes = length === undefined && offset === 0 ? region?.length : length;
    if (options !== undefined || !this.receives.stagePlain(Operation.Receive, id, region!, offset, bytes!, 0)) {
      this.stageAnyReceive(id, region, offset, length, options);
    }
  }

  private stageAnyReceive(id: number, region?: MemoryRegion, offset = 0, length?: number, options?: Segments): void {
    const queue = this.receives;
    begin(queue, id);
    if (region === undefined && length === undefined) queue.local(NO_MEMORY);
    else gather(queue, region as MemoryRegion, offset, length ?? (region as MemoryRegion)?.length - offset, options);
    queue.commit(queue.receive(), id);
  }

  /** Posts what is staged. What the driver refuses comes back as failed completions. */
  post(): void {
    if (this.receives.staged === 0) return;
    if (this.receives.refusal !== undefined) throw this.receives.refusal();
    this.receives.post();
  }
}

/** Stages a queue pair's requests without allocating, until `post`. IDs are uint32, and come back in completions. */
export class Batch<Type extends QueuePairType = 'rc'> extends ReceiveBatch {
  /** The type of its queue pair. */
  readonly type: Type;
  private readonly sends: SendQueue;

  /** @internal */
  constructor(type: Type, sends: SendQueue, receives: WorkQueue) {
    super(receives);
    this.type = type;
    this.sends = sends;
  }

  /** How many more requests other than receives fit. Polling their completions makes room. */
  override get available(): number {
    return this.sends.depth - this.sends.outstanding;
  }

  /** How many more receives fit. */
  get availableReceives(): number {
    return this.receives.depth - this.receives.outstanding;
  }

  /** Stages a send. */
  send(
    id: number,
    region: MemoryRegion,
    offset: number,
    length: number,
    options?: SendOptions & Signaling & Segments,
  ): void {
    const bits = options === undefined ? Control.Signaled : plainControl(options);
    if (bits < 0 || !this.sends.stagePlainSend(bits | Operation.Send, id, region, offset, length)) {
      stageAny(this.sends, Operation.Send, id, region, offset, length, undefined, 0, options);
    }
  }

  /** Stages a write to `remoteOffset` within `remote`. */
  write(
    this: Batch<'rc' | 'uc'>,
    id: number,
    region: MemoryRegion,
    offset: number,
    length: number,
    remote: RemoteMemory,
    remoteOffset = 0,
    options?: WriteOptions & Signaling & Segments,
  ): void {
    const bits = options === undefined ? Control.Signaled : plainControl(options);
    const queue = this.sends;
    if (bits < 0 || !queue.stagePlainAccess(bits | Operation.Write, id, region, offset, length, remote, remoteOffset)) {
      stageAny(queue, Operation.Write, id, region, offset, length, remote, remoteOffset, options);
    }
  }

  /** Stages a read from `remoteOffset` within `remote`. */
  read(
    this: Batch,
    id: number,
    region: MemoryRegion,
    offset: number,
    length: number,
    remote: RemoteMemory,
    remoteOffset = 0,
    options?: RequestOptions & Signaling & Segments,
  ): void {
    const bits = options === undefined ? Control.Signaled : plainControl(options);
    const queue = this.sends;
    if (bits < 0 || !queue.stagePlainAccess(bits | Operation.Read, id, region, offset, length, remote, remoteOffset)) {
      stageAny(queue, Operation.Read, id, region, offset, length, remote, remoteOffset, options);
    }
  }

  /** Stages a fetch-and-add. The old value lands in the 8 bytes at `offset` in `region`. */
  fetchAdd(
    this: Batch,
    id: number,
    region: MemoryRegion,
    offset: number,
    remote: RemoteMemory,
    remoteOffset: number,
    addend: bigint,
    options?: RequestOptions & Signaling,
  ): void {
    const queue = this.sends;
    beginAtomic(queue, id, region, offset);
    queue.commit(queue.fetchAdd(remote, remoteOffset, addend, options) | signalingOf(options), id);
  }

  /** Stages a compare-and-swap. The old value lands in the 8 bytes at `offset` in `region`. */
  compareSwap(
    this: Batch,
    id: number,
    region: MemoryRegion,
    offset: number,
    remote: RemoteMemory,
    remoteOffset: number,
    expected: bigint,
    desired: bigint,
    options?: RequestOptions & Signaling,
  ): void {
    const queue = this.sends;
    beginAtomic(queue, id, region, offset);
    queue.commit(queue.compareSwap(remote, remoteOffset, expected, desired, options) | signalingOf(options), id);
  }

  /** Stages an atomic write. */
  atomicWrite(
    this: Batch,
    id: number,
    remote: RemoteMemory,
    remoteOffset: number,
    value: bigint,
    options?: RequestOptions & Signaling,
  ): void {
    begin(this.sends, id);
    this.sends.commit(this.sends.atomicWrite(remote, remoteOffset, value, options) | signalingOf(options), id);
  }

  /** Stages a flush of `length` bytes from `remoteOffset` within `remote`. */
  flush(
    this: Batch,
    id: number,
    remote: RemoteMemory,
    remoteOffset: number,
    length: number,
    options?: FlushOptions & Signaling,
  ): void {
    begin(this.sends, id);
    this.sends.commit(this.sends.flush(remote, remoteOffset, length, options) | signalingOf(options), id);
  }

  /** Stages a bind. The window has its new key once the completion has been polled. */
  bind(
    this: Batch<'rc' | 'uc'>,
    id: number,
    window: MemoryWindow,
    region: MemoryRegion,
    offset: number,
    length: number,
    options?: BindOptions & Signaling,
  ): void {
    begin(this.sends, id);
    this.sends.commit(signalingOf(options) | this.sends.bind(window, region, offset, length, options), id);
  }

  /** Stages the invalidation of a type 2 window. */
  invalidate(this: Batch<'rc' | 'uc'>, id: number, window: MemoryWindow, options?: RequestOptions & Signaling): void {
    begin(this.sends, id);
    this.sends.commit(this.sends.invalidate(window, options) | signalingOf(options), id);
  }

  /** Posts the staged receives, and then the rest. What the driver refuses comes back as failed completions. */
  override post(): void {
    const { sends } = this;
    super.post();
    if (sends.staged === 0) return;
    if (sends.refusal !== undefined) throw sends.refusal();
    postStagedReceives();
    sends.post();
  }
}
