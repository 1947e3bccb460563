// What a transfer was asked to move, checked, and cut into slices as they are wanted.
import { types } from 'node:util';
import { type Backing, MemorySlice, type Part } from '../memory';
import {
  checkWaitOptions,
  integer,
  knownOptions,
  MAX_UINT32,
  rangeError,
  typeError,
  WAIT_OPTIONS,
  type WaitOptions,
} from '../support';
import type { Slice } from './slice';

/** Indices of blocks. */
export type BlockList = readonly number[] | (ArrayBufferView & ArrayLike<number | bigint>);

/** This side of a transfer. A Buffer or a typed array is copied through staging, and a Memory is not. */
export type LocalBytes = MemorySlice | ArrayBufferView;

/** What every transfer takes. */
export interface ProgressOptions extends WaitOptions {
  /** Where in the peer's memory the range, block 0, or the `offset` 0 of `ranges` is. The default is 0. */
  offset?: number;
  /** Called with how many bytes have moved so far, after each slice. If it throws, the transfer rejects with that. */
  onProgress?: (bytes: number) => void;
}

/** Options of a transfer of uneven pieces, which may be of several memories. */
export interface RangesOptions extends ProgressOptions {
  /** Up to 1,048,576 pieces, each with its place in the peer's memory. */
  ranges: readonly { local: LocalBytes; offset: number }[];
}

/** Options of `read` and `write`. Without the three for blocks, all of the local memory moves. */
export interface TransferOptions extends ProgressOptions {
  /** The size of each block. */
  blockBytes?: number;
  /** Which blocks of the local memory move. */
  localBlocks?: BlockList;
  /** Their places in the peer's memory, in the same order. */
  remoteBlocks?: BlockList;
}

const PROGRESS_OPTIONS = [...WAIT_OPTIONS, 'offset', 'onProgress'];
const TRANSFER_OPTIONS = [...PROGRESS_OPTIONS, 'blockBytes', 'localBlocks', 'remoteBlocks'];
const RANGES_OPTIONS = [...PROGRESS_OPTIONS, 'ranges'];

const MAX_BLOCKS = 2 ** 24;
const MAX_RANGES = 2 ** 20;

interface CheckedList {
  readonly indices: Uint32Array;
  /** The lowest, and how many blocks the memory must have for the highest. */
  readonly first: number;
  readonly span: number;
}

function measure(indices: Uint32Array): CheckedList {
  let lowest = indices.length > 0 ? indices[0] : 0;
  let highest = -1;
  for (let at = 0; at < indices.length; at++) {
    const index = indices[at];
    if (index < lowest) lowest = index;
    if (index > highest) highest = index;
  }
  return { indices, first: lowest, span: highest + 1 };
}

/** The copy is what gets checked, since another thread can change a shared list. */
function readList(name: string, given: unknown): CheckedList {
  if (!Array.isArray(given) && !types.isTypedArray(given)) throw typeError(name, 'an array or a typed array', given);
  const length = integer(`the length of ${name}`, given.length, 0, MAX_BLOCKS);
  if (types.isUint32Array(given)) return measure(new Uint32Array(given));
  const indices = new Uint32Array(length);
  for (let at = 0; at < indices.length; at++) {
    const value: unknown = given[at];
    const index = typeof value === 'bigint' ? Number(value) : value;
    if (typeof index !== 'number' || index >>> 0 !== index) integer(`${name}[${at}]`, index, 0, MAX_UINT32);
    indices[at] = index as number;
  }
  return measure(indices);
}

/** Some local bytes, and their place in the peer's memory. */
export interface Range {
  readonly local: Part;
  readonly offset: number;
}

export abstract class Plan {
  bytes = 0;
  /** The memories that it uses. */
  abstract readonly backings: Iterable<Backing>;
  /** The parts of the peer's memory that it stays within. */
  abstract readonly extents: Iterable<{ offset: number; length: number }>;
  /** Where the last of them ends. */
  remoteEnd = 0;
  /** How many bytes have been cut off. */
  protected position = 0;

  constructor(
    readonly writes: boolean,
    readonly lease: number,
  ) {}

  get direction(): 'read' | 'write' {
    return this.writes ? 'write' : 'read';
  }

  get hasMore(): boolean {
    return this.position < this.bytes;
  }

  abstract cut(sliceBytes: number, sliceBlocks: number): Slice;

  protected cutBytes(
    { local, offset }: Range,
    start: number,
    blockBytes: number,
    localBlocks?: Uint32Array,
    remoteBlocks?: Uint32Array,
  ): Slice {
    const { writes, lease } = this;
    const bytes = (localBlocks?.length ?? 1) * blockBytes;
    this.position += bytes;
    return {
      writes,
      backing: local.backing,
      lease,
      localStart: local.offset + start,
      remoteStart: offset + start,
      blockBytes,
      localBlocks,
      remoteBlocks,
      bytes,
      failures: 0,
      postedAt: undefined,
    };
  }
}

export class RangePlan extends Plan {
  readonly backings = new Set<Backing>();
  /** The range that the next slice is of, and how much of it has been cut off. */
  private index = 0;
  private done = 0;

  constructor(
    writes: boolean,
    lease: number,
    private readonly ranges: Range[],
  ) {
    super(writes, lease);
    for (const { local, offset } of ranges) {
      this.backings.add(local.backing);
      this.bytes += local.length;
      this.remoteEnd = Math.max(this.remoteEnd, offset + local.length);
    }
  }

  get extents(): Plan['extents'] {
    return this.ranges.map(({ local, offset }) => ({ offset, length: local.length }));
  }

  cut(sliceBytes: number): Slice {
    while (this.done === this.ranges[this.index].local.length) {
      this.index++;
      this.done = 0;
    }
    const range = this.ranges[this.index];
    const slice = this.cutBytes(range, this.done, Math.min(range.local.length - this.done, sliceBytes));
    this.done += slice.bytes;
    return slice;
  }
}

class BlockPlan extends Plan {
  readonly backings: Backing[];
  private readonly blockBytes: number;
  private readonly localBlocks: Uint32Array;
  private readonly remoteBlocks: Uint32Array;
  /** The lowest of them. */
  private readonly remoteFirst: number;

  /** `whole` has block 0 of each side. */
  constructor(
    writes: boolean,
    lease: number,
    private readonly whole: Range,
    { blockBytes, localBlocks, remoteBlocks }: TransferOptions,
  ) {
    super(writes, lease);
    this.backings = [whole.local.backing];
    this.blockBytes = integer('blockBytes', blockBytes, 1);
    const [mine, theirs] = [readList('localBlocks', localBlocks), readList('remoteBlocks', remoteBlocks)];
    const count = mine.indices.length;
    if (theirs.indices.length !== count) {
      throw rangeError('the length of remoteBlocks', `${count}, as that of localBlocks`, theirs.indices.length);
    }
    const room = Math.floor(whole.local.length / this.blockBytes);
    if (mine.span > room) throw rangeError('each of localBlocks', `below ${room}`, mine.span - 1);
    this.localBlocks = mine.indices;
    this.remoteBlocks = theirs.indices;
    this.remoteFirst = theirs.first;
    this.bytes = integer('the total of the blocks', count * this.blockBytes, 0);
    this.remoteEnd = whole.offset + theirs.span * this.blockBytes;
  }

  get extents(): Plan['extents'] {
    const offset = this.whole.offset + this.remoteFirst * this.blockBytes;
    return [{ offset, length: this.remoteEnd - offset }];
  }

  /** Several whole blocks, or a range of one. */
  cut(sliceBytes: number, sliceBlocks: number): Slice {
    const { whole, position, blockBytes, localBlocks, remoteBlocks } = this;
    const index = Math.floor(position / blockBytes);
    const count = Math.min(Math.floor(Math.min(sliceBytes, this.bytes - position) / blockBytes), sliceBlocks);
    if (count > 1) {
      return this.cutBytes(
        whole,
        0,
        blockBytes,
        localBlocks.subarray(index, index + count),
        remoteBlocks.subarray(index, index + count),
      );
    }
    const local = { ...whole.local, offset: whole.local.offset + localBlocks[index] * blockBytes };
    const done = position % blockBytes;
    return this.cutBytes(
      { local, offset: whole.offset + remoteBlocks[index] * blockBytes },
      done,
      Math.min(blockBytes - done, sliceBytes),
    );
  }
}

function planMemory(writes: boolean, local: unknown, lease: number, options: TransferOptions): Plan {
  const { offset = 0, blockBytes, localBlocks, remoteBlocks } = options;
  const whole = { local: MemorySlice.localPartOf('local', local), offset: integer('offset', offset, 0) };
  const hasBlocks = (blockBytes ?? localBlocks ?? remoteBlocks) !== undefined;
  return hasBlocks ? new BlockPlan(writes, lease, whole, options) : new RangePlan(writes, lease, [whole]);
}

function planRanges(writes: boolean, lease: number, { ranges, offset: base = 0 }: RangesOptions): Plan {
  if (!Array.isArray(ranges)) throw typeError('ranges', 'an array', ranges);
  integer('the length of ranges', ranges.length, 0, MAX_RANGES);
  integer('offset', base, 0);
  const checked = Array.from(ranges, (range: RangesOptions['ranges'][number], index) => {
    const { local, offset } = knownOptions(range, ['local', 'offset']);
    return {
      local: MemorySlice.localPartOf(`ranges[${index}].local`, local),
      offset: base + integer(`ranges[${index}].offset`, offset, 0),
    };
  });
  return new RangePlan(writes, lease, checked);
}

/**
 * Reads the arguments of `read` or `write`, which are `(local, place, options)` or `(place, { ranges })`. `leaseOf` checks
 * the place, and gives the number that the slices are to have.
 */
export function planTransfer(
  writes: boolean,
  first: unknown,
  second: unknown,
  third: TransferOptions | undefined,
  leaseOf: (place: unknown) => number,
): { plan: Plan; options: ProgressOptions } {
  const hasRanges = third === undefined && typeof second === 'object' && second !== null && 'ranges' in second;
  const options: TransferOptions = hasRanges
    ? knownOptions(second as RangesOptions, RANGES_OPTIONS)
    : knownOptions(third ?? {}, TRANSFER_OPTIONS);
  const plan = hasRanges
    ? planRanges(writes, leaseOf(first), options as RangesOptions)
    : planMemory(writes, first, leaseOf(second), options);
  const { onProgress } = options;
  if (onProgress !== undefined && typeof onProgress !== 'function')
    throw typeError('onProgress', 'a function', onProgress);
  checkWaitOptions(options);
  return { plan, options };
}
