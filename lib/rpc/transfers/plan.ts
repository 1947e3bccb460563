// What a transfer was asked to move, checked, and cut into slices as they are wanted.
import { types } from 'node:util';
import { integer, MAX_UINT32, object, rangeError, typeError } from '../../support';
import type { Slice } from '../lanes';
import type { Part } from '../memory';
import { Limit, WAIT_OPTIONS, type WaitOptions } from '../protocol';

/** Names a lease to the peer that it was given to. It is a JSON value, and opens nothing for anybody else. */
export interface Token {
  /** The lease's ID. */
  readonly id: number;
  /** How many bytes are lent. */
  readonly length: number;
}

/** Indices of blocks. */
export type BlockList = readonly number[] | (ArrayBufferView & ArrayLike<number | bigint>);

/** Options of a peer's `read` and `write`. Without the three for blocks, all of the local memory moves. */
export interface TransferOptions extends WaitOptions {
  /** Where in the lease the range, or block 0, starts. The default is 0. */
  offset?: number;
  /** The size of each block. */
  blockBytes?: number;
  /** Which blocks of the local memory move. */
  localBlocks?: BlockList;
  /** Their places in the lease, in the same order. */
  remoteBlocks?: BlockList;
}

export const TRANSFER_OPTIONS = [...WAIT_OPTIONS, 'offset', 'blockBytes', 'localBlocks', 'remoteBlocks'];

const MAX_BLOCKS = 2 ** 24;

/** A checked copy, and how many blocks the memory must have for it. */
function readList(name: string, given: unknown): { indices: Uint32Array; span: number } {
  if (!Array.isArray(given) && !types.isTypedArray(given)) throw typeError(name, 'an array or a typed array', given);
  const indices = new Uint32Array(integer(`the length of ${name}`, given.length, 0, MAX_BLOCKS));
  let span = 0;
  for (let at = 0; at < indices.length; at++) {
    const value: unknown = given[at];
    const index = typeof value === 'bigint' ? Number(value) : value;
    if (typeof index !== 'number' || index >>> 0 !== index) integer(`${name}[${at}]`, index, 0, MAX_UINT32);
    indices[at] = index as number;
    if (indices[at] >= span) span = indices[at] + 1;
  }
  return { indices, span };
}

export class Plan {
  readonly lease: number;
  readonly bytes: number;
  private readonly offset: number;
  private readonly blockBytes: number;
  private readonly localBlocks: Uint32Array | undefined = undefined;
  private readonly remoteBlocks: Uint32Array | undefined = undefined;
  private readonly remoteEnd: number;
  /** How many bytes have been cut off. */
  private position = 0;

  constructor(
    readonly writes: boolean,
    readonly local: Part,
    token: Token,
    { offset = 0, blockBytes, localBlocks, remoteBlocks }: TransferOptions,
  ) {
    this.lease = integer("the token's id", object('token', token).id, 0);
    this.offset = integer('offset', offset, 0);
    if ((blockBytes ?? localBlocks ?? remoteBlocks) === undefined) {
      this.bytes = this.blockBytes = local.length;
      this.remoteEnd = offset + local.length;
      return;
    }
    this.blockBytes = integer('blockBytes', blockBytes, 1);
    const [mine, theirs] = [readList('localBlocks', localBlocks), readList('remoteBlocks', remoteBlocks)];
    const count = mine.indices.length;
    if (theirs.indices.length !== count) {
      throw rangeError('the length of remoteBlocks', `${count}, as that of localBlocks`, theirs.indices.length);
    }
    const room = Math.floor(local.length / this.blockBytes);
    if (mine.span > room) throw rangeError('each of localBlocks', `below ${room}`, mine.span - 1);
    this.localBlocks = mine.indices;
    this.remoteBlocks = theirs.indices;
    this.bytes = integer('the total of the blocks', count * this.blockBytes, 0);
    this.remoteEnd = offset + theirs.span * this.blockBytes;
  }

  get hasMore(): boolean {
    return this.position < this.bytes;
  }

  /** The length is the lender's word, never the token's. */
  checkAgainst(leaseLength: number): void {
    if (this.remoteEnd <= leaseLength) return;
    throw rangeError('the end of the transfer', `within the ${leaseLength} bytes of the lease`, this.remoteEnd);
  }

  /** Several whole blocks, or a range of one. */
  cut(sliceBytes: number): Slice {
    const { writes, lease, local, position } = this;
    let { blockBytes } = this;
    const index = Math.floor(position / blockBytes);
    const count = Math.min(Math.floor(Math.min(sliceBytes, this.bytes - position) / blockBytes), Limit.SliceBlocks);
    let [localStart, remoteStart] = [local.offset, this.offset];
    let localBlocks, remoteBlocks;
    if (count > 1) {
      localBlocks = this.localBlocks?.subarray(index, index + count);
      remoteBlocks = this.remoteBlocks?.subarray(index, index + count);
    } else {
      const done = position % blockBytes;
      localStart += (this.localBlocks?.[index] ?? 0) * blockBytes + done;
      remoteStart += (this.remoteBlocks?.[index] ?? 0) * blockBytes + done;
      blockBytes = Math.min(blockBytes - done, sliceBytes);
    }
    const bytes = Math.max(count, 1) * blockBytes;
    this.position += bytes;
    const { backing } = local;
    return {
      writes,
      backing,
      lease,
      localStart,
      remoteStart,
      blockBytes,
      localBlocks,
      remoteBlocks,
      bytes,
      failures: 0,
    };
  }
}
