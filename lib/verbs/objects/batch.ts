import { Control, Operation } from '../../binding';
import { flag, inspectAs, integer, MAX_UINT32, object } from '../../support';
import type { DatagramAddress } from '../address';
import type { QueuePairType } from '../device';
import type { RemoteMemory } from '../memory';
import {
  ATOMIC_BYTES,
  type BindOptions,
  type FlushOptions,
  type OperationRow,
  OPERATIONS,
  Request,
  type RequestOptions,
  type SendQueue,
  type Signaling,
  type WorkQueue,
  type WriteOptions,
} from '../requests';
import { postStagedReceives } from '../resource';
import type { AddressHandle } from './address-handle';
import type { LocalMemory, MemoryRegion } from './memory-region';
import type { MemoryWindow } from './memory-window';

/** Options of a send. */
export interface SendOptions extends WriteOptions {
  /** The key of a type 2 window of the peer's, which this revokes. It cannot go with `immediate`. */
  invalidate?: number;
  /** Where a datagram goes. The handles of the last 256 plain addresses are kept. */
  to?: AddressHandle | DatagramAddress;
}

/** Scatter and gather in a batch. */
export interface Segments {
  /** Memory that follows the request's first range. */
  extraSegments?: LocalMemory;
}

/** The signaling bit for options that ask for nothing else, and otherwise -1. */
function plainControl(options: SendOptions & Signaling & Segments): number {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) return -1;
  const { fence, solicited, inline, immediate, invalidate, to, extraSegments, signaled = true } = options;
  if (fence !== undefined || solicited !== undefined || inline !== undefined || immediate !== undefined) return -1;
  if (invalidate !== undefined || to !== undefined || extraSegments !== undefined) return -1;
  return signaled === true ? Control.Signaled : signaled === false ? 0 : -1;
}

function gather(row: OperationRow, region: MemoryRegion, offset: number, length: number, options?: Segments): Request {
  const request = Request.of(row).addRange(region, offset, length);
  const extra = options === undefined ? undefined : object('options', options).extraSegments;
  return extra === undefined ? request : request.addLocal(extra);
}

function stage(queue: WorkQueue, request: Request, id: number): void {
  if (!queue.hasRoom) throw queue.noRoomError();
  if (typeof id !== 'number' || id >>> 0 !== id) integer('id', id, 0, MAX_UINT32);
  queue.check(request);
  queue.stage(request, id);
  Request.release(request);
}

/** Stages receives without allocating, until `post`. A call that throws stages nothing. */
export class ReceiveBatch {
  /** @internal */
  protected readonly receives: WorkQueue;

  static {
    inspectAs(this, ({ available }) => ({ available }));
  }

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
    if (
      options !== undefined ||
      !this.receives.stagePlain(Operation.Receive, id, region?.registration, offset, bytes!, 0)
    ) {
      this.stageAnyReceive(id, region, offset, length, options);
    }
  }

  private stageAnyReceive(id: number, region?: MemoryRegion, offset = 0, length?: number, options?: Segments): void {
    const request =
      region === undefined && length === undefined
        ? Request.of(OPERATIONS.receive)
        : gather(
            OPERATIONS.receive,
            region!,
            offset,
            length ?? (typeof offset === 'number' ? (region as MemoryRegion)?.length - offset : 0),
            options,
          );
    stage(this.receives, request, id);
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

  static {
    inspectAs(this, ({ type, available, availableReceives }) => ({ type, available, availableReceives }));
  }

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
    if (bits < 0 || !this.sends.stagePlainSend(bits | Operation.Send, id, region?.registration, offset, length)) {
      this.stageTransfer('send', id, region, offset, length, undefined, 0, options);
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
    if (
      bits < 0 ||
      !queue.stagePlainAccess(bits | Operation.Write, id, region?.registration, offset, length, remote, remoteOffset)
    ) {
      this.stageTransfer('write', id, region, offset, length, remote, remoteOffset, options);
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
    if (
      bits < 0 ||
      !queue.stagePlainAccess(bits | Operation.Read, id, region?.registration, offset, length, remote, remoteOffset)
    ) {
      this.stageTransfer('read', id, region, offset, length, remote, remoteOffset, options);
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
    const request = Request.of(OPERATIONS.fetchAdd).addRange(region, offset, ATOMIC_BYTES);
    this.stageAny(request, id, options, remote, remoteOffset, addend);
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
    const request = Request.of(OPERATIONS.compareSwap).addRange(region, offset, ATOMIC_BYTES);
    this.stageAny(request, id, options, remote, remoteOffset, expected, desired);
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
    this.stageAny(Request.of(OPERATIONS.atomicWrite), id, options, remote, remoteOffset, value);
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
    this.stageAny(Request.of(OPERATIONS.flush), id, options, remote, remoteOffset, length);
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
    const request = Request.of(OPERATIONS.bind).addRange(region, offset, length);
    this.stageAny(request, id, options, undefined, 0, window);
  }

  /** Stages the invalidation of a type 2 window. */
  invalidate(this: Batch<'rc' | 'uc'>, id: number, window: MemoryWindow, options?: RequestOptions & Signaling): void {
    this.stageAny(Request.of(OPERATIONS.invalidate), id, options, undefined, 0, window);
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

  private stageTransfer(
    name: 'send' | 'write' | 'read',
    id: number,
    region: MemoryRegion,
    offset: number,
    length: number,
    remote: RemoteMemory | undefined,
    remoteOffset: number,
    options: (Signaling & Segments) | undefined,
  ): void {
    this.stageAny(gather(OPERATIONS[name], region, offset, length, options), id, options, remote, remoteOffset);
  }

  /** The long way. */
  private stageAny(
    request: Request,
    id: number,
    options: Signaling | undefined,
    remote: unknown,
    remoteOffset: unknown,
    first?: unknown,
    second?: unknown,
  ): void {
    request.read(options, remote, remoteOffset, first, second);
    if (flag('signaled', options?.signaled, true)) request.control |= Control.Signaled;
    stage(this.sends, this.sends.address(request), id);
  }
}
