import type { Batch, MemoryRegion, ProtectionDomain, RemoteMemory } from '../../verbs';
import * as protocol from '../protocol';
import type { Inbound, Listener } from './inbound';
import * as sharedQueue from './shared-queue';
import { Purpose } from './shared-queue';
import { STALLS_BEFORE_WIDENING, WIDE_WINDOW_BYTES, type Widening } from './widening';

// An index exports through getters, which are too slow for each frame.
const { bytesIn, checkRange, FRAME_BYTES, FRAME_HEADER_BYTES, framesIn, FrameType, writeFrameHeader } = protocol;
const { FRAME_SLOTS, SEND_DEPTH } = sharedQueue;

/** Bytes leave these frame credits alone, so that End or Close can follow them whatever the peer's program does. */
const KEPT_CREDIT = 2;
const MAX_FRAME_DATA = 256 * 1024;
/** A frame's write and send, and a probe. */
const ROOM_FOR_A_FRAME = 3;
const UNSIGNALED = { signaled: false };
const withImmediate = { immediate: 0, signaled: false };

/** What the peer's hello allows. */
export interface Allowance {
  window: RemoteMemory;
  frames: number;
  immediates: boolean;
}

/** A point in what was posted. */
interface Mark {
  frames: number;
  position: number;
}

/**
 * The sending half of a link: a ring of bytes on their way out, and the credit that the peer has given. Grants show
 * what has arrived and free the ring, so a frame asks for a completion only if something waits for that.
 */
export class Outbound implements Listener {
  allowance: Allowance | undefined = undefined;
  /** The first ring, then the slots of the frames. */
  readonly slots: MemoryRegion;
  framesPosted = 0;
  private readonly slotBytes: Buffer;
  private readonly firstSlot: number;
  private ring: MemoryRegion;
  private ringBytes: Buffer;
  private window!: RemoteMemory;
  private windowSize = 0;
  private frameLimit = 0;
  /** End and Close, which follow the bytes staged so far. */
  private readonly endings: number[] = [];
  private endPosted = false;
  /** Whether to find out that frames have arrived, without waiting for their grants. */
  private confirming = false;
  /** The frames about wider windows, which take their turn when there is credit to spare. */
  private readonly notes: { type: number; body?: Uint8Array; then?(): void }[] = [];
  private stalls = 0;
  private awaitsWindow = false;
  private readonly marks: Mark[] = [];
  private probeMark: Mark | undefined = undefined;
  private unsignaled = 0;
  /** How many more bytes the last staged frame can take. */
  private frameRoom = 0;
  // Positions in the stream.
  private staged = 0;
  private posted = 0;
  private completed = 0;
  private returned = 0;
  // Counts of frames.
  private framesStaged = 0;
  private framesCompleted = 0;
  private framesReturned = 0;
  private framesArrived = 0;
  /** Up to the last one with bytes, the last one that must arrive, and the last one whose arrival will be reported. */
  private framesOfData = 0;
  private framesOfStream = 0;
  private framesWatched = 0;

  /** `acknowledged` is whether a completion means that the peer has the frame. On iWARP it has only left. */
  constructor(
    domain: ProtectionDomain,
    private readonly batch: Batch,
    private size: number,
    private readonly inbound: Inbound,
    private readonly widening: Widening,
    private readonly acknowledged: boolean,
    private readonly onWidened: () => void,
  ) {
    this.ring = this.slots = domain.allocate(size + FRAME_SLOTS * FRAME_BYTES);
    this.ringBytes = this.slotBytes = this.slots.buffer;
    this.firstSlot = size;
  }

  /** Whether the peer's program has taken every byte. */
  get allRead(): boolean {
    return this.returned === this.staged;
  }

  get allArrived(): boolean {
    return this.allRead || (this.posted === this.staged && this.framesArrived >= this.framesOfData);
  }

  /** Close adds nothing that the peer must have, once End has left. */
  get isFlushed(): boolean {
    const unposted = this.posted < this.staged || (this.endings.length > 0 && !this.endPosted);
    return !unposted && this.framesArrived >= this.framesOfStream;
  }

  get frameIsFull(): boolean {
    return this.frameRoom === 0;
  }

  /** Whether frames are getting scarce, so that it pays to let more writes share the next. */
  get isCrowded(): boolean {
    return this.credit <= FRAME_SLOTS / 2 - KEPT_CREDIT && this.frameLimit >= FRAME_SLOTS;
  }

  private get credit(): number {
    return this.frameLimit - (this.framesPosted - this.framesReturned);
  }

  agree(allowance: Allowance): void {
    this.allowance = allowance;
    this.window = allowance.window;
    this.windowSize = allowance.window.length;
    this.frameLimit = allowance.frames;
  }

  /** Copies in up to a frame's worth, and returns how much that was. It takes only bytes that have both credits. */
  stage(source: Uint8Array, start: number): number {
    const free = Math.max(this.completed, this.returned) + this.size;
    const room = Math.min(free, this.returned + this.windowSize) - this.staged;
    if (room <= 0) return 0;
    if (this.frameRoom === 0) {
      if (this.credit - this.framesStaged <= KEPT_CREDIT) return 0;
      this.framesStaged++;
      this.frameRoom = this.longestFrameAt(this.staged);
    }
    const length = Math.min(source.length - start, room, this.frameRoom);
    const bytes = length === source.length ? source : new Uint8Array(source.buffer, source.byteOffset + start, length);
    this.ringBytes.set(bytes, this.staged % this.size);
    this.staged += length;
    this.frameRoom -= length;
    if (length === room && ++this.stalls === STALLS_BEFORE_WIDENING) this.askToWiden();
    return length;
  }

  finishWith(type: typeof FrameType.End | typeof FrameType.Close): void {
    this.endings.push(type);
  }

  /** Has a frame that says nothing sent. */
  greet(): void {
    this.notes.push({ type: FrameType.Credit });
  }

  acceptGrant(grant: number): void {
    this.framesReturned += checkRange('frame grant', framesIn(grant), 0, this.framesPosted - this.framesReturned);
    this.returned += checkRange('byte grant', bytesIn(grant), 0, this.posted - this.returned);
    if (this.framesReturned > this.framesArrived) this.framesArrived = this.framesReturned;
  }

  offerWindow(window: RemoteMemory): void {
    this.notes.push({ type: FrameType.Window, body: window.toBytes() });
  }

  acceptWindow(window: RemoteMemory): void {
    if (!this.awaitsWindow) return;
    this.awaitsWindow = false;
    checkRange('window size', window.length, this.windowSize, protocol.MAX_WINDOW_BYTES);
    const ring = this.widening.allocate({ remoteWrite: false });
    if (ring === undefined) return;
    const then = (): void => {
      this.ring = ring;
      this.ringBytes = ring.buffer;
      this.size = ring.length;
      this.window = window;
      this.windowSize = window.length;
      this.onWidened();
    };
    this.notes.push({ type: FrameType.Moved, then });
  }

  /** Takes in a completion, and returns whether it shows that the peer is alive. */
  complete(purpose: Purpose): boolean {
    const { frames, position } = (purpose === Purpose.Probe ? this.probeMark : this.marks.shift()) as Mark;
    if (purpose === Purpose.Probe) this.probeMark = undefined;
    this.framesCompleted = Math.max(this.framesCompleted, frames);
    this.completed = Math.max(this.completed, position);
    if (purpose !== Purpose.Probe && !this.acknowledged) return false;
    this.framesArrived = Math.max(this.framesArrived, frames);
    return true;
  }

  /** Stages a read of the peer's first window. Its answer shows that all before it has arrived. */
  probe(id: number): void {
    if (this.probeMark !== undefined || this.allowance === undefined) return;
    const { region } = this.inbound;
    this.batch.read(id | Purpose.Probe, region, region.length - 1, 1, this.allowance.window);
    this.probeMark = { frames: (this.framesWatched = this.framesPosted), position: this.posted };
  }

  /** Stages requests for the frames that can go. With `confirm`, their arrival will be reported. */
  flush(id: number, confirm: boolean): void {
    this.confirming = confirm || this.endPosted || this.endings.length > 0;
    while (this.framesStaged > 0 && this.hasRoom) this.postData(id);
    if (this.framesStaged > 0) return;
    while (this.hasRoom && this.postSignal(id));
    if (this.confirming && this.framesOfStream > Math.max(this.framesArrived, this.framesWatched)) this.probe(id);
  }

  private get hasRoom(): boolean {
    const underWay = this.framesPosted - Math.max(this.framesCompleted, this.framesReturned);
    return underWay < FRAME_SLOTS && this.batch.available >= ROOM_FOR_A_FRAME;
  }

  /** At most half a ring, so that one half is copied while the other travels. */
  private longestFrameAt(position: number): number {
    const { size, windowSize } = this;
    const half = Math.min(size, windowSize) >> 1;
    return Math.min(size - (position % size), windowSize - (position % windowSize), half, MAX_FRAME_DATA);
  }

  private askToWiden(): void {
    this.awaitsWindow = this.windowSize < WIDE_WINDOW_BYTES && this.widening.hasRoom;
    if (this.awaitsWindow) this.notes.push({ type: FrameType.Widen });
  }

  private postData(id: number): void {
    const { batch, ring, window, posted } = this;
    const last = --this.framesStaged === 0;
    const length = last ? this.staged - posted : this.longestFrameAt(posted);
    const from = posted % this.size;
    if (last) this.frameRoom = 0;
    this.posted += length;
    this.framesOfData = this.framesOfStream = this.framesPosted + 1;
    if (length <= FRAME_BYTES - FRAME_HEADER_BYTES) {
      const to = this.slot + FRAME_HEADER_BYTES;
      if (ring === this.slots) this.slotBytes.copyWithin(to, from, from + length);
      else this.ringBytes.copy(this.slotBytes, to, from, from + length);
      this.send(id, FrameType.Data, length, length, 0);
    } else if (this.allowance?.immediates) {
      withImmediate.immediate = this.inbound.takeGrant(0);
      withImmediate.signaled = this.countFrame();
      batch.write(id | Purpose.Frame, ring, from, length, window, posted % this.windowSize, withImmediate);
    } else {
      batch.write(id | Purpose.Frame, ring, from, length, window, posted % this.windowSize, UNSIGNALED);
      this.unsignaled++;
      this.send(id, FrameType.Written, length, 0, 0);
    }
  }

  /** Stages the next frame without bytes, if one is wanted and has credit. */
  private postSignal(id: number): boolean {
    const { credit, inbound, endings } = this;
    // The last credit is only for a frame that returns some, or both sides could end up with none.
    if (credit < (inbound.framesOwed > 0 ? 1 : 2)) return false;
    if (this.notes.length > 0 && credit > KEPT_CREDIT) {
      const [{ type, body, then }] = this.notes.splice(0, 1);
      if (body !== undefined) this.slotBytes.set(body, this.slot + FRAME_HEADER_BYTES);
      this.send(id, type, 0, body?.length ?? 0, 0);
      then?.();
    } else if (endings.length > 0) {
      this.endPosted = true;
      this.framesOfStream = this.framesPosted + 1;
      this.send(id, endings.shift() as number, 0, 0, 0);
    } else if (!inbound.grantIsDue) {
      return false;
    } else if (credit > KEPT_CREDIT || this.endPosted) {
      this.send(id, FrameType.Credit, 0, 0, 0);
    } else {
      // The end may need the last credit, and so a frame to return. A peer that is owed less is not short of any.
      if (credit < KEPT_CREDIT || inbound.framesOwed < 2) return false;
      this.send(id, FrameType.Credit, 0, 0, 1);
    }
    return true;
  }

  private get slot(): number {
    return this.firstSlot + (this.framesPosted % FRAME_SLOTS) * FRAME_BYTES;
  }

  private send(id: number, type: number, length: number, bodyBytes: number, keptFrames: number): void {
    const { slot } = this;
    writeFrameHeader(this.slotBytes, slot, type, length, this.inbound.takeGrant(keptFrames));
    const options = this.countFrame() ? undefined : UNSIGNALED;
    this.batch.send(id | Purpose.Frame, this.slots, slot, FRAME_HEADER_BYTES + bodyBytes, options);
  }

  /** Returns whether the frame is to be signaled. */
  private countFrame(): boolean {
    const frames = ++this.framesPosted;
    // A peer with more room than this side grants too late to free the ring and the slots.
    const outgrown = this.windowSize > this.size || this.frameLimit > FRAME_SLOTS;
    const watched = this.confirming && this.acknowledged && frames === this.framesOfStream;
    if (++this.unsignaled < SEND_DEPTH / 2 && !outgrown && !watched) return false;
    this.unsignaled = 0;
    this.marks.push({ frames, position: this.posted });
    if (this.acknowledged) this.framesWatched = frames;
    return true;
  }
}
