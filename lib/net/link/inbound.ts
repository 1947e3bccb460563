import type { ProtectionDomain, QueuePair, Received, RegionSlice, RemoteMemory } from '../../verbs';
import {
  checkRange,
  FIRST_IGNORABLE_TYPE,
  FRAME_BYTES,
  FRAME_HEADER_BYTES,
  FrameType,
  grantOf,
  protocolError,
  readFrameHeader,
} from '../protocol';

/** How many receives a socket keeps posted, and how many frames it has under way. */
export const FRAME_SLOTS = 16;

/** The receiving half of a link: a ring that the peer fills, and the credit that is owed to it. */
export class Inbound {
  readonly window: RemoteMemory;
  /** Where a keep-alive's read lands. iWARP wants that to be remotely writable. */
  readonly scratch: RegionSlice;
  /** The peer will send no more bytes. */
  ended = false;
  /** The peer will read no more either. */
  closed = false;
  framesOwed = 0;
  private readonly memory: Buffer;
  private readonly slots: RegionSlice[];
  private nextSlot = 0;
  // Positions in the stream.
  private arrived = 0;
  private consumed = 0;
  private granted = 0;

  constructor(
    domain: ProtectionDomain,
    private readonly queuePair: QueuePair,
    private readonly size: number,
    private readonly onReceived: (received: Received) => void,
    private readonly onFailure: (error: Error) => void,
  ) {
    const end = size + FRAME_SLOTS * FRAME_BYTES;
    const region = domain.allocate(end + 1, { remoteRead: true, remoteWrite: true });
    this.memory = region.buffer;
    this.window = region.remote(0, size);
    this.scratch = region.slice(end);
    this.slots = Array.from({ length: FRAME_SLOTS }, (_, index) =>
      region.slice(size + index * FRAME_BYTES, size + (index + 1) * FRAME_BYTES),
    );
  }

  postReceives(): void {
    for (const slot of this.slots) this.post(slot);
  }

  get available(): number {
    return this.arrived - this.consumed;
  }

  /** Whether enough is owed to be worth a frame of its own. */
  get grantIsDue(): boolean {
    return this.framesOwed >= FRAME_SLOTS / 2 || this.consumed - this.granted >= this.size / 2;
  }

  takeGrant(): number {
    const grant = grantOf(this.framesOwed, this.consumed - this.granted);
    this.framesOwed = 0;
    this.granted = this.consumed;
    return grant;
  }

  /** Copies bytes out of the ring, so that the reader may keep them. */
  read(limit: number): Buffer {
    const at = this.consumed % this.size;
    const chunk = Buffer.allocUnsafe(Math.min(limit, this.available, this.size - at));
    this.consumed += this.memory.copy(chunk, 0, at, at + chunk.length);
    return chunk;
  }

  /** Takes in the next frame and returns its grant. It throws if the peer broke a rule. */
  accept({ byteLength, immediate }: Received, immediates: boolean): number {
    const slot = this.slots[this.nextSlot];
    this.nextSlot = (this.nextSlot + 1) % FRAME_SLOTS;
    if (++this.framesOwed > FRAME_SLOTS) throw protocolError('it sent a frame without credit');
    if (immediate !== undefined) {
      if (!immediates) throw protocolError('it sent immediate data, which was not agreed');
      this.advance(byteLength);
    }
    const grant = immediate ?? this.acceptFrame(slot.offset, byteLength);
    this.post(slot);
    return grant;
  }

  private acceptFrame(at: number, byteLength: number): number {
    checkRange('frame length', byteLength, FRAME_HEADER_BYTES, FRAME_BYTES);
    const { type, length, grant } = readFrameHeader(this.memory, at);
    if (type === FrameType.Data) {
      checkRange('data length', length, 1, byteLength - FRAME_HEADER_BYTES);
      const start = at + FRAME_HEADER_BYTES;
      this.memory.copyWithin(this.advance(length), start, start + length);
    } else if (type === FrameType.Written) {
      this.advance(length);
    } else if (type === FrameType.End || type === FrameType.Close) {
      this.ended = true;
      this.closed ||= type === FrameType.Close;
    } else if (type !== FrameType.Credit && type < FIRST_IGNORABLE_TYPE) {
      throw protocolError(`it sent a frame of the unknown type ${type}`);
    }
    return grant;
  }

  /** Counts bytes as arrived, and returns their place in the ring. */
  private advance(length: number): number {
    if (this.ended) throw protocolError('it sent data after its end');
    const at = this.arrived % this.size;
    const credit = this.size - (this.arrived - this.granted);
    this.arrived += checkRange('data length', length, 1, Math.min(credit, this.size - at));
    return at;
  }

  private post(slot: RegionSlice): void {
    this.queuePair.receive(slot).then(this.onReceived, this.onFailure);
  }
}
