import type { Backing } from '../memory';

export const enum SliceLimit {
  Bytes = 1 << 20,
  Blocks = 256,
  /** So many may be in flight on one queue pair, with the bytes of `Window` whole ones. */
  InFlight = 64,
  Window = 4,
}

/** A slice's transfer. */
export interface Stoppable {
  readonly error: Error | undefined;
  /** Waits for staging, or for a step on Node's thread pool, which may be busy for long. It rejects as soon as the transfer is stopped. */
  unlessStopped<Result>(step: Promise<Result>): Promise<Result>;
}

/** What is in flight on a queue pair. */
export interface Load {
  slices: number;
  bytes: number;
}

/** The one with the least in flight, if it may take another slice. */
export function leastLoaded<Lane extends Load>(lanes: readonly Lane[], sliceBytes: number): Lane | undefined {
  let best: Lane | undefined;
  for (const lane of lanes) {
    const hasRoom = lane.slices < SliceLimit.InFlight && lane.bytes <= (SliceLimit.Window - 1) * sliceBytes;
    if (hasRoom && (best === undefined || lane.bytes < best.bytes)) best = lane;
  }
  return best;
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
