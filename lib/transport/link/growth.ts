import type { MemoryRegion } from '../../verbs';
import { FrameType, type Sender } from '../protocol';
import type { WideRing, Widening } from './widening';

/** A writer asks for the first size as soon as it has filled its window, and for the second if it keeps doing so. */
export const WIDE_BYTES = 128 * 1024;
const WIDEST_BYTES = 1024 * 1024;
const STALLS_BEFORE_ASKING = 16;

/** When a writer asks for a wider window, and how large its own ring is. The ring follows the window, as far as the budget allows. */
export class Growth {
  /** Whether it has ever sent Widen, which is its promise to follow. */
  hasAsked = false;
  /** The size that its latest Widen asks for. */
  wantedBytes = 0;
  /** Whether `chooseRing` may give another ring. */
  isDue = false;
  /** How often the writer has filled its window or its ring since the window changed. */
  private stalls = 0;
  /** Present while the ring in use is not the first. */
  private wide: WideRing | undefined = undefined;
  private mustShrink = false;
  /** A ring that is no longer in use. The device is done with it once so many frames have completed. */
  private retired: { ring: WideRing; frames: number } | undefined = undefined;
  private stagedAtTrim = 0;

  constructor(
    private readonly sender: Sender,
    private readonly widening: Widening,
  ) {}

  get hasRetired(): boolean {
    return this.retired !== undefined;
  }

  noteStall(): void {
    const { windowBytes, ringBytes, notes } = this.sender;
    const isNarrow = Math.min(windowBytes, ringBytes) < WIDE_BYTES;
    this.stalls++;
    if (this.stalls % STALLS_BEFORE_ASKING !== 0 && !(this.stalls === 1 && isNarrow)) return;
    if (ringBytes < windowBytes) this.isDue = true;
    const wanted = this.widening.roomFor(isNarrow ? WIDE_BYTES : WIDEST_BYTES);
    if (wanted <= windowBytes || notes.includes(FrameType.Widen)) return;
    this.wantedBytes = wanted;
    this.hasAsked = true;
    notes.push(FrameType.Widen);
  }

  noteMove(): void {
    this.stalls = 0;
    this.mustShrink = this.sender.windowBytes < this.sender.ringBytes;
    this.isDue = true;
  }

  trim(isShort: boolean): void {
    const isQuiet = this.sender.staged === this.stagedAtTrim;
    this.stagedAtTrim = this.sender.staged;
    if (this.wide === undefined || !(isQuiet || isShort)) return;
    this.stalls = 0;
    this.mustShrink = this.isDue = true;
  }

  /** The wide ring to use from now on, if any. No bytes may be staged. */
  chooseRing(): MemoryRegion | undefined {
    const { wide, sender } = this;
    if (this.hasRetired) return wide?.region;
    const next = this.mustShrink
      ? undefined
      : (this.widening.allocate(sender.windowBytes, sender.ringBytes, { remoteWrite: false }) ?? wide);
    this.mustShrink = this.isDue = false;
    if (wide !== undefined && next !== wide) this.retired = { ring: wide, frames: sender.framesPosted };
    this.wide = next;
    return next?.region;
  }

  freeRetired(framesCompleted: number): void {
    if (this.retired === undefined || framesCompleted < this.retired.frames) return;
    this.widening.free(this.retired.ring);
    this.retired = undefined;
  }
}
