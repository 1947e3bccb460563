import { types } from 'node:util';
import { Run } from '../../binding';
import { integer, rangeError, typeError } from '../../support';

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

type Indices = ArrayLike<unknown> | undefined;

const MAX_BLOCKS = 2 ** 22;
const MAX_RUN_BYTES = 2 ** 30;
/** An index has to fit in a word of the ring. */
const MAX_INDEX_COUNT = 2 ** 32;
/** The runs of the last list that was released are used again, up to this many words. */
const MAX_KEPT_WORDS = 2 ** 16 * Run.Words;

let spare: Int32Array | undefined;

function lengthOf(name: string, list: unknown): number | undefined {
  if (list === undefined) return undefined;
  if (!Array.isArray(list) && !types.isTypedArray(list)) throw typeError(name, 'an array or a typed array', list);
  return integer(`the length of ${name}`, list.length, 0, MAX_BLOCKS);
}

/** The slow way, for a bigint and to name what is wrong. */
function indexFrom(name: string, position: number, value: unknown, count: number): number {
  const index = typeof value === 'bigint' ? Number(value) : value;
  if (Number.isInteger(index) && (index as number) >= 0 && (index as number) < count) return index as number;
  const expected = `the index of one of the ${count} whole blocks that the memory has`;
  throw (typeof index === 'number' ? rangeError : typeError)(`${name}[${position}]`, expected, value);
}

/** A checked copy of two lists of blocks, in which neighbours have become runs. */
export class BlockList {
  readonly blockBytes: number;
  /** In the layout of Run. */
  readonly runs: Int32Array;
  readonly count: number;

  constructor(options: BlockOptions, localBytes: number, remoteBytes: number, maxMessageBytes: number) {
    const { localBlocks, remoteBlocks } = options;
    const maxRunBytes = Math.min(maxMessageBytes, MAX_RUN_BYTES);
    this.blockBytes = integer('blockBytes', options.blockBytes, 1, maxRunBytes);
    const [locals, remotes] = [lengthOf('localBlocks', localBlocks), lengthOf('remoteBlocks', remoteBlocks)];
    const length = locals ?? remotes;
    if (length === undefined) throw typeError('localBlocks or remoteBlocks', 'an array or a typed array', undefined);
    if (length !== (remotes ?? length))
      throw rangeError('the length of remoteBlocks', `${length}, as of localBlocks`, remotes);

    this.runs = spare !== undefined && spare.length >= length * Run.Words ? spare : new Int32Array(length * Run.Words);
    spare = undefined;
    const blocksIn = (bytes: number): number => Math.min(Math.floor(bytes / this.blockBytes), MAX_INDEX_COUNT);
    this.count = merge(
      this.runs,
      length,
      localBlocks,
      blocksIn(localBytes),
      remoteBlocks,
      blocksIn(remoteBytes),
      blocksIn(maxRunBytes),
    );
  }

  release(): void {
    if (this.runs.length <= MAX_KEPT_WORDS) spare = this.runs;
  }
}

/** Reads each index once, and returns the number of runs. */
function merge(
  runs: Int32Array,
  length: number,
  locals: Indices,
  localCount: number,
  remotes: Indices,
  remoteCount: number,
  longestRun: number,
): number {
  let at = -Run.Words;
  let run = longestRun;
  let lastLocal = 0;
  let lastRemote = 0;
  for (let position = 0; position < length; position++) {
    let local = (locals === undefined ? position : locals[position]) as number;
    let remote = (remotes === undefined ? position : remotes[position]) as number;
    if (!(typeof local === 'number' && local >>> 0 === local && local < localCount)) {
      local = indexFrom('localBlocks', position, local, localCount);
    }
    if (!(typeof remote === 'number' && remote >>> 0 === remote && remote < remoteCount)) {
      remote = indexFrom('remoteBlocks', position, remote, remoteCount);
    }
    if (local - lastLocal === 1 && remote - lastRemote === 1 && run < longestRun) {
      runs[at + Run.Count] = ++run;
    } else {
      at += Run.Words;
      runs[at + Run.Local] = local;
      runs[at + Run.Remote] = remote;
      runs[at + Run.Count] = run = 1;
    }
    lastLocal = local;
    lastRemote = remote;
  }
  return at / Run.Words + 1;
}
