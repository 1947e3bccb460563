import { addon, type RegionHandle } from '../../binding';
import { stateError } from '../../support';
import { Held } from '../resource';
import { ACCESS, REMOTE_RIGHTS } from './access';
import type { GivenMemory } from './existing-memory';
import { RemoteMemory } from './remote-memory';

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
    this.plainIn = this.inHostMemory ? domain : null;
    if (access & ACCESS.windowBinding || REMOTE_RIGHTS.some((name) => access & ACCESS[name])) this.lifetime.pin();
  }

  get buffer(): ArrayBufferLike {
    if (this.memory === undefined) throw stateError('A dma-buf region is not in host memory, so it has no buffer.');
    this.handOut();
    return this.memory;
  }

  remote(start: number, length: number): RemoteMemory {
    const { address, key } = this.lifetime.handle;
    this.handOut();
    return new RemoteMemory({ address: address + BigInt(start), key, length });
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
