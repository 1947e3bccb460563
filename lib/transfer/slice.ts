import type { Backing } from '../memory';
import type { Timeline, Wait } from './timeline';

export const enum SliceLimit {
  /** The most that the option `sliceBytes` may be, and the blocks of a slice that has not grown. TCP's lanes take no more. */
  Bytes = 1 << 20,
  Blocks = 256,
  /** So many may be in flight on one lane, with the bytes of `Window` whole ones. */
  InFlight = 64,
  Window = 4,
}

/** A slice's transfer. */
export interface Stoppable {
  readonly error: Error | undefined;
  readonly timeline: Timeline | undefined;
  /** Waits for staging, or for a step on Node's thread pool, which may be busy for long. It rejects as soon as the transfer is stopped. */
  unlessStopped<Result>(step: Promise<Result>, wait?: Wait): Promise<Result>;
}

/** What goes on one lane in one go: `blockBytes` from the two starts, or with lists, blocks counted from there. */
export interface Slice {
  readonly writes: boolean;
  readonly backing: Backing;
  readonly lease: number;
  readonly localStart: number;
  readonly remoteStart: number;
  readonly blockBytes: number;
  readonly localBlocks: Uint32Array | undefined;
  readonly remoteBlocks: Uint32Array | undefined;
  readonly bytes: number;
  failures: number;
  /** When it was posted, if it is large enough for its time to tell how fast its lane is. */
  postedAt: number | undefined;
}

/** Bytes that are contiguous on both sides. */
export interface Run {
  local: number;
  remote: number;
  length: number;
}

export function runsOf({ localStart, remoteStart, blockBytes, localBlocks, remoteBlocks }: Slice): Run[] {
  const runs: Run[] = [];
  for (let index = 0; index < (localBlocks?.length ?? 1); index++) {
    const local = localStart + (localBlocks?.[index] ?? 0) * blockBytes;
    const remote = remoteStart + (remoteBlocks?.[index] ?? 0) * blockBytes;
    const last = runs.at(-1);
    if (last && last.local + last.length === local && last.remote + last.length === remote) last.length += blockBytes;
    else runs.push({ local, remote, length: blockBytes });
  }
  return runs;
}

/** Groups the runs so that each group has at most `stepBytes`, and cuts those that do not fit. */
export function* stepsOf(runs: Run[], stepBytes: number): Generator<Run[]> {
  let step: Run[] = [];
  let room = stepBytes;
  for (const { local, remote, length } of runs) {
    for (let done = 0; done < length;) {
      const part = Math.min(length - done, room);
      step.push({ local: local + done, remote: remote + done, length: part });
      done += part;
      room -= part;
      if (room > 0) continue;
      yield step;
      step = [];
      room = stepBytes;
    }
  }
  if (step.length > 0) yield step;
}

/** Cuts a slice that has grown down to pieces of the first size, since its next lane may be slower. */
export function piecesOf(slice: Slice, pieceBytes: number): Slice[] {
  const { localStart, remoteStart, blockBytes, localBlocks, remoteBlocks } = slice;
  const count = Math.min(Math.floor(pieceBytes / blockBytes), SliceLimit.Blocks);
  const pieces: Slice[] = [];
  for (let index = 0; index < (localBlocks?.length ?? 1); index += Math.max(count, 1)) {
    if (localBlocks !== undefined && count > 0) {
      const [locals, remotes] = [localBlocks, remoteBlocks].map((list) => list?.subarray(index, index + count));
      pieces.push({ ...slice, localBlocks: locals, remoteBlocks: remotes, bytes: (locals?.length ?? 0) * blockBytes });
      continue;
    }
    for (let done = 0; done < blockBytes; done += pieceBytes) {
      const bytes = Math.min(blockBytes - done, pieceBytes);
      const local = localStart + (localBlocks?.[index] ?? 0) * blockBytes + done;
      const remote = remoteStart + (remoteBlocks?.[index] ?? 0) * blockBytes + done;
      const range = { localStart: local, remoteStart: remote, blockBytes: bytes, bytes };
      pieces.push({ ...slice, ...range, localBlocks: undefined, remoteBlocks: undefined });
    }
  }
  return pieces;
}
