import { constants } from 'node:buffer';
import { types } from 'node:util';
import { markAsUntransferable } from 'node:worker_threads';
import { addon, toRdmaError } from '../../binding';
import { integer, knownOptions, rangeError, typeError } from '../../support';
import { explainPinningFailure, pinning } from '../device/locked-memory';
import { type GivenMemory, MemoryRegion } from '../objects/memory-region';
import type { ProtectionDomain } from '../objects/protection-domain';
import { ACCESS, accessBitsOf, REMOTE_RIGHTS, type RemoteAccess } from './access';

/** How to register memory. The local device may always read and write it. */
export interface RegionOptions extends RemoteAccess {
  /** Lets memory windows be bound to it. */
  windowBinding?: boolean;
  /** Pins nothing: the device faults pages in as it needs them. */
  onDemandPaging?: boolean;
  /** Lets the device reorder its writes to this memory, which is faster on some hosts. Ignored where unknown. */
  relaxedOrdering?: boolean;
}

/** A range of a dma-buf, such as GPU memory. */
export interface Dmabuf {
  /** Its file descriptor. The region holds its own reference. */
  fd: number;
  /** Where the range starts, in bytes. The default is 0. */
  offset?: number;
  /** Its length in bytes. */
  length: number;
}

export interface Registration {
  /** A length to allocate, or the bytes to register. */
  memory: number | DataView;
  length: number;
  given?: GivenMemory;
}

const OPTION_NAMES = [...REMOTE_RIGHTS, 'windowBinding', 'onDemandPaging', 'relaxedOrdering'] as const;

function accessFor(domain: ProtectionDomain, options: RegionOptions): number {
  const access = ACCESS.localWrite | accessBitsOf(knownOptions(options, OPTION_NAMES), OPTION_NAMES);
  const { support } = domain.device;
  if (access & ACCESS.onDemandPaging) support.require('onDemandPaging');
  if (access & ACCESS.remoteFlush) support.require('flush');
  if (access & ACCESS.remoteFlushPersistent) support.require('flushPersistent');
  return access;
}

export function allocation(length: number): Registration {
  return { memory: integer('length', length, 1, constants.MAX_LENGTH), length };
}

/** Begins a transfer and breaks it off: the value is read after the list is checked, and before anything is moved. */
function isTransferable(buffer: ArrayBuffer): boolean {
  const accepted = Symbol();
  const value = {
    get stop(): never {
      throw accepted;
    },
  };
  try {
    structuredClone(value, { transfer: [buffer] });
  } catch (error) {
    return error === accepted;
  }
  return false;
}

export function existingMemory(view: ArrayBufferView | ArrayBufferLike): Registration {
  if (!types.isArrayBufferView(view) && !types.isAnyArrayBuffer(view)) {
    throw typeError('view', 'a Buffer, typed array, DataView or array buffer', view);
  }
  const buffer: ArrayBufferLike & { resizable?: boolean; growable?: boolean } = 'buffer' in view ? view.buffer : view;
  if (buffer.resizable || buffer.growable) throw typeError('the buffer', 'of fixed size, not resizable', buffer);
  if (buffer.byteLength === 0 || view.byteLength === 0) throw rangeError('view', 'neither empty nor detached', view);

  const byteOffset = 'byteOffset' in view ? view.byteOffset : 0;
  const memory = new DataView(buffer, byteOffset, view.byteLength);
  const shared = types.isSharedArrayBuffer(buffer);
  // Node 24 aborts when a WebAssembly memory grows after its buffer was marked; that buffer needs no mark anyway.
  if (!shared && isTransferable(buffer as ArrayBuffer)) markAsUntransferable(buffer);
  const sentinel = shared ? null : new Uint8Array(buffer, 0, 1);
  return { memory, length: memory.byteLength, given: { buffer, byteOffset, sentinel } };
}

export function createRegion(domain: ProtectionDomain, what: Registration, options: RegionOptions): MemoryRegion {
  const access = accessFor(domain, options);
  const handle = pinning(what.length, () => addon().createRegion(domain.lifetime.handle, what.memory, access));
  return new MemoryRegion(domain, handle, what.length, access, what.given);
}

export async function createRegionAsync(
  domain: ProtectionDomain,
  what: Registration,
  options: RegionOptions,
): Promise<MemoryRegion> {
  const access = accessFor(domain, options);
  const handle = await addon()
    .createRegionAsync(domain.lifetime.handle, what.memory, access)
    .catch((error: unknown) => {
      domain.lifetime.assertOpen();
      throw explainPinningFailure(toRdmaError(error), what.length);
    });
  domain.lifetime.assertOpen();
  return new MemoryRegion(domain, handle, what.length, access, what.given);
}

export function createDmabufRegion(domain: ProtectionDomain, dmabuf: Dmabuf, options: RegionOptions): MemoryRegion {
  const fd = integer('fd', knownOptions(dmabuf, ['fd', 'offset', 'length']).fd, 0, 2 ** 31 - 1);
  const offset = integer('offset', dmabuf.offset ?? 0, 0);
  const length = integer('length', dmabuf.length, 1);
  const access = accessFor(domain, options);
  domain.device.support.require('dmabuf');
  const handle = addon().createDmabufRegion(domain.lifetime.handle, fd, offset, length, access);
  return new MemoryRegion(domain, handle, length, access);
}
