import { addon } from '../../binding';
import {
  allocation,
  createDmabufRegion,
  createRegion,
  createRegionAsync,
  type Dmabuf,
  existingMemory,
  type RegionOptions,
} from '../memory/registration';
import type { QueuePairOptions, QueuePairType } from '../queue-pair/settings';
import { Lifetime } from '../resource/lifetime';
import { Resource } from '../resource/resource';
import { AddressHandle, type AddressHandleOptions, type DatagramAddress } from './address-handle';
import type { Device } from './device';
import type { MemoryRegion } from './memory-region';
import { MemoryWindow, type MemoryWindowOptions } from './memory-window';
import { QueuePair } from './queue-pair';
import { SharedReceiveQueue, type SharedReceiveQueueOptions } from './shared-receive-queue';

/** A set of regions and queue pairs that may be used together. */
export class ProtectionDomain extends Resource {
  /** The handle that created it. */
  readonly device: Device;
  /** @internal */
  readonly lifetime: Lifetime;

  /** @internal */
  constructor(device: Device) {
    super();
    this.device = device;
    this.lifetime = new Lifetime('protection domain', addon().createProtectionDomain(device.lifetime.handle), {});
  }

  /** Allocates and registers `length` zeroed, page-aligned bytes. */
  allocate(length: number, options: RegionOptions = {}): MemoryRegion {
    return createRegion(this, allocation(length), options);
  }

  /** The same as `allocate`, but pins the pages off the event loop. */
  async allocateAsync(length: number, options: RegionOptions = {}): Promise<MemoryRegion> {
    return createRegionAsync(this, allocation(length), options);
  }

  /**
   * Registers exactly the bytes of a view, and marks its buffer untransferable. Before Node 24 a plain ArrayBuffer can
   * be detached all the same, so give peers access only to `allocate`d memory or a SharedArrayBuffer.
   */
  register(view: ArrayBufferView | ArrayBufferLike, options: RegionOptions = {}): MemoryRegion {
    return createRegion(this, existingMemory(view), options);
  }

  /** The same as `register`, but pins the pages off the event loop. */
  async registerAsync(view: ArrayBufferView | ArrayBufferLike, options: RegionOptions = {}): Promise<MemoryRegion> {
    return createRegionAsync(this, existingMemory(view), options);
  }

  /** Registers a dma-buf, such as GPU memory. The region has no `buffer`. */
  registerDmabuf(dmabuf: Dmabuf, options: RegionOptions = {}): MemoryRegion {
    return createDmabufRegion(this, dmabuf, options);
  }

  /** Creates a queue pair. It takes receives at once; a `ud` one can send at once too. */
  createQueuePair<Type extends QueuePairType = 'rc'>(options: QueuePairOptions<Type> = {}): QueuePair<Type> {
    return QueuePair.create(this, options);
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
    return AddressHandle.create(this, destination, options);
  }
}
