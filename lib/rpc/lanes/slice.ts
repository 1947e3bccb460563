import type { Backing } from '../../memory';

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
