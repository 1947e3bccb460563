import { constants } from 'node:buffer';
import { closeSync, constants as fileConstants, fstatSync, openSync } from 'node:fs';
import { addon, Backing, type Handle, type NativePages, type RegionArguments, toRdmaError } from '../../binding';
import {
  flag,
  handledIf,
  integer,
  knownOptions,
  rangeError,
  type RdmaError,
  systemError,
  typeError,
} from '../../support';
import { type Domain, explainPinningFailure } from '../device';
import { ACCESS, accessBitsOf, REMOTE_RIGHTS, type RemoteAccess } from './access';
import { existingMemory, type GivenMemory } from './existing-memory';
import { Registration } from './registration';

/** How to register memory. The local device may read it, and unless it is `readOnly` write it. */
export interface RegionOptions extends RemoteAccess {
  /** Lets memory windows be bound to it. */
  windowBinding?: boolean;
  /** Pins nothing: the device faults pages in as it needs them. */
  onDemandPaging?: boolean;
  /** Lets the device reorder its writes to this memory, which is faster on some hosts. Ignored where unknown. */
  relaxedOrdering?: boolean;
  /** For memory that cannot be written, such as a file's mapping. It can be sent, written from, and read by a peer. */
  readOnly?: boolean;
  /** For `allocate`: huge pages, which a card translates faster. Reserved ones if there are enough, else transparent. */
  hugePages?: boolean;
}

/** Options of `mapFile`. */
export interface MapFileOptions extends Pick<
  RegionOptions,
  'remoteRead' | 'windowBinding' | 'onDemandPaging' | 'relaxedOrdering'
> {
  /** Where in the file the region starts, in bytes. The default is 0. */
  start?: number;
  /** Where it ends. The default is the file's end. */
  end?: number;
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
  /** What the addon takes. */
  arguments: RegionArguments;
  /** The descriptor of a file, which is open until the plan has been carried out. */
  file?: number;
  /** That of a dma-buf, which is the user's. */
  dmabuf?: number;
}

const ACCESS_OPTIONS = [...REMOTE_RIGHTS, 'windowBinding', 'onDemandPaging', 'relaxedOrdering'] as const;
const OPTION_NAMES = [...ACCESS_OPTIONS, 'readOnly'];

function accessFor({ device: { support } }: Domain, options: RegionOptions): number {
  const access = accessBitsOf(options, ACCESS_OPTIONS);
  if (access & ACCESS.onDemandPaging) support.require('onDemandPaging');
  if (access & ACCESS.remoteFlush) support.require('flush');
  if (access & ACCESS.remoteFlushPersistent) support.require('flushPersistent');
  if (!flag('readOnly', options.readOnly)) return access | ACCESS.localWrite;
  const writing = REMOTE_RIGHTS.find((name) => name !== 'remoteRead' && access & ACCESS[name]);
  if (writing !== undefined) throw typeError(writing, 'absent with readOnly', true);
  return access;
}

export function planAllocation(domain: Domain, length: number, given: RegionOptions): Plan {
  integer('length', length, 1, constants.MAX_LENGTH);
  const options = knownOptions(given, [...OPTION_NAMES, 'hugePages']);
  const backing = flag('hugePages', options.hugePages) ? Backing.HugePages : Backing.Pages;
  const access = accessFor(domain, options);
  return { length, access, arguments: [length, access, backing] };
}

export function planRegistration(
  domain: Domain,
  view: ArrayBufferView | ArrayBufferLike,
  options: RegionOptions,
): Plan {
  // The options first: a call that fails must not have marked the buffer, and a getter could detach it.
  const access = accessFor(domain, knownOptions(options, OPTION_NAMES));
  const given = existingMemory(view);
  return { length: given.length, access, given, arguments: [given.view, access] };
}

/** For bytes that the library has made: `pages`, or else a buffer that no user's code can see or detach meanwhile. */
export function planOwn(
  domain: Domain,
  bytes: Uint8Array,
  pages: NativePages | undefined,
  options: RemoteAccess,
): Plan {
  const { buffer, byteOffset, length } = bytes;
  const access = accessFor(domain, options);
  const view = new DataView(buffer, byteOffset, length);
  const given = { view, buffer, byteOffset, length, sentinel: null };
  return {
    length,
    access,
    given,
    arguments: pages === undefined ? [view, access] : [pages.handle, access, byteOffset, length],
  };
}

export function planDmabuf(domain: Domain, given: Dmabuf, options: RegionOptions): Plan {
  const dmabuf = knownOptions(given, ['fd', 'offset', 'length']);
  const fd = integer('fd', dmabuf.fd, 0, 2 ** 31 - 1);
  const offset = integer('offset', dmabuf.offset ?? 0, 0);
  const length = integer('length', dmabuf.length, 1);
  const access = accessFor(domain, knownOptions(options, OPTION_NAMES));
  domain.device.support.require('dmabuf');
  return { length, access, dmabuf: fd, arguments: [length, access, Backing.Dmabuf, fd, offset] };
}

export function planMapping(domain: Domain, path: string | URL, given: MapFileOptions): Plan {
  const options = knownOptions(given, [
    'start',
    'end',
    'remoteRead',
    'windowBinding',
    'onDemandPaging',
    'relaxedOrdering',
  ]);
  const access = accessFor(domain, { ...options, readOnly: true });
  // Opening a FIFO would otherwise wait for a writer.
  const fd = openSync(path, fileConstants.O_RDONLY | fileConstants.O_NONBLOCK);
  try {
    const status = fstatSync(fd);
    if (!status.isFile() || status.size === 0)
      throw rangeError('path', 'that of a regular file that is not empty', path);
    const offset = integer('start', options.start ?? 0, 0, status.size - 1);
    const length = integer('end', options.end ?? status.size, offset + 1, status.size) - offset;
    return { length, access, file: fd, arguments: [length, access, Backing.File, fd, offset] };
  } catch (error) {
    closeSync(fd);
    throw error;
  }
}

/** The addon maps a file at once, even when it pins it later. */
function begin<Result>(
  domain: Domain,
  plan: Plan,
  create: (domain: Handle, ...what: RegionArguments) => Result,
): Result {
  try {
    return create(domain.lifetime.handle, ...plan.arguments);
  } catch (error) {
    throw explainFailure(error, plan);
  } finally {
    if (plan.file !== undefined) closeSync(plan.file);
  }
}

function explainFailure(error: unknown, { length, access, file, dmabuf }: Plan): unknown {
  const { code, syscall = '', errno = 0 } = error as RdmaError;
  let advice: string | undefined;
  if (dmabuf !== undefined && (code === 'EBADF' || code === 'EINVAL'))
    advice = `Check that ${dmabuf} is the open descriptor of a dma-buf, and that the range lies within it.`;
  else if (dmabuf !== undefined) return error;
  else if (file !== undefined && code === 'EFAULT')
    advice = 'The file has become shorter, or its file system cannot pin its pages.';
  else if (file !== undefined && code === 'ENODEV')
    advice = 'Its file system cannot map files. Read the file into a region.';
  else if (code === 'EFAULT' && access & ACCESS.localWrite)
    advice = 'If the memory cannot be written, as in a mapping of a file, register it with { readOnly: true }.';
  else if (code === 'EFAULT') advice = 'Not all of the memory is mapped.';
  else if (syscall === 'mmap') advice = `The process cannot map ${length} more bytes.`;
  return advice === undefined ? explainPinningFailure(error, length) : systemError(syscall, -errno, advice);
}

export function register(domain: Domain, plan: Plan): Registration {
  return new Registration(domain, begin(domain, plan, addon().createRegion), plan.length, plan.access, plan.given);
}

/** The same, off the event loop. It never throws, and `wrap` makes the promise's result. */
export function registerAsync<Result>(
  domain: Domain,
  makePlan: () => Plan,
  wrap: (registration: Registration) => Result,
): Promise<Result> {
  let begun = false;
  const run = async (): Promise<Result> => {
    const plan = makePlan();
    const pinned = begin(domain, plan, addon().createRegionAsync);
    begun = true;
    const handle = await pinned.catch((error: unknown) => {
      domain.lifetime.assertOpen();
      throw explainFailure(toRdmaError(error), plan);
    });
    domain.lifetime.assertOpen();
    return wrap(new Registration(domain, handle, plan.length, plan.access, plan.given));
  };
  return handledIf(run(), () => begun && domain.lifetime.closed);
}
