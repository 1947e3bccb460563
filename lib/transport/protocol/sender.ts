import { checkRange } from './failures';
import { bytesIn, FRAME_SLOTS, framesIn, FrameType } from './frames';
import type { Receiver } from './receiver';

/** Bytes and notes leave so many frame credits alone, so that End or Close can follow whatever the peer's program does. */
const KEPT_CREDIT = 2;
const MAX_FRAME_DATA = 256 * 1024;

/**
 * The sending half of the credit protocol. It decides which frame goes next, and moves no byte itself.
 *
 * Positions count the stream's bytes, and `returned <= posted <= staged`. Bytes are staged only up to `returned + windowBytes`, though a move to a narrower window can leave more than that under way. For frames,
 * `framesReturned <= framesPosted <= framesPosted + framesStaged <= framesReturned + frameLimit`.
 *
 * Credit comes back only in frames, and a frame needs credit. If both sides spent their last one, neither could grant
 * more, and the link would stand still for good. So the last credit goes only to a frame that returns some.
 */
export class Sender {
  /** The peer's reader has taken the bytes up to here, and has granted their room again. */
  returned = 0;
  /** The bytes up to here have left in frames. */
  posted = 0;
  /** The writer has handed over the bytes up to here. Each has its byte credit and its frame credit already. */
  staged = 0;
  /** How many frames the peer has received, and has granted again. */
  framesReturned = 0;
  /** How many frames have left, of any type. */
  framesPosted = 0;
  /** How many frames the bytes from `posted` to `staged` will take. */
  framesStaged = 0;
  /** How many more bytes the last of those can take. It is 0 if there is none. */
  frameRoom = 0;
  /** The size of the peer's window. It is 0 until its hello has come. */
  windowBytes = 0;
  /** How many receives the peer keeps posted. */
  frameLimit = 0;
  /** End and Close, which wait for the staged bytes. */
  readonly endings: FrameType[] = [];
  /** Whether one of the two has left. */
  endPosted = false;
  /** The other frames without bytes, which go when there is credit to spare. */
  readonly notes: FrameType[] = [];
  /** The grant that the frame which was taken last must carry. */
  grant = 0;

  /** `ringBytes` is the size of the ring in which the staged bytes wait. */
  constructor(
    private readonly receiver: Receiver,
    public ringBytes: number,
  ) {}

  /** How many more frames may leave, the staged ones among them. */
  get credit(): number {
    return this.frameLimit - (this.framesPosted - this.framesReturned);
  }

  get byteCredit(): number {
    return Math.max(this.returned + this.windowBytes - this.staged, 0);
  }

  /** How many bytes `stage` may take next. */
  get room(): number {
    if (this.frameRoom > 0) return Math.min(this.byteCredit, this.frameRoom);
    if (this.credit - this.framesStaged <= KEPT_CREDIT) return 0;
    return Math.min(this.byteCredit, this.longestFrameAt(this.staged));
  }

  /** Whether frames are getting scarce, so that it pays to let more writes share the next. */
  get isCrowded(): boolean {
    return this.credit <= FRAME_SLOTS / 2 - KEPT_CREDIT && this.frameLimit >= FRAME_SLOTS;
  }

  /** Takes from 1 to `room` bytes. */
  stage(length: number): void {
    if (this.frameRoom === 0) {
      this.framesStaged++;
      this.frameRoom = this.longestFrameAt(this.staged);
    }
    this.staged += length;
    this.frameRoom -= length;
  }

  /** It throws if the peer broke a rule. */
  acceptGrant(grant: number): void {
    this.framesReturned += checkRange('frame grant', framesIn(grant), 0, this.framesPosted - this.framesReturned);
    this.returned += checkRange('byte grant', bytesIn(grant), 0, this.posted - this.returned);
  }

  /** Counts the first staged frame as posted, and returns its length. */
  takeData(): number {
    this.framesStaged--;
    const isLast = this.framesStaged === 0;
    const length = isLast ? this.staged - this.posted : this.longestFrameAt(this.posted);
    if (isLast) this.frameRoom = 0;
    this.posted += length;
    this.countFrame(0);
    return length;
  }

  /** Counts the next frame without bytes as posted, if one is wanted and has credit. No bytes may be staged. */
  takeSignal(): FrameType | undefined {
    const { credit, receiver } = this;
    const returnsCredit = receiver.framesOwed > 0;
    if (credit < (returnsCredit ? 1 : 2)) return undefined;
    if (this.notes.length > 0 && credit > KEPT_CREDIT) {
      this.countFrame(0);
      return this.notes.shift();
    }
    if (this.endings.length > 0) {
      this.endPosted = true;
      this.countFrame(0);
      return this.endings.shift();
    }
    if (!receiver.grantIsDue) return undefined;
    if (credit > KEPT_CREDIT || this.endPosted) {
      this.countFrame(0);
      return FrameType.Credit;
    }
    // End may need the last credit, and may use it only if it has a frame to return. So a Credit frame takes the second
    // last only if it can grant one frame and keep one back. A peer that is owed fewer has credit enough.
    if (credit < KEPT_CREDIT || receiver.framesOwed < 2) return undefined;
    this.countFrame(1);
    return FrameType.Credit;
  }

  private countFrame(keptFrames: number): void {
    this.framesPosted++;
    this.grant = this.receiver.takeGrant(keptFrames);
  }

  /** A frame crosses the end of neither ring. It takes at most half of one, so that the other half can be filled. */
  private longestFrameAt(position: number): number {
    const { ringBytes, windowBytes } = this;
    const half = Math.min(ringBytes, windowBytes) >> 1;
    return Math.min(ringBytes - (position % ringBytes), windowBytes - (position % windowBytes), half, MAX_FRAME_DATA);
  }
}
