import { types } from 'node:util';
import { addon } from '../../binding';
import { integer, MAX_UINT32, rangeError, typeError } from '../../support';
import type { Lifetime } from '../resource';

/** Options of `writeBlocks` and `readBlocks`. Block `localBlocks[i]` goes with block `remoteBlocks[i]`. */
export interface BlockOptions {
  /** The size of every block, up to 1 GiB. Block `n` starts at `n * blockBytes`. */
  blockBytes: number;
  /** Up to 4,194,304 indices, as an array or a typed array. Left out, it is 0, 1, 2 and so on. */
  localBlocks?: ArrayLike<number> | ArrayLike<bigint>;
  /** The same for the remote memory. Only one of the two can be left out. */
  remoteBlocks?: ArrayLike<number> | ArrayLike<bigint>;
  /** Removes the transfer if none of it is posted yet, and otherwise fails the queue pair. */
  signal?: AbortSignal;
}

const MAX_BLOCKS = 2 ** 22;
const MAX_RUN_BYTES = 2 ** 30;

let lastId = 0;

function indexError(name: string, position: number, count: number, value: unknown): Error {
  const expected = `the index of one of the ${count} whole blocks that the memory has`;
  return (['number', 'bigint'].includes(typeof value) ? rangeError : typeError)(
    `${name}[${position}]`,
    expected,
    value,
  );
}

/** The addon reads a Uint32Array as it is. Anything else is copied into one. */
function indicesFrom(name: string, list: unknown, count: number): Uint32Array | undefined {
  if (list === undefined) return undefined;
  if (!Array.isArray(list) && !types.isTypedArray(list)) throw typeError(name, 'an array or a typed array', list);
  const length = integer(`the length of ${name}`, list.length, 0, MAX_BLOCKS);
  if (types.isUint32Array(list)) return list;
  const indices = new Uint32Array(length);
  for (let position = 0; position < length; position++) {
    const value: unknown = list[position];
    const index = typeof value === 'bigint' ? Number(value) : value;
    if (typeof index !== 'number' || index >>> 0 !== index) throw indexError(name, position, count, value);
    indices[position] = index;
  }
  return indices;
}

const counting = (length: number): Uint32Array => new Uint32Array(length).map((_, index) => index);

/** Two lists of blocks that the addon has checked, and keeps as runs of neighbours until `release`. */
export class BlockList {
  readonly id = (lastId = (lastId + 1) | 0);
  readonly blockBytes: number;
  /** How many runs it has. */
  readonly count: number;

  constructor(
    private readonly queuePair: Lifetime,
    options: BlockOptions,
    localBytes: number,
    remoteBytes: number,
    maxMessageBytes: number,
  ) {
    const maxRunBytes = Math.min(maxMessageBytes, MAX_RUN_BYTES);
    const blockBytes = (this.blockBytes = integer('blockBytes', options.blockBytes, 1, maxRunBytes));
    const blocksIn = (bytes: number): number => Math.min(Math.floor(bytes / blockBytes), MAX_UINT32);
    const [localCount, remoteCount] = [blocksIn(localBytes), blocksIn(remoteBytes)];
    const localList = indicesFrom('localBlocks', options.localBlocks, localCount);
    const remoteList = indicesFrom('remoteBlocks', options.remoteBlocks, remoteCount);
    const length = (localList ?? remoteList)?.length;
    if (length === undefined) throw typeError('localBlocks or remoteBlocks', 'an array or a typed array', undefined);
    const [locals, remotes] = [localList ?? counting(length), remoteList ?? counting(length)];
    if (remotes.length !== length)
      throw rangeError('the length of remoteBlocks', `${length}, as of localBlocks`, remotes.length);

    this.count = addon().loadBlocks(
      queuePair.handle,
      this.id,
      locals,
      remotes,
      localCount,
      remoteCount,
      blockBytes,
      blocksIn(maxRunBytes),
    );
    if (this.count >= 0) return;
    const position = ~this.count;
    throw locals[position] >= localCount
      ? indexError('localBlocks', position, localCount, locals[position])
      : indexError('remoteBlocks', position, remoteCount, remotes[position]);
  }

  release(): void {
    if (!this.queuePair.closed) addon().unloadBlocks(this.queuePair.handle, this.id);
  }
}
