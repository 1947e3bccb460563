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
  type Sender,
  WINDOW_BYTES,
  writeFrameHeader,
} from '../protocol';
import { Arrivals } from './arrivals';
import type { Span } from './link';
import { Purpose } from './pump';
import { STALLS_BEFORE_WIDENING, WIDE_WINDOW_BYTES, type Widening } from './widening';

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
  /** How often the writer has filled the window. */
  private stalls = 0;
  private awaitsWindow = false;
  /** This side's wider window, for the Window frame. */
  private offeredWindow: RemoteMemory | undefined = undefined;
  /** What takes the place of the ring and the window, behind the Moved frame. */
  private wider: { ring: MemoryRegion; window: RemoteMemory } | undefined = undefined;

  /** Probes land in the last byte of `probeLanding`. */
  constructor(
    { protectionDomain, batch }: QueuePair,
    private readonly id: number,
    private readonly sender: Sender,
    private readonly widening: Widening,
    private readonly probeLanding: MemoryRegion,
    private readonly onWidened: () => void,
  ) {
    this.batch = batch;
    this.arrivals = new Arrivals(protectionDomain.device.transport !== 'iwarp');
    this.ring = this.region = protectionDomain.allocate(sender.ringBytes + FRAME_SLOTS * FRAME_BYTES);
    this.ringBuffer = this.slots = this.region.buffer;
    this.firstSlot = sender.ringBytes;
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

  /** Bytes are out of the ring once the device is done with them, or the peer has read them. */
  private get ringRoom(): number {
    const { sender } = this;
    return Math.max(this.arrivals.completed, sender.returned) + sender.ringBytes - sender.staged;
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
    if (this.sender.byteCredit > 0 && this.ringRoom > 0) return;
    this.stalls++;
    if (this.stalls === STALLS_BEFORE_WIDENING) this.askToWiden();
  }

  /** It throws if the peer broke a rule. */
  acceptGrant(grant: number): void {
    this.sender.acceptGrant(grant);
    this.arrivals.noteArrived(this.sender.framesReturned);
  }

  /** Takes in a completion, and returns whether it is the peer's answer. */
  complete(purpose: Purpose): boolean {
    return this.arrivals.complete(purpose);
  }

  /** Has the peer told of this side's wider window. */
  offerWindow(window: RemoteMemory): void {
    this.offeredWindow = window;
    this.sender.notes.push(FrameType.Window);
  }

  /** Takes the peer's wider window, if that was asked for and there is memory for a ring to match. */
  acceptWindow(window: RemoteMemory): void {
    if (!this.awaitsWindow) return;
    this.awaitsWindow = false;
    checkRange('window size', window.length, this.sender.windowBytes, MAX_WINDOW_BYTES);
    const ring = this.widening.allocate({ remoteWrite: false });
    if (ring === undefined) return;
    this.wider = { ring, window };
    this.sender.notes.push(FrameType.Moved);
  }

  /** Stages requests for the frames that can go. With `confirm`, their arrival will be reported. */
  stageFrames(confirm: boolean): void {
    const { sender } = this;
    this.confirming = confirm || sender.endPosted || sender.endings.length > 0;
    while (sender.framesStaged > 0 && this.canStageFrame) this.stageData();
    if (sender.framesStaged > 0) return;
    while (this.canStageFrame && this.stageSignal());
    if (this.confirming && this.arrivals.needsProbe) this.stageProbe();
  }

  /** Stages a read of the peer's first window. Its answer shows that all before it has arrived. */
  stageProbe(): void {
    const { arrivals, firstWindow, probeLanding, sender } = this;
    if (arrivals.isProbing || firstWindow === undefined) return;
    this.batch.read(this.id | Purpose.Probe, probeLanding, probeLanding.length - 1, 1, firstWindow);
    arrivals.expect(Purpose.Probe, sender.framesPosted, sender.posted);
  }

  private askToWiden(): void {
    this.awaitsWindow = this.sender.windowBytes < WIDE_WINDOW_BYTES && this.widening.hasRoom;
    if (this.awaitsWindow) this.sender.notes.push(FrameType.Widen);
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
    if (type === FrameType.Window)
      this.slots.set((this.offeredWindow as RemoteMemory).toBytes(), slot + FRAME_HEADER_BYTES);
    this.stageSend(slot, type, 0, type === FrameType.Window ? WINDOW_BYTES : 0);
    if (type === FrameType.Moved) this.moveToWider();
    return true;
  }

  private moveToWider(): void {
    const { ring, window } = this.wider as NonNullable<Outbound['wider']>;
    this.ring = ring;
    this.ringBuffer = ring.buffer;
    this.window = window;
    this.sender.ringBytes = ring.length;
    this.sender.windowBytes = window.length;
    this.onWidened();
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
    const peerIsLarger = sender.windowBytes > sender.ringBytes || sender.frameLimit > FRAME_SLOTS;
    const isAwaited = this.confirming && arrivals.acknowledged && sender.framesPosted === arrivals.framesOfStream;
    if (!queueIsFilling && !peerIsLarger && !isAwaited) return false;
    this.unsignaled = 0;
    arrivals.expect(Purpose.Send, sender.framesPosted, sender.posted);
    return true;
  }
}
