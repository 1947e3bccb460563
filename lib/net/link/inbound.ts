// The global one is a getter.
import { Buffer } from 'node:buffer';
import { type Batch, type Completions, type MemoryRegion, type ProtectionDomain, RemoteMemory } from '../../verbs';
import * as protocol from '../protocol';
import * as sharedQueue from './shared-queue';
import type { Widening } from './widening';

// An index exports through getters, which are too slow for each frame.
const { checkRange, FIRST_IGNORABLE_TYPE, FRAME_BYTES, FRAME_HEADER_BYTES, FrameType, grantOf, protocolError, wordAt } =
  protocol;
const { FRAME_SLOTS } = sharedQueue;

/** What the peer says about the other direction. */
export interface Listener {
  acceptGrant(grant: number): void;
  acceptWindow(window: RemoteMemory): void;
  /** The peer is to be told of this wider window. */
  offerWindow(window: RemoteMemory): void;
}

/** The receiving half of a link: a ring that the peer fills, and the credit that is owed to it. */
export class Inbound {
  /** The first window, then the slots of the receives, and last a byte for probes to land in. */
  readonly region: MemoryRegion;
  readonly window: RemoteMemory;
  /** The peer has sent End. */
  ended = false;
  /** The peer has sent Close. */
  closed = false;
  framesOwed = 0;
  private readonly slots: Buffer;
  private readonly firstSlot: number;
  private ring: Buffer;
  private wideRing: Buffer | undefined = undefined;
  private askedToWiden = false;
  private nextSlot = 0;
  private freeSlots = FRAME_SLOTS;
  // Positions in the stream.
  private arrived = 0;
  private consumed = 0;
  private granted = 0;

  constructor(
    domain: ProtectionDomain,
    private readonly batch: Batch,
    private size: number,
    private readonly widening: Widening,
  ) {
    // iWARP wants the place where a read lands to be remotely writable.
    this.region = domain.allocate(size + FRAME_SLOTS * FRAME_BYTES + 1, { remoteRead: true, remoteWrite: true });
    this.window = this.region.remote(0, size);
    this.ring = this.slots = this.region.buffer;
    this.firstSlot = size;
  }

  get available(): number {
    return this.arrived - this.consumed;
  }

  /** Whether enough is owed to be worth a frame of its own. */
  get grantIsDue(): boolean {
    return this.framesOwed >= FRAME_SLOTS / 2 || 2 * (this.consumed - this.granted) >= this.size;
  }

  /** Stages a receive for each slot that has none. They are posted ahead of the frame that grants them. */
  stageReceives(id: number): void {
    for (; this.freeSlots > 0; this.freeSlots--) {
      const slot = (this.nextSlot + FRAME_SLOTS - this.freeSlots) % FRAME_SLOTS;
      this.batch.receive(id, this.region, this.firstSlot + slot * FRAME_BYTES, FRAME_BYTES);
    }
  }

  /** All that is owed, but for `kept` frames. */
  takeGrant(kept: number): number {
    const grant = grantOf(this.framesOwed - kept, this.consumed - this.granted);
    this.framesOwed = kept;
    this.granted = this.consumed;
    return grant;
  }

  /** Copies bytes out of the ring, so that the reader may keep them. */
  read(limit: number): Buffer {
    const chunk = Buffer.allocUnsafe(Math.min(limit, this.available));
    this.readInto(chunk);
    return chunk;
  }

  readInto(target: Uint8Array): number {
    const length = Math.min(target.length, this.available);
    const at = this.consumed % this.size;
    const first = Math.min(length, this.size - at);
    this.ring.copy(target, 0, at, at + first);
    if (first < length) this.ring.copy(target, first, 0, length - first);
    this.consumed += length;
    return length;
  }

  /** The next bytes where they lie, up to the end of the ring. */
  peek(): Buffer {
    const at = this.consumed % this.size;
    return this.ring.subarray(at, Math.min(at + this.available, this.size));
  }

  skip(length: number): void {
    this.consumed += length;
  }

  /** Takes in the next frame. It throws if the peer broke a rule. */
  accept(completions: Completions, index: number, immediates: boolean, listener: Listener): void {
    const at = this.firstSlot + this.nextSlot * FRAME_BYTES;
    const byteLength = completions.byteLength(index);
    const immediate = completions.immediate(index);
    this.nextSlot = (this.nextSlot + 1) % FRAME_SLOTS;
    this.freeSlots++;
    if (++this.framesOwed > FRAME_SLOTS) throw protocolError('it sent a frame without credit');
    if (immediate !== undefined) {
      if (!immediates) throw protocolError('it sent immediate data, which was not agreed');
      this.advance(byteLength);
      return listener.acceptGrant(immediate);
    }
    checkRange('frame length', byteLength, FRAME_HEADER_BYTES, FRAME_BYTES);
    const type = this.slots[at];
    const length = wordAt(this.slots, at) & 0xff_ffff;
    const start = at + FRAME_HEADER_BYTES;
    if (type === FrameType.Data) {
      checkRange('data length', length, 1, byteLength - FRAME_HEADER_BYTES);
      const to = this.advance(length);
      if (this.ring === this.slots) this.ring.copyWithin(to, start, start + length);
      else this.slots.copy(this.ring, to, start, start + length);
    } else if (type === FrameType.Written) {
      this.advance(length);
    } else if (type !== FrameType.Credit) {
      this.acceptSignal(type, this.slots.subarray(start, at + byteLength), listener);
    }
    listener.acceptGrant(wordAt(this.slots, at + 4));
  }

  private acceptSignal(type: number, body: Buffer, listener: Listener): void {
    if (type === FrameType.End) {
      this.ended = true;
    } else if (type === FrameType.Close) {
      this.closed = true;
    } else if (type === FrameType.Widen && !this.askedToWiden) {
      this.askedToWiden = true;
      const region = this.widening.allocate({ remoteWrite: true });
      this.wideRing = region?.buffer;
      if (region !== undefined) listener.offerWindow(region.remote());
    } else if (type === FrameType.Window) {
      if (body.length >= protocol.WINDOW_BYTES) listener.acceptWindow(RemoteMemory.fromBytes(body));
    } else if (type === FrameType.Moved && this.wideRing !== undefined) {
      this.moveTo(this.wideRing);
    } else if (type < FIRST_IGNORABLE_TYPE) {
      throw protocolError(`it sent a frame of the unknown type ${type}`);
    }
  }

  /** Unread bytes go to their places in the new ring. The peer has no credit for those, so it cannot be writing there. */
  private moveTo(ring: Buffer): void {
    const unread = this.read(Infinity);
    this.consumed -= unread.length;
    this.ring = ring;
    this.size = ring.length;
    this.wideRing = undefined;
    unread.copy(ring, 0, unread.copy(ring, this.consumed % this.size));
  }

  /** Counts bytes as arrived, and returns their place in the ring. */
  private advance(length: number): number {
    if (this.ended || this.closed) throw protocolError('it sent data after its end');
    const at = this.arrived % this.size;
    const credit = this.size - (this.arrived - this.granted);
    this.arrived += checkRange('data length', length, 1, Math.min(credit, this.size - at));
    return at;
  }
}
