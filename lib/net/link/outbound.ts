import type { MemoryRegion, ProtectionDomain, QueuePair, RemoteMemory } from '../../verbs';
import {
  bytesIn,
  checkRange,
  FRAME_BYTES,
  FRAME_HEADER_BYTES,
  framesIn,
  FrameType,
  writeFrameHeader,
} from '../protocol';
import { FRAME_SLOTS, type Inbound } from './inbound';

/** What the peer's hello allows. */
export interface Allowance {
  window: RemoteMemory;
  frames: number;
  immediates: boolean;
}

/** The sending half of a link: a ring of bytes on their way out, and the credit that the peer has given. */
export class Outbound {
  allowance: Allowance | undefined = undefined;
  /** Frames without data that are to follow the bytes staged so far. */
  private readonly signals: number[] = [];
  private readonly region: MemoryRegion;
  private readonly memory: Buffer;
  /** For each frame in flight, the position that the stream had reached with it. */
  private readonly reached = new Float64Array(FRAME_SLOTS);
  // Positions in the stream.
  private staged = 0;
  private posted = 0;
  private completed = 0;
  private returned = 0;
  // Counts of frames.
  private framesPosted = 0;
  private framesCompleted = 0;
  private framesReturned = 0;

  constructor(
    domain: ProtectionDomain,
    private readonly queuePair: QueuePair,
    private readonly size: number,
    private readonly inbound: Inbound,
    private readonly onProgress: () => void,
    private readonly onFailure: (error: Error) => void,
  ) {
    this.region = domain.allocate(size + FRAME_SLOTS * FRAME_BYTES);
    this.memory = this.region.buffer;
  }

  /** Whether all that was staged or signaled has left. */
  get isIdle(): boolean {
    return this.completed === this.staged && this.signals.length === 0 && this.framesCompleted === this.framesPosted;
  }

  /**
   * Copies in as much as there is room for, and returns how much that was. It takes only bytes that the peer has
   * given credit for, so that they get through even if the peer's reader never resumes.
   */
  stage(source: Buffer, start: number): number {
    const limit = Math.min(this.completed + this.size, this.returned + (this.allowance?.window.length ?? 0));
    const length = Math.min(source.length - start, limit - this.staged);
    if (length === 0) return 0;
    const first = source.copy(this.memory, this.staged % this.size, start, start + Math.min(length, this.untilWrap));
    if (first < length) source.copy(this.memory, 0, start + first, start + length);
    this.staged += length;
    return length;
  }

  signal(type: number): void {
    this.signals.push(type);
  }

  acceptGrant(grant: number): void {
    this.framesReturned += checkRange('frame grant', framesIn(grant), 0, this.framesPosted - this.framesReturned);
    this.returned += checkRange('byte grant', bytesIn(grant), 0, this.posted - this.returned);
  }

  /** Posts what credit allows. */
  flush(): void {
    const { allowance, inbound } = this;
    while (allowance !== undefined && this.framesPosted - this.framesCompleted < FRAME_SLOTS) {
      // The last credit is kept for a frame that returns some, or both sides could end up with none.
      const credit = allowance.frames - (this.framesPosted - this.framesReturned);
      if (credit < (inbound.framesOwed > 0 ? 1 : 2)) return;
      let sending: Promise<void>;
      if (this.posted < this.staged) sending = this.postData(allowance);
      else if (this.signals.length > 0 || inbound.grantIsDue) sending = this.send(this.signals.shift(), 0);
      else return;
      this.reached[this.framesPosted++ % FRAME_SLOTS] = this.posted;
      sending.then(this.onSent, this.onFailure);
    }
  }

  private get untilWrap(): number {
    return this.size - (this.staged % this.size);
  }

  private get slot(): number {
    return this.size + (this.framesPosted % FRAME_SLOTS) * FRAME_BYTES;
  }

  private readonly onSent = (): void => {
    this.completed = this.reached[this.framesCompleted++ % FRAME_SLOTS];
    this.onProgress();
  };

  private postData({ window, immediates }: Allowance): Promise<void> {
    const from = this.posted % this.size;
    const to = this.posted % window.length;
    // Half a ring at a time, so that one half is copied while the other travels.
    const half = Math.min(this.size, window.length) >> 1;
    const length = Math.min(this.staged - this.posted, this.size - from, window.length - to, half);
    this.posted += length;
    if (length <= FRAME_BYTES - FRAME_HEADER_BYTES) {
      this.memory.copyWithin(this.slot + FRAME_HEADER_BYTES, from, from + length);
      return this.send(FrameType.Data, length);
    }
    const local = this.region.slice(from, from + length);
    const remote = window.slice(to, to + length);
    if (immediates) return this.queuePair.write(local, remote, { immediate: this.inbound.takeGrant() });
    this.queuePair.write(local, remote).catch(this.onFailure);
    return this.send(FrameType.Written, length);
  }

  private send(type: number = FrameType.Credit, length: number): Promise<void> {
    const { slot } = this;
    writeFrameHeader(this.memory, slot, type, length, this.inbound.takeGrant());
    const end = slot + FRAME_HEADER_BYTES + (type === FrameType.Data ? length : 0);
    return this.queuePair.send(this.region.slice(slot, end));
  }
}
