import { addon, type RegionHandle } from '../../binding';
import { RdmaError, stateError } from '../../support';
import { Held, postStaged } from '../resource';
import { ACCESS, REMOTE_RIGHTS } from './access';
import type { GivenMemory } from './existing-memory';
import { RemoteMemory } from './remote-memory';

function explainingBusy(close: () => void): void {
  try {
    close();
  } catch (error) {
    if ((error as RdmaError).code !== 'EBUSY') throw error;
    throw new RdmaError(
      'ERR_RDMA_BUSY',
      'A shared receive queue has receives on this region, and they cannot be recalled. Close it first.',
    );
  }
}

/** What stands behind a MemoryRegion. */
export class Registration extends Held<RegionHandle> {
  /** The domain, while the short path can take it: one comparison checks all of that. */
  plainIn: object | null;
  /** For a buffer that can be detached, a view that then becomes empty. */
  readonly sentinel: Uint8Array | null;
  readonly inHostMemory: boolean;
  /** Where it starts in its buffer. */
  readonly start: number;
  private readonly memory: ArrayBufferLike | undefined;
  private handedOut = false;
  private deregistered: Promise<boolean> | undefined = undefined;

  constructor(
    domain: object,
    handle: RegionHandle,
    readonly length: number,
    readonly access: number,
    given?: GivenMemory,
  ) {
    super('memory region', domain, handle);
    this.memory = given?.buffer ?? handle.buffer;
    this.start = given?.byteOffset ?? 0;
    this.sentinel = given?.sentinel ?? null;
    this.inHostMemory = this.memory !== undefined;
    this.plainIn = this.inHostMemory && this.writable ? domain : null;
    if (access & ACCESS.windowBinding || REMOTE_RIGHTS.some((name) => access & ACCESS[name])) this.lifetime.pin();
  }

  get writable(): boolean {
    return (this.access & ACCESS.localWrite) !== 0;
  }

  get buffer(): ArrayBufferLike {
    if (this.memory === undefined)
      throw stateError('A dma-buf or a mapped file has no buffer, since only the device can safely reach it.');
    this.handOut();
    return this.memory;
  }

  remote(start: number, length: number): RemoteMemory {
    const { address, key } = this.lifetime.handle;
    this.handOut();
    return new RemoteMemory({ address: address + BigInt(start), key, length });
  }

  close(): void {
    explainingBusy(() => this.lifetime.close());
  }

  async closeAsync(): Promise<void> {
    if (!this.lifetime.closed) {
      const { handle } = this.lifetime;
      postStaged();
      explainingBusy(() => addon().postponeDeregistration(handle));
      this.lifetime.close();
      this.deregistered = addon().deregisterAsync(handle);
    }
    if ((await this.deregistered) !== false) return;
    throw new RdmaError(
      'ERR_RDMA_BUSY',
      'The driver refused to deregister the region, so its key may still work. Close the queue pairs of its domain.',
    );
  }

  override assertUsableIn(domain: object): void {
    super.assertUsableIn(domain);
    if (this.sentinel?.length !== 0) return;
    throw stateError(
      "The region's buffer has been detached. Close the region; allocate() gives memory that is safe from this.",
    );
  }

  protected override onClosed(): void {
    this.plainIn = null;
  }

  private handOut(): void {
    if (!this.handedOut && !this.lifetime.closed) addon().handOut(this.lifetime.handle);
    this.handedOut = true;
  }
}
