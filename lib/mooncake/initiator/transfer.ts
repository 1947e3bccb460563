import { RdmaError } from '../../support';
import { BaseTransfer, type Plan, type Slice } from '../../transfer';
import { RemoteMemory } from '../../verbs';
import type { DescribedBuffer } from '../wire';
import type { Directory } from './directory';

/** Whoever has a transfer at the moment. */
export interface TransferOwner {
  halt(transfer: Transfer): void;
}

/** A transfer to or from a target, whose plan counts from `address`. */
export class Transfer extends BaseTransfer {
  /** How many of its slices are in flight. */
  flying = 0;
  /** Absent while it waits for a connection or a descriptor. */
  owner: TransferOwner | undefined = undefined;
  /** The buffer of its first bytes. */
  firstBuffer: DescribedBuffer | undefined = undefined;
  /** Present if it has bytes in further buffers. */
  private directory: Directory | undefined = undefined;
  /** Those of the first buffer, by the places of the target's devices. */
  private readonly keys: RemoteMemory[] = [];

  /** It is among `siblings` until it has settled. */
  constructor(
    plan: Plan,
    private readonly address: bigint,
    private readonly siblings: Set<Transfer>,
  ) {
    super(plan);
    siblings.add(this);
  }

  override settle(): void {
    this.siblings.delete(this);
    super.settle();
  }

  halt(reason: Error): void {
    if (!this.noteError(reason)) return;
    if (this.owner === undefined) this.settle();
    else this.owner.halt(this);
  }

  /** Finds its buffers, and gives the error if one is missing. */
  locate(directory: Directory): Error | undefined {
    this.firstBuffer = this.directory = undefined;
    for (const { offset, length } of this.plan.extents) {
      if (length === 0) continue;
      const start = this.address + BigInt(offset);
      const buffer = directory.find(start, length);
      if (buffer === undefined) {
        const message = `No one buffer of ${directory.descriptor.name} has the ${length} bytes at 0x${start.toString(16)}. Its \`buffers\` lists those that it has registered.`;
        return new RdmaError('EFAULT', message);
      }
      this.firstBuffer ??= buffer;
      if (buffer !== this.firstBuffer) this.directory = directory;
    }
    return undefined;
  }

  keyFor({ remoteStart, bytes }: Slice, device: number): RemoteMemory {
    const { directory, firstBuffer } = this;
    if (directory === undefined) return (this.keys[device] ??= this.keyOf(firstBuffer, device));
    return this.keyOf(directory.find(this.address + BigInt(remoteStart), bytes), device);
  }

  private keyOf(buffer: DescribedBuffer | undefined, device: number): RemoteMemory {
    const key = (buffer as DescribedBuffer).keys[device];
    return new RemoteMemory({ address: this.address, key, length: this.plan.remoteEnd });
  }
}
