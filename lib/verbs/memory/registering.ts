import { constants } from 'node:buffer';
import { addon, toRdmaError } from '../../binding';
import { handledIf, integer, knownOptions } from '../../support';
import { type Domain, explainPinningFailure, pinning } from '../device';
import { ACCESS, accessBitsOf, REMOTE_RIGHTS, type RemoteAccess } from './access';
import { existingMemory, type GivenMemory } from './existing-memory';
import { Registration } from './registration';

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

/** Memory to register, with all that was said about it read and checked. */
export interface Plan {
  length: number;
  access: number;
  given?: GivenMemory;
}

const OPTION_NAMES = [...REMOTE_RIGHTS, 'windowBinding', 'onDemandPaging', 'relaxedOrdering'] as const;

function accessFor(domain: Domain, options: RegionOptions): number {
  const access = ACCESS.localWrite | accessBitsOf(knownOptions(options, OPTION_NAMES), OPTION_NAMES);
  const { support } = domain.device;
  if (access & ACCESS.onDemandPaging) support.require('onDemandPaging');
  if (access & ACCESS.remoteFlush) support.require('flush');
  if (access & ACCESS.remoteFlushPersistent) support.require('flushPersistent');
  return access;
}

export function planAllocation(domain: Domain, length: number, options: RegionOptions): Plan {
  return { length: integer('length', length, 1, constants.MAX_LENGTH), access: accessFor(domain, options) };
}

export function planRegistration(
  domain: Domain,
  view: ArrayBufferView | ArrayBufferLike,
  options: RegionOptions,
): Plan {
  // The options first: a call that fails must not have marked the buffer, and a getter could detach it.
  const access = accessFor(domain, options);
  const given = existingMemory(view);
  return { length: given.length, access, given };
}

export function register(domain: Domain, { length, access, given }: Plan): Registration {
  const handle = pinning(length, () => addon().createRegion(domain.lifetime.handle, given?.view ?? length, access));
  return new Registration(domain, handle, length, access, given);
}

/** The same, off the event loop. It never throws, and `wrap` makes the promise's result. */
export function registerAsync<Result>(
  domain: Domain,
  makePlan: () => Plan,
  wrap: (registration: Registration) => Result,
): Promise<Result> {
  let begun = false;
  const run = async (): Promise<Result> => {
    const { length, access, given } = makePlan();
    const pinned = addon().createRegionAsync(domain.lifetime.handle, given?.view ?? length, access);
    begun = true;
    const handle = await pinned.catch((error: unknown) => {
      domain.lifetime.assertOpen();
      throw explainPinningFailure(toRdmaError(error), length);
    });
    domain.lifetime.assertOpen();
    return wrap(new Registration(domain, handle, length, access, given));
  };
  return handledIf(run(), () => begun && domain.lifetime.closed);
}

export function registerDmabuf(domain: Domain, given: Dmabuf, options: RegionOptions): Registration {
  const dmabuf = knownOptions(given, ['fd', 'offset', 'length']);
  const fd = integer('fd', dmabuf.fd, 0, 2 ** 31 - 1);
  const offset = integer('offset', dmabuf.offset ?? 0, 0);
  const length = integer('length', dmabuf.length, 1);
  const access = accessFor(domain, options);
  domain.device.support.require('dmabuf');
  const handle = addon().createDmabufRegion(domain.lifetime.handle, fd, offset, length, access);
  return new Registration(domain, handle, length, access);
}
