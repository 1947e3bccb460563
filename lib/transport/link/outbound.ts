import { putWord } from '../../support';
import type { Batch, MemoryRegion, QueuePair, RemoteMemory } from '../../verbs';
import {
  checkRange,
  FRAME_BYTES,
  FRAME_HEADER_BYTES,
  FRAME_SLOTS,
  FrameType,
  type Hello,
  MAX_DATA_BYTES,
  MAX_WINDOW_BYTES,
  MIN_WINDOW_BYTES,
  type Sender,
  WIDEN_BYTES,
  WINDOW_BYTES,
  writeFrameHeader,
} from '../protocol';
import { Arrivals } from './arrivals';
import { Growth } from './growth';
import type { Span } from './link';
import { Purpose } from './pump';
import type { Widening } from './widening';

/** A frame can take a write and a send, and most are unsignaled, so they keep their places for a while. */
export const SEND_DEPTH = 48;
/** A frame's write and send, and a probe. */
const ROOM_FOR_A_FRAME = 3;
const UNSIGNALED = { signaled: false };
const withImmediate = { immediate: 0, signaled: false };

/** The memory and the requests of a verbs link's sending half. */
export class Outbound {
  /** The first ring, and then a slot for each frame under way. Frame `n` has slot `n % FRAME_SLOTS`. */
  readonly region: MemoryRegion;
  private readonly batch: Batch;
  private readonly arrivals: Arrivals;
  private readonly slots: Buffer;
  private readonly firstSlot: number;
  /** The ring in use. Byte `p` of the stream belongs at `p % sender.ringBytes`. */
  private ring: MemoryRegion;
  private ringBuffer: Buffer;
  /** Whether the staged bytes are in the next frame's slot, which spares a copy while they fit. Otherwise they are in the ring. */
  private stagedInSlot = false;
  /** The peer's first window, which probes read. It is absent until its hello has come. */
  private firstWindow: RemoteMemory | undefined = undefined;
  /** The peer's window in use. */
  private window!: RemoteMemory;
  private usesImmediates = false;
  /** Whether to find out that frames have arrived, without waiting for their grants. */
  private confirming = false;
  /** How many requests have been staged since the last signaled one. */
  private unsignaled = 0;
  private readonly growth: Growth;
  /** This side's next window, for the Window frame. */
  private offeredWindow: RemoteMemory | undefined = undefined;
  /** What takes the place of the peer's window, behind the Moved frame. */
  private nextWindow: RemoteMemory | undefined = undefined;

  /** Probes land in the last byte of `probeLanding`. */
  constructor(
    { protectionDomain, batch }: QueuePair,
    private readonly id: number,
    private readonly sender: Sender,
    widening: Widening,
    private readonly probeLanding: MemoryRegion,
    private readonly onRoom: () => void,
  ) {
    this.batch = batch;
    this.arrivals = new Arrivals(protectionDomain.device.transport !== 'iwarp');
    this.ring = this.region = protectionDomain.allocate(sender.ringBytes + FRAME_SLOTS * FRAME_BYTES);
    this.ringBuffer = this.slots = this.region.buffer;
    this.firstSlot = sender.ringBytes;
    this.growth = new Growth(sender, widening);
  }

  /** Whether the peer's program has taken every byte. */
  get allRead(): boolean {
    return this.sender.returned === this.sender.staged;
  }

  get allArrived(): boolean {
    const { sender, arrivals } = this;
    return this.allRead || (sender.posted === sender.staged && arrivals.framesArrived >= arrivals.framesOfData);
  }

  /** Close adds nothing that the peer must have, once End has left. */
  get isFlushed(): boolean {
    const { sender, arrivals } = this;
    const hasUnposted = sender.posted < sender.staged || (sender.endings.length > 0 && !sender.endPosted);
    return !hasUnposted && arrivals.framesArrived >= arrivals.framesOfStream;
  }

  /**
   * Bytes are out of the ring once the device is done with them, or the peer has read them. It counts those in an earlier
   * ring too, so that the first ring is free by the time that it is used again.
   */
  private get ringRoom(): number {
    const { sender } = this;
    return Math.max(Math.max(this.arrivals.completed, sender.returned) + sender.ringBytes - sender.staged, 0);
  }

  private get nextSlot(): number {
    return this.firstSlot + (this.sender.framesPosted % FRAME_SLOTS) * FRAME_BYTES;
  }

  private get nextSlotIsFree(): boolean {
    const { framesPosted, framesReturned } = this.sender;
    return framesPosted - Math.max(this.arrivals.framesCompleted, framesReturned) < FRAME_SLOTS;
  }

  private get canStageFrame(): boolean {
    return this.nextSlotIsFree && this.batch.available >= ROOM_FOR_A_FRAME;
  }

  agree({ window, frames }: Hello, usesImmediates: boolean): void {
    this.firstWindow = this.window = window;
    this.usesImmediates = usesImmediates;
    this.sender.windowBytes = window.length;
    this.sender.frameLimit = frames;
  }

  reserve(wanted: number, span: Span): Span {
    const { sender } = this;
    const length = Math.min(wanted, sender.room, this.ringRoom);
    const waiting = sender.staged - sender.posted;
    const joinsSlot = waiting === 0 ? this.nextSlotIsFree : this.stagedInSlot && sender.frameRoom > 0;
    const slotBody = this.nextSlot + FRAME_HEADER_BYTES;
    if (joinsSlot && waiting + length <= MAX_DATA_BYTES) {
      this.stagedInSlot = true;
      return span.set(this.slots, slotBody + waiting, length);
    }
    if (this.stagedInSlot)
      this.slots.copy(this.ringBuffer, sender.posted % sender.ringBytes, slotBody, slotBody + waiting);
    this.stagedInSlot = false;
    return span.set(this.ringBuffer, sender.staged % sender.ringBytes, length);
  }

  commit(length: number): void {
    this.sender.stage(length);
    if (this.sender.byteCredit === 0 || this.ringRoom === 0) this.growth.noteStall();
  }

  /** It throws if the peer broke a rule. */
  acceptGrant(grant: number): void {
    this.sender.acceptGrant(grant);
    this.arrivals.noteArrived(this.sender.framesReturned);
  }

  /** Takes in a completion, and returns whether it is the peer's answer. */
  complete(purpose: Purpose): boolean {
    const peerAnswered = this.arrivals.complete(purpose);
    this.growth.freeRetired(this.arrivals.framesCompleted);
    return peerAnswered;
  }

  trim(isShort: boolean): void {
    this.growth.trim(isShort);
  }

  /** Has the peer told of this side's next window. */
  offerWindow(window: RemoteMemory): void {
    this.offeredWindow = window;
    this.sender.notes.push(FrameType.Window);
  }

  /** Takes the peer's next window, unless that is out of turn. */
  acceptWindow(window: RemoteMemory): void {
    if (!this.growth.hasAsked || this.nextWindow !== undefined) return;
    checkRange('window size', window.length, MIN_WINDOW_BYTES, MAX_WINDOW_BYTES);
    this.nextWindow = window;
    this.sender.notes.push(FrameType.Moved);
  }

  /** Stages requests for the frames that can go. With `confirm`, their arrival will be reported. */
  stageFrames(confirm: boolean): void {
    const { sender } = this;
    this.confirming = confirm || sender.endPosted || sender.endings.length > 0;
    while (sender.framesStaged > 0 && this.canStageFrame) this.stageData();
    if (sender.framesStaged > 0) return;
    while (this.canStageFrame && this.stageSignal());
    if (this.growth.isDue) this.changeRing();
    const { arrivals } = this;
    // A peer with a wider window grants too late to free the ring. On iWARP, no completion but a probe's does that.
    const isRingStuck =
      sender.windowBytes > sender.ringBytes && this.ringRoom === 0 && arrivals.framesWatched < arrivals.framesOfData;
    if ((this.confirming && arrivals.needsProbe) || isRingStuck || this.growth.hasRetired) this.stageProbe();
  }

  /** Stages a read of the peer's first window. Its answer shows that all before it has arrived. */
  stageProbe(): void {
    const { arrivals, firstWindow, probeLanding, sender } = this;
    if (arrivals.isProbing || firstWindow === undefined) return;
    this.batch.read(this.id | Purpose.Probe, probeLanding, probeLanding.length - 1, 1, firstWindow);
    arrivals.expect(Purpose.Probe, sender.framesPosted, sender.posted);
  }

  private stageData(): void {
    const { batch, ring, window, sender, arrivals, nextSlot: slot } = this;
    const from = sender.posted % sender.ringBytes;
    const to = sender.posted % sender.windowBytes;
    const length = sender.takeData();
    arrivals.framesOfData = arrivals.framesOfStream = sender.framesPosted;
    if (length <= MAX_DATA_BYTES) {
      if (!this.stagedInSlot) this.ringBuffer.copy(this.slots, slot + FRAME_HEADER_BYTES, from, from + length);
      this.stagedInSlot = false;
      this.stageSend(slot, FrameType.Data, length, length);
    } else if (this.usesImmediates) {
      withImmediate.immediate = sender.grant;
      withImmediate.signaled = this.chooseSignaling();
      batch.write(this.id | Purpose.Send, ring, from, length, window, to, withImmediate);
    } else {
      batch.write(this.id | Purpose.Send, ring, from, length, window, to, UNSIGNALED);
      this.unsignaled++;
      this.stageSend(slot, FrameType.Written, length, 0);
    }
  }

  /** Stages the next frame without bytes, and returns whether there was one. */
  private stageSignal(): boolean {
    const { sender, nextSlot: slot } = this;
    const type = sender.takeSignal();
    if (type === undefined) return false;
    if (type === FrameType.End || type === FrameType.Close) this.arrivals.framesOfStream = sender.framesPosted;
    const body = slot + FRAME_HEADER_BYTES;
    let bodyBytes = 0;
    if (type === FrameType.Window) {
      this.slots.set((this.offeredWindow as RemoteMemory).toBytes(), body);
      bodyBytes = WINDOW_BYTES;
    } else if (type === FrameType.Widen) {
      putWord(this.slots, body, this.growth.wantedBytes);
      bodyBytes = WIDEN_BYTES;
    }
    this.stageSend(slot, type, 0, bodyBytes);
    if (type === FrameType.Moved) this.moveToNextWindow();
    return true;
  }

  private moveToNextWindow(): void {
    this.window = this.nextWindow as RemoteMemory;
    this.nextWindow = undefined;
    this.sender.windowBytes = this.window.length;
    this.growth.noteMove();
    this.onRoom();
  }

  /** No bytes may be staged. */
  private changeRing(): void {
    const ring = this.growth.chooseRing() ?? this.region;
    if (ring === this.ring) return;
    this.ring = ring;
    this.ringBuffer = ring.buffer;
    this.sender.ringBytes = ring === this.region ? this.firstSlot : ring.length;
    this.onRoom();
  }

  private stageSend(slot: number, type: FrameType, length: number, bodyBytes: number): void {
    writeFrameHeader(this.slots, slot, type, length, this.sender.grant);
    const options = this.chooseSignaling() ? undefined : UNSIGNALED;
    this.batch.send(this.id | Purpose.Send, this.region, slot, FRAME_HEADER_BYTES + bodyBytes, options);
  }

  /** Decides whether the frame that was just taken gets a completion. */
  private chooseSignaling(): boolean {
    const { sender, arrivals } = this;
    this.unsignaled++;
    const queueIsFilling = this.unsignaled >= SEND_DEPTH / 2;
    // A peer with more room than this side grants too late to free the ring and the slots.
    const peerIsLarger =
      (arrivals.acknowledged && sender.windowBytes > sender.ringBytes) || sender.frameLimit > FRAME_SLOTS;
    const isAwaited = this.confirming && arrivals.acknowledged && sender.framesPosted === arrivals.framesOfStream;
    if (!queueIsFilling && !peerIsLarger && !isAwaited) return false;
    this.unsignaled = 0;
    arrivals.expect(Purpose.Send, sender.framesPosted, sender.posted);
    return true;
  }
}
