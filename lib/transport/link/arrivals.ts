import { Purpose } from './pump';

/** How much had been posted at some point. */
interface Mark {
  frames: number;
  position: number;
}

/**
 * What a verbs link knows of the frames that it has posted. Grants show what has arrived, so a frame asks for a
 * completion only if something waits for that.
 *
 * The counts are of frames, and none is above the sender's `framesPosted`. Also `framesOfData <= framesOfStream`.
 */
export class Arrivals {
  /** The device is done with the stream's bytes up to this position. Soft-iWARP may read them until the peer has them. */
  completed = 0;
  /** The device is done with these frames. */
  framesCompleted = 0;
  /** The peer is known to have these. */
  framesArrived = 0;
  /** Up to the last frame that has bytes. */
  framesOfData = 0;
  /** Up to the last frame that must arrive: one with bytes, End or Close. */
  framesOfStream = 0;
  /** Up to the last frame whose arrival a completion will report. */
  framesWatched = 0;
  /** One for each signaled frame that has not completed, oldest first. */
  private readonly marks: Mark[] = [];
  private probeMark: Mark | undefined = undefined;

  /** `acknowledged` is whether a frame's completion means that the peer has it. On iWARP it has only left. */
  constructor(readonly acknowledged: boolean) {}

  get isProbing(): boolean {
    return this.probeMark !== undefined;
  }

  /** Whether nothing that is under way will show that the whole stream has arrived. */
  get needsProbe(): boolean {
    return this.framesOfStream > Math.max(this.framesArrived, this.framesWatched);
  }

  /** Notes a request that will have a completion, behind so many frames and bytes. */
  expect(purpose: Purpose, frames: number, position: number): void {
    if (purpose === Purpose.Probe) this.probeMark = { frames, position };
    else this.marks.push({ frames, position });
    if (purpose === Purpose.Probe || this.acknowledged) this.framesWatched = frames;
  }

  /** Takes in that completion, and returns whether it is the peer's answer. */
  complete(purpose: Purpose): boolean {
    const isProbe = purpose === Purpose.Probe;
    const { frames, position } = (isProbe ? this.probeMark : this.marks.shift()) as Mark;
    if (isProbe) this.probeMark = undefined;
    this.framesCompleted = Math.max(this.framesCompleted, frames);
    if (!isProbe && !this.acknowledged) return false;
    this.completed = Math.max(this.completed, position);
    this.noteArrived(frames);
    return true;
  }

  noteArrived(frames: number): void {
    if (frames > this.framesArrived) this.framesArrived = frames;
  }
}
