import { addon } from '../../binding';
import { flag, inspectAs, knownOptions, rangeError, stateError, typeError } from '../../support';
import { ACCESS, lengthOfRange, type Registration, type RemoteMemory } from '../memory';
import { type Lifetime, Resource } from '../resource';
import type { ProtectionDomain } from './protection-domain';

/** The longest range that one scatter-gather entry covers. */
const MAX_SEGMENT_BYTES = 2 ** 31;

/** A part of a region. It copies nothing. */
export class RegionSlice {
  /** The region that it is part of. */
  readonly region: MemoryRegion;
  /** Where it starts in the region, in bytes. */
  readonly offset: number;
  /** Its length in bytes. */
  readonly length: number;

  static {
    inspectAs(this, ({ offset, length, region }) => ({ offset, length, region }));
  }

  private constructor(region: MemoryRegion, offset: number, length: number) {
    this.region = region;
    this.offset = offset;
    this.length = length;
  }

  /** @internal */
  static of(region: MemoryRegion, offset: number, length: number): RegionSlice {
    return new RegionSlice(region, offset, length);
  }

  /** Its bytes, shared with the region. */
  get buffer(): Buffer {
    return this.region.bytes(this.offset, this.length);
  }

  /** A part of this part, in bytes from its start. It never clamps. */
  slice(start = 0, end = this.length): RegionSlice {
    return new RegionSlice(this.region, this.offset + start, lengthOfRange(start, end, this.length));
  }

  /** What a peer needs to reach this part. The key opens the whole region; a window opens less. */
  remote(start = 0, end = this.length): RemoteMemory {
    lengthOfRange(start, end, this.length);
    return this.region.remote(this.offset + start, this.offset + end);
  }
}

/** The local side of an operation. An array is gathered from, or scattered to, in order. */
export type LocalMemory = MemoryRegion | RegionSlice | readonly (MemoryRegion | RegionSlice)[];

/** The constructor of a typed array, or `DataView`. */
export interface ViewConstructor<View> {
  /** Makes a view of `length` elements. */
  new (buffer: ArrayBuffer, byteOffset: number, length: number): View;
  /** The size of an element. */
  readonly BYTES_PER_ELEMENT?: number;
}

/** Registered memory, from a protection domain's `allocate` or `register`. */
export class MemoryRegion extends Resource {
  /** The domain that it belongs to. */
  readonly protectionDomain: ProtectionDomain;
  /** Its length in bytes. */
  readonly length: number;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly registration: Registration;
  private whole: Buffer | undefined = undefined;

  static {
    inspectAs(this, ({ length, closed }) => ({ length, closed }));
  }

  /** @internal */
  constructor(domain: ProtectionDomain, registration: Registration) {
    super();
    this.protectionDomain = domain;
    this.length = registration.length;
    this.lifetime = registration.lifetime;
    this.registration = registration;
  }

  /**
   * With `offset`, lets a request read a region as the slice that covers it.
   * @internal
   */
  get region(): this {
    return this;
  }

  /** @internal */
  get offset(): number {
    return 0;
  }

  /** Its bytes. They stay readable and writable after it is closed. */
  get buffer(): Buffer {
    return (this.whole ??= this.bytes(0, this.length));
  }

  /** A part of it, in bytes from its start. It never copies or clamps. */
  slice(start = 0, end = this.length): RegionSlice {
    return RegionSlice.of(this, start, lengthOfRange(start, end, this.length));
  }

  /** What a peer needs to reach it, or a part of it. The key opens the whole region; a window opens less. */
  remote(start = 0, end = this.length): RemoteMemory {
    return this.registration.remote(start, lengthOfRange(start, end, this.length));
  }

  /** A typed array or DataView that shares its memory, or the part from `start` to `end` in bytes. */
  view<View>(type: ViewConstructor<View>, start = 0, end = this.length): View {
    if (typeof type !== 'function') throw typeError('type', 'a typed array constructor or DataView', type);
    const size = type.BYTES_PER_ELEMENT ?? 1;
    const length = lengthOfRange(start, end, this.length);
    if (length % size !== 0) throw rangeError('the length', `a multiple of ${size} for ${type.name}`, length);
    return new type(this.registration.buffer as ArrayBuffer, this.registration.start + start, length / size);
  }

  /** Asks the device to fault in pages of an `onDemandPaging` region ahead of use. It is a hint, and does not wait. */
  prefetch(start = 0, end = this.length, options: { write?: boolean } = {}): void {
    lengthOfRange(start, end, this.length);
    const write = flag('write', knownOptions(options, ['write']).write);
    this.protectionDomain.device.support.require('onDemandPaging');
    if (!(this.registration.access & ACCESS.onDemandPaging))
      throw stateError('Only a region with { onDemandPaging: true } can prefetch.');
    for (let offset = start; offset < end; offset += MAX_SEGMENT_BYTES) {
      addon().prefetch(this.lifetime.handle, offset, Math.min(end - offset, MAX_SEGMENT_BYTES), write);
    }
  }

  /**
   * Revokes it at once: its windows close, and a queue pair that still has work on it fails first. It throws
   * `ERR_RDMA_BUSY` while a shared receive queue has receives on it.
   */
  override close(): void {
    this.registration.close();
  }

  /** The same as `close`, but unpins the pages off the event loop. Its key works until this resolves. */
  closeAsync(): Promise<void> {
    return this.registration.closeAsync();
  }

  /** @internal */
  bytes(offset: number, length: number): Buffer {
    return Buffer.from(this.registration.buffer, this.registration.start + offset, length);
  }
}
