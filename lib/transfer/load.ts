// How much a lane is given at a time. What must stay short is the time that others wait behind a slice, and that an abort
// or a revoke waits for it. So a fast lane gets longer slices, which cost no more to post.
import { integer, now } from '../support';
import type { Plan } from './plan';
import { type Slice, SliceLimit } from './slice';

const FIRST_SLICE_BYTES = 256 * 1024;
/** A slice may grow to so many times its first size. */
const MAX_SCALE = 256;
/** Milliseconds from posting a slice to its completion: below the first a lane's slices double, and above the second they halve. */
const QUICK = 1;
const SLOW = 4;

export interface SliceSizes {
  /** What a lane starts with. */
  sliceBytes: number;
  /** Whether it may go beyond that. */
  slicesGrow: boolean;
}

/** The option fixes the size. */
export function sliceSizesFrom(sliceBytes: number | undefined): SliceSizes {
  if (sliceBytes === undefined) return { sliceBytes: FIRST_SLICE_BYTES, slicesGrow: true };
  return { sliceBytes: integer('sliceBytes', sliceBytes, 4096, SliceLimit.Bytes), slicesGrow: false };
}

/** What is in flight on a lane, and how large its next slice may be. */
export class Load {
  /** The slices and the confirmations in flight, and their bytes. */
  slices = 0;
  bytes = 0;
  /** Its slices have up to so many times the first size, in bytes and in blocks. `1 <= scale <= maxScale`. */
  private scale = 1;
  private maxScale = 1;

  constructor(private readonly sizes: SliceSizes) {}

  get hasRoom(): boolean {
    return (
      this.slices < SliceLimit.InFlight && this.bytes <= (SliceLimit.Window - 1) * this.scale * this.sizes.sliceBytes
    );
  }

  /** For a queue pair, whose port has a longest message. */
  allowGrowth(maxMessageBytes: number): void {
    const { sliceBytes, slicesGrow } = this.sizes;
    if (slicesGrow) this.maxScale = Math.max(Math.min(Math.floor(maxMessageBytes / sliceBytes), MAX_SCALE), 1);
  }

  /** The plan's next slice. It leaves each of the other lanes as much. */
  cut(plan: Plan, laneCount: number): Slice {
    const { sliceBytes } = this.sizes;
    const share = Math.max(Math.ceil(plan.bytes / laneCount), sliceBytes);
    const slice = plan.cut(Math.min(this.scale * sliceBytes, share), this.scale * SliceLimit.Blocks);
    if (this.maxScale > 1 && this.scaleOf(slice) >= 1) slice.postedAt = now();
    return slice;
  }

  noteArrival(slice: Slice): void {
    if (slice.postedAt === undefined) return;
    const time = now() - slice.postedAt;
    if (time > SLOW) this.scale = Math.ceil(this.scale / 2);
    else if (time < QUICK) this.scale = Math.min(Math.max(2 * this.scaleOf(slice), this.scale), this.maxScale);
  }

  /** To the nearest whole number. */
  private scaleOf({ bytes, localBlocks }: Slice): number {
    return Math.round(Math.max(bytes / this.sizes.sliceBytes, (localBlocks?.length ?? 0) / SliceLimit.Blocks));
  }
}

/** The one with the least in flight, if it may take another slice. */
export function leastLoaded<Lane extends Load>(lanes: readonly Lane[]): Lane | undefined {
  let best: Lane | undefined;
  for (const lane of lanes) if (lane.hasRoom && (best === undefined || lane.bytes < best.bytes)) best = lane;
  return best;
}
