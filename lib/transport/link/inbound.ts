import { pinBudget } from '../../memory';
import { wordAt } from '../../support';
import { type Batch, type Completions, type MemoryRegion, type QueuePair, RemoteMemory } from '../../verbs';
import {
  checkRange,
  FIRST_IGNORABLE_TYPE,
  FRAME_BYTES,
  FRAME_HEADER_BYTES,
  FRAME_SLOTS,
  FrameType,
  protocolError,
  type Receiver,
  WIDEN_BYTES,
  WINDOW_BYTES,
} from '../protocol';
import { WIDE_BYTES } from './growth';
import type { Span } from './link';
import type { Outbound } from './outbound';
import type { WideRing, Widening } from './widening';

/** The memory and the receives of a verbs link's receiving half. */
export class Inbound {
  /** The first window, then a slot for each receive, and last a byte for probes to land in. */
  readonly region: MemoryRegion;
  /** The first window, as the hello names it. */
  readonly window: RemoteMemory;
  takesImmediates = false;
  private readonly batch: Batch;
  private readonly slots: Buffer;
  private readonly firstSlot: number;
  /** The window in use. Byte `p` of the stream belongs at `p % receiver.windowBytes`. */
  private ring: Buffer;
  /** The windows that the peer has left with bytes unread, the oldest first. Each has the stream up to its `end`. */
  private readonly formerRings: { ring: Buffer; windowBytes: number; end: number }[] = [];
  /** Present while the window in use is not the first. */
  private wide: WideRing | undefined = undefined;
  /** The window that the peer has been offered and has not moved to. Without `wide` it is the first. */
  private offered: { wide: WideRing | undefined } | undefined = undefined;
  /** The size that the peer has asked for and has had no answer to, or 0. */
  private wantedBytes = 0;
  /** Whether the peer has promised to move to every window that it is offered, a narrower one too. */
  private peerFollows = false;
  private arrivedAtTrim = 0;
  /** The slot that the next frame comes in. The `freeSlots` before it have no receive. */
  private nextSlot = 0;
  private freeSlots = FRAME_SLOTS;
  /**
   * A Data frame that finds nothing unread stays in its slot, which spares a copy. While that is so, all the unread
   * bytes are in `slots` from here on. Otherwise this is -1, and they are all in the ring.
   */
  private unreadInSlot = -1;

  constructor(
    queuePair: QueuePair,
    private readonly id: number,
    private readonly receiver: Receiver,
    private readonly widening: Widening,
  ) {
    const { windowBytes } = receiver;
    // iWARP wants the place where a read lands to be remotely writable.
    const access = { remoteRead: true, remoteWrite: true };
    this.region = queuePair.protectionDomain.allocate(windowBytes + FRAME_SLOTS * FRAME_BYTES + 1, access);
    this.window = this.region.remote(0, windowBytes);
    this.batch = queuePair.batch;
    this.ring = this.slots = this.region.buffer;
    this.firstSlot = windowBytes;
  }

  /** Stages a receive for each slot that has none. They are posted ahead of the frame that grants them. */
  stageReceives(): void {
    this.vacateSlot();
    for (; this.freeSlots > 0; this.freeSlots--) {
      const slot = (this.nextSlot + FRAME_SLOTS - this.freeSlots) % FRAME_SLOTS;
      this.batch.receive(this.id, this.region, this.firstSlot + slot * FRAME_BYTES, FRAME_BYTES);
    }
  }

  peek(span: Span): Span {
    const { available, consumed, windowBytes } = this.receiver;
    if (this.unreadInSlot >= 0) return span.set(this.slots, this.unreadInSlot, available);
    if (this.formerRings.length > 0) {
      const [former] = this.formerRings;
      const at = consumed % former.windowBytes;
      return span.set(former.ring, at, Math.min(former.end - consumed, former.windowBytes - at));
    }
    const at = consumed % windowBytes;
    return span.set(this.ring, at, Math.min(available, windowBytes - at));
  }

  skip(length: number): void {
    const { receiver } = this;
    receiver.consumed += length;
    if (this.unreadInSlot >= 0) this.unreadInSlot = receiver.available > 0 ? this.unreadInSlot + length : -1;
    else if (this.formerRings.length > 0 && receiver.consumed >= this.formerRings[0].end) this.formerRings.shift();
  }

  /** Answers a Widen. Beyond the first step that waits for the reader, since a wider window does nothing for a slow one. */
  offerWiderWindow(outbound: Outbound): void {
    const { wantedBytes, receiver } = this;
    // Former windows are held for as long as they have one byte unread, so a peer must not pile them up.
    if (wantedBytes === 0 || this.offered !== undefined || this.formerRings.length > 1) return;
    const isBehind = 2 * receiver.available > Math.max(receiver.windowBytes, WIDE_BYTES);
    if (isBehind) return;
    this.wantedBytes = 0;
    const wide = this.widening.allocate(wantedBytes, receiver.windowBytes, { remoteWrite: true });
    if (wide === undefined) return;
    this.offered = { wide };
    outbound.offerWindow(wide.region.remote());
  }

  /** Has the peer go back to the first window. */
  trim(isShort: boolean, outbound: Outbound): void {
    const isQuiet = this.receiver.arrived === this.arrivedAtTrim;
    this.arrivedAtTrim = this.receiver.arrived;
    if (this.wide === undefined || this.offered !== undefined || !this.peerFollows || !(isQuiet || isShort)) return;
    this.offered = { wide: undefined };
    outbound.offerWindow(this.window);
  }

  /** Moves the bytes that are still in a slot to their place in the ring. */
  vacateSlot(): void {
    if (this.unreadInSlot < 0) return;
    const { available, consumed, windowBytes } = this.receiver;
    this.copyToRing(consumed % windowBytes, this.unreadInSlot, available);
    this.unreadInSlot = -1;
  }

  /** Takes in the next frame. It throws if the peer broke a rule. */
  accept(completions: Completions, index: number, outbound: Outbound): void {
    const { receiver, slots } = this;
    const at = this.firstSlot + this.nextSlot * FRAME_BYTES;
    const byteLength = completions.byteLength(index);
    const immediate = completions.immediate(index);
    this.vacateSlot();
    this.nextSlot = (this.nextSlot + 1) % FRAME_SLOTS;
    this.freeSlots++;
    receiver.acceptFrame();
    if (immediate !== undefined) {
      if (!this.takesImmediates) throw protocolError('it sent immediate data, which was not agreed');
      receiver.acceptBytes(byteLength);
      return outbound.acceptGrant(immediate);
    }
    checkRange('frame length', byteLength, FRAME_HEADER_BYTES, FRAME_BYTES);
    const type = slots[at];
    const length = wordAt(slots, at) & 0xff_ffff;
    const start = at + FRAME_HEADER_BYTES;
    if (type === FrameType.Data) {
      checkRange('data length', length, 1, byteLength - FRAME_HEADER_BYTES);
      const place = receiver.acceptBytes(length);
      if (receiver.available === length) this.unreadInSlot = start;
      else this.copyToRing(place, start, length);
    } else if (type === FrameType.Written) {
      receiver.acceptBytes(length);
    } else if (type !== FrameType.Credit) {
      this.acceptSignal(type, slots.subarray(start, at + byteLength), outbound);
    }
    outbound.acceptGrant(wordAt(slots, at + 4));
  }

  private copyToRing(place: number, start: number, length: number): void {
    if (this.ring === this.slots) this.ring.copyWithin(place, start, start + length);
    else this.slots.copy(this.ring, place, start, start + length);
  }

  private acceptSignal(type: number, body: Buffer, outbound: Outbound): void {
    if (type === FrameType.End) {
      this.receiver.ended = true;
    } else if (type === FrameType.Close) {
      this.receiver.closed = true;
    } else if (type === FrameType.Widen) {
      this.peerFollows = body.length >= WIDEN_BYTES;
      // Under a limit, what could not be taken back is better spent on more sockets.
      if (this.peerFollows) this.wantedBytes = wordAt(body, 0) > WIDE_BYTES ? Infinity : WIDE_BYTES;
      else if (pinBudget.limitBytes === Infinity) this.wantedBytes = Infinity;
    } else if (type === FrameType.Window) {
      if (body.length >= WINDOW_BYTES) outbound.acceptWindow(RemoteMemory.fromBytes(body));
    } else if (type === FrameType.Moved && this.offered !== undefined) {
      this.moveTo(this.offered.wide);
    } else if (type < FIRST_IGNORABLE_TYPE) {
      throw protocolError(`it sent a frame of the unknown type ${type}`);
    }
  }

  /**
   * Unread bytes stay where they are, since a region's bytes outlive it. If the peer comes back to the first window while
   * that has some, it has no credit for their places.
   */
  private moveTo(wide: WideRing | undefined): void {
    const { consumed, arrived, windowBytes } = this.receiver;
    if (arrived > (this.formerRings.at(-1)?.end ?? consumed))
      this.formerRings.push({ ring: this.ring, windowBytes, end: arrived });
    if (this.wide !== undefined) this.widening.free(this.wide);
    this.wide = wide;
    this.offered = undefined;
    this.ring = wide?.region.buffer ?? this.slots;
    this.receiver.windowBytes = (wide?.region ?? this.window).length;
  }
}
