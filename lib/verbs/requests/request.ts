import { Control } from '../../binding';
import { flag, integer, object, optionalSignal, rangeError, typeError } from '../../support';
import type { Destination } from '../address';
import type { FeatureName, QueuePairType } from '../device';
import { type Place, readPlace, Registration, type WindowState } from '../memory';
import type { Lifetime } from '../resource';
import { BlockList, type BlockOptions } from './block-list';
import type { OperationRow } from './operations';

/** The most segments that any queue takes. */
export const MAX_SEGMENTS = 128;

/** Whatever a user passed as options. */
export type Given = Readonly<Record<string, unknown>>;

/** A region or a slice of one, as far as a user's value is to be believed. */
export interface Part {
  readonly region: { readonly registration: Registration } | undefined;
  readonly offset: number;
  readonly length: number;
}

const NO_OPTIONS: Given = Object.freeze(Object.create(null));
let spare: Request | undefined;

/**
 * The arguments of a request that is not plain. Reading them can run the user's getters, which can call the library
 * again, so all of them are read into this before a queue is looked at.
 */
export class Request {
  /** The operation's code and flags. */
  control = 0;
  /** What the device must have for it, unless every device does. */
  feature: FeatureName | undefined = undefined;
  transports: readonly QueuePairType[] = [];
  // Its segments, and their length together.
  readonly registrations: (Registration | undefined)[] = [];
  readonly offsets: number[] = [];
  readonly lengths: number[] = [];
  count = 0;
  length = 0;
  inline: boolean | undefined = undefined;
  remote: Place | undefined = undefined;
  remoteOffset = 0;
  // These go into the descriptor's fields of the same names.
  argument = 0;
  firstOperand: bigint | undefined = undefined;
  secondOperand: bigint | undefined = undefined;
  window: WindowState | undefined = undefined;
  /** With this, the one segment is block 0. */
  blocks: BlockList | undefined = undefined;
  /** A send's option as it was given, and what that stands for. */
  to: unknown = undefined;
  destination: Destination | undefined = undefined;

  private constructor(public row: OperationRow) {}

  /** A batch allocates nothing, so this reuses the last request that was released. */
  static of(row: OperationRow): Request {
    const request = spare ?? new Request(row);
    spare = undefined;
    request.row = row;
    request.control = row.code;
    request.feature = row.optional ? row.feature : undefined;
    request.transports = row.transports;
    return request;
  }

  static release(request: Request): void {
    while (request.count > 0) request.registrations[--request.count] = undefined;
    request.length = request.remoteOffset = request.argument = 0;
    request.inline = request.remote = request.firstOperand = request.secondOperand = undefined;
    request.window = request.to = request.destination = undefined;
    spare = request;
  }

  /** Adds a range of a MemoryRegion. */
  addRange(region: unknown, offset: unknown, length: unknown): this {
    const registration = (region as { registration?: unknown } | undefined)?.registration;
    if (!(registration instanceof Registration))
      throw typeError('region', 'a region from allocate() or register()', region);
    const start = integer('offset', offset, 0, registration.length);
    return this.addSegment(registration, start, integer('length', length, 0, registration.length - start));
  }

  addSegment(registration: Registration, offset: number, length: number): this {
    const { count } = this;
    this.registrations[count] = registration;
    this.offsets[count] = offset;
    this.lengths[count] = length;
    this.count = count + 1;
    this.length += length;
    return this;
  }

  /** Adds a region, a slice, or an array of them. */
  addLocal(local: unknown): this {
    if (!Array.isArray(local))
      return this.addPart(local, 'a region from allocate() or register(), a slice, or an array of them');
    const count = integer('the number of segments (see maxSegments)', local.length, 0, MAX_SEGMENTS);
    for (let index = 0; index < count; index++) this.addPart(local[index], 'made of regions and their slices');
    return this;
  }

  addPart(part: unknown, expected: string): this {
    const { region, offset, length } = (part ?? NO_OPTIONS) as Given;
    if (region === undefined) throw typeError('the local memory', expected, part);
    return this.addRange(region, offset, length);
  }

  /** Points it at `length` bytes of remote memory. */
  aim(remote: unknown, offset: unknown, length: number): Place {
    const place = readPlace(remote);
    this.remoteOffset = integer('remoteOffset', offset, 0, place.length);
    const room = place.length - this.remoteOffset;
    if (length > room) throw tooLongForRemote(length, room);
    return (this.remote = place);
  }

  /** Instead of `read`, for a list of blocks. Such a request is never released. */
  readBlocks(queuePair: Lifetime, options: BlockOptions, remote: unknown, maxMessageBytes: number): this {
    this.blocks = new BlockList(queuePair, options, this.length, this.aim(remote, 0, 0).length, maxMessageBytes);
    this.length = this.lengths[0] = this.blocks.blockBytes;
    this.inline = false;
    this.control |= Control.Blocks | Control.Signaled;
    return this;
  }

  /** Reads the rest, once the local memory is there. The operands mean what the operation's row says. */
  read(options: unknown, remote?: unknown, remoteOffset?: unknown, first?: unknown, second?: unknown): this {
    const given = options === undefined ? NO_OPTIONS : (object('options', options) as Given);
    const { row } = this;
    if (row.fenced && flag('fence', given.fence)) this.control |= Control.Fence;
    row.read?.(this, given, remote, remoteOffset, first, second);
    return this;
  }
}

export function signalOf(options: unknown): AbortSignal | undefined {
  return options === undefined ? undefined : optionalSignal((object('options', options) as Given).signal);
}

function tooLongForRemote(length: number, room: number): RangeError {
  return rangeError('the length of the operation', `at most the ${room} bytes of the remote memory`, length);
}
