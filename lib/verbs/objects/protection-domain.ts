import { addon, type NativePages } from '../../binding';
import { inspectAs } from '../../support';
import { type AddressHandleOptions, type DatagramAddress, Destination } from '../address';
import type { QueuePairType } from '../device';
import {
  type Dmabuf,
  type MapFileOptions,
  planMapping,
  type Plan,
  planAllocation,
  planRegistration,
  type RegionOptions,
  register,
  registerAsync,
  planDmabuf,
  planOwn,
  type RemoteAccess,
} from '../memory';
import { Lifetime, Resource } from '../resource';
import { AddressHandle } from './address-handle';
import type { Device } from './device';
import { MemoryRegion } from './memory-region';
import { MemoryWindow, type MemoryWindowOptions } from './memory-window';
import { QueuePair } from './queue-pair';
import type { QueuePairOptions } from './queue-pair-base';
import { SharedReceiveQueue, type SharedReceiveQueueOptions } from './shared-receive-queue';

/** A set of regions and queue pairs that may be used together. */
export class ProtectionDomain extends Resource {
  /** The handle that created it. */
  readonly device: Device;
  /** @internal */
  readonly lifetime: Lifetime;

  static {
    inspectAs(this, ({ device, closed }) => ({ device: device.name, closed }));
  }

  /** @internal */
  constructor(device: Device) {
    super();
    this.device = device;
    this.lifetime = new Lifetime('protection domain', addon().createProtectionDomain(device.lifetime.handle), {});
  }

  /** Allocates and registers `length` zeroed, page-aligned bytes. */
  allocate(length: number, options: RegionOptions = {}): MemoryRegion {
    return this.region(planAllocation(this, length, options));
  }

  /** The same as `allocate`, but pins the pages off the event loop. */
  allocateAsync(length: number, options: RegionOptions = {}): Promise<MemoryRegion> {
    return this.regionAsync(() => planAllocation(this, length, options));
  }

  /**
   * Registers exactly the bytes of a view, and marks its buffer untransferable. Before Node 24 a plain ArrayBuffer can
   * be detached all the same, so give peers access only to `allocate`d memory or a SharedArrayBuffer.
   */
  register(view: ArrayBufferView | ArrayBufferLike, options: RegionOptions = {}): MemoryRegion {
    return this.region(planRegistration(this, view, options));
  }

  /** The same as `register`, but pins the pages off the event loop. */
  registerAsync(view: ArrayBufferView | ArrayBufferLike, options: RegionOptions = {}): Promise<MemoryRegion> {
    return this.regionAsync(() => planRegistration(this, view, options));
  }

  /**
   * Registers a file's own pages, read-only, without reading it into the heap. The region has no `buffer`, since a store
   * into it, or a load once the file was truncated, would crash the process.
   */
  mapFile(path: string | URL, options: MapFileOptions = {}): MemoryRegion {
    return this.region(planMapping(this, path, options));
  }

  /** The same as `mapFile`, but reads and pins the pages off the event loop. */
  mapFileAsync(path: string | URL, options: MapFileOptions = {}): Promise<MemoryRegion> {
    return this.regionAsync(() => planMapping(this, path, options));
  }

  /** Registers a dma-buf, such as GPU memory. The region has no `buffer`. */
  registerDmabuf(dmabuf: Dmabuf, options: RegionOptions = {}): MemoryRegion {
    return this.region(planDmabuf(this, dmabuf, options));
  }

  /** The same as `registerDmabuf`, but off the event loop. Keep `fd` open until it has settled. */
  registerDmabufAsync(dmabuf: Dmabuf, options: RegionOptions = {}): Promise<MemoryRegion> {
    return this.regionAsync(() => planDmabuf(this, dmabuf, options));
  }

  /**
   * Registers bytes that the library has made, and leaves their buffer as it is.
   * @internal
   */
  registerOwn(bytes: Uint8Array, pages: NativePages | undefined, access: RemoteAccess): Promise<MemoryRegion> {
    return this.regionAsync(() => planOwn(this, bytes, pages, access));
  }

  /** Creates a queue pair. It takes receives at once; a `ud` one can send at once too. */
  createQueuePair<Type extends QueuePairType = 'rc'>(options: QueuePairOptions<Type> = {}): QueuePair<Type> {
    const queuePair = new QueuePair(this, options);
    try {
      queuePair.engine.initialize();
    } catch (error) {
      queuePair.close();
      throw error;
    }
    return queuePair;
  }

  /** Creates a pool of receives for many queue pairs. */
  createSharedReceiveQueue(options: SharedReceiveQueueOptions = {}): SharedReceiveQueue {
    return new SharedReceiveQueue(this, options);
  }

  /** Creates a memory window, to be bound with a queue pair's `bind`. */
  createMemoryWindow(options: MemoryWindowOptions = {}): MemoryWindow {
    return new MemoryWindow(this, options);
  }

  /** Prepares the way to a datagram queue pair, from its endpoint or a received datagram's sender. */
  createAddressHandle(destination: DatagramAddress, options: AddressHandleOptions = {}): AddressHandle {
    return new AddressHandle(this, Destination.to(this, destination, options));
  }

  private region(plan: Plan): MemoryRegion {
    return new MemoryRegion(this, register(this, plan));
  }

  private regionAsync(makePlan: () => Plan): Promise<MemoryRegion> {
    return registerAsync(this, makePlan, (registration) => new MemoryRegion(this, registration));
  }
}
