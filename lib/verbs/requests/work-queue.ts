import { Control, Descriptor, Operation, QueueHeader, type QueueShape, Segment } from '../../binding';
import { closedError, integer, MAX_UINT32, rangeError, RdmaError, stateError, typeError } from '../../support';
import { unsupportedError } from '../device/feature-support';
import { type LocalMemory, MemoryRegion, RegionSlice } from '../objects/memory-region';
import type { ProtectionDomain } from '../objects/protection-domain';

/** The longest message that InfiniBand allows. */
export const MAX_MESSAGE_BYTES = 2 ** 31;
export const NO_MEMORY: LocalMemory = [];

/** Every index of a ring fits this. Masking with it tells the compiler so, which spares an overflow check per word. */
const enum Ring {
  IndexMask = 0x3fff_ffff,
}

export function checkDomain(
  what: string,
  item: { protectionDomain: ProtectionDomain; closed: boolean },
  domain: ProtectionDomain,
): void {
  if (item.closed) throw closedError(what);
  if (item.protectionDomain !== domain) {
    throw new TypeError(`Expected the ${what} to be in this queue's protection domain, but received one from another`);
  }
}

/**
 * Writes descriptors into a ring for the addon. A request is written in place, checked as it goes, and counts only
 * once it is committed, so a bad argument leaves nothing behind.
 */
export class WorkQueue {
  readonly words: Int32Array;
  readonly doubles: Float64Array;
  readonly stride: number;
  staged = 0;
  /** How many requests were ever posted, modulo 2^32. */
  private posted = 0;
  /** How many may be staged before the room has to be worked out again. */
  private credit = 0;
  /** The depth while the queue takes requests, and otherwise 0: one comparison checks both. */
  private room = 0;
  /** Why it takes none. */
  refusal: (() => Error) | undefined = undefined;
  /** The control bits that the local memory of the request being written contributes. */
  localControl = 0;
  slot = 0;
  /** The remote memory that the staged plain requests last gave: see Control.NewRemote. */
  protected givenRemote: object | null = null;
  private nativePost: () => void = () => {};
  /** Staged descriptors name things by number, so this keeps the garbage collector off them until they are posted. */
  private lastHeld: object | undefined = undefined;
  private readonly held: (object | undefined)[] = [];
  private heldCount = 0;

  constructor(
    readonly domain: ProtectionDomain,
    readonly depth: number,
    readonly segments: number,
  ) {
    this.stride = Descriptor.Words + Segment.Words * segments;
    // One descriptor more than the depth, so that a request can be written before it is known to fit.
    const ring = new ArrayBuffer((QueueHeader.Words + this.stride * (depth + 1)) * Int32Array.BYTES_PER_ELEMENT);
    this.words = new Int32Array(ring);
    this.doubles = new Float64Array(ring);
  }

  get shape(): QueueShape {
    return { ring: this.words, depth: this.depth, segments: this.segments };
  }

  /** The word at which the next descriptor starts. */
  get at(): number {
    return QueueHeader.Words + this.staged * this.stride;
  }

  /** How many requests were ever committed, modulo 2^32. */
  get issued(): number {
    return (this.posted + this.staged) | 0;
  }

  /** Staged and posted requests. */
  get outstanding(): number {
    return (this.issued - this.words[QueueHeader.Retired]) | 0;
  }

  get hasRoom(): boolean {
    return this.staged < this.credit || this.renewCredit();
  }

  link(slot: number, nativePost: () => void): void {
    this.slot = slot;
    this.nativePost = nativePost;
  }

  admit(): void {
    this.room = this.depth;
    this.refusal = undefined;
  }

  refuse(refusal: () => Error): void {
    this.room = this.credit = 0;
    this.refusal = refusal;
  }

  noRoomError(): Error {
    const message = `The queue already has its ${this.depth} requests. Post them and poll their completions, or create it deeper.`;
    return this.refusal?.() ?? new RdmaError('ERR_RDMA_QUEUE_FULL', message, { limit: this.depth });
  }

  hold(item: object): void {
    const { lastHeld } = this;
    if (item === lastHeld) return;
    if (lastHeld !== undefined) this.held[this.heldCount++] = lastHeld;
    this.lastHeld = item;
  }

  /**
   * Stages the usual request (see Control.Plain) in one step. For anything else, right or wrong, it stages nothing and
   * returns false, which leaves it to the methods below.
   */
  stagePlain(
    control: number,
    id: number,
    region: MemoryRegion,
    offset: number,
    length: number,
    remoteOffset: number,
  ): boolean {
    const { staged, words } = this;
    if (
      !(staged < this.credit || this.renewCredit()) ||
      !(typeof id === 'number' && id >>> 0 === id) ||
      !(typeof offset === 'number' && offset >>> 0 === offset) ||
      !(typeof length === 'number' && length >>> 0 === length) ||
      region?.usableIn !== this.domain ||
      length === 0 ||
      offset + length > region.length ||
      (region.sentinel !== null && region.sentinel.length === 0) ||
      region.inHostMemory === false
    ) {
      return false;
    }
    const at = (QueueHeader.Words + Math.imul(staged, this.stride)) & Ring.IndexMask;
    words[at + Descriptor.Control] = control | Control.Plain;
    words[at + Descriptor.Id] = id;
    words[at + Descriptor.RemoteOffset] = remoteOffset | 0;
    words[at + (Descriptor.Words + Segment.Region)] = region.ticket;
    words[at + (Descriptor.Words + Segment.Length)] = length;
    words[at + (Descriptor.Words + Segment.Offset)] = offset;
    this.staged = staged + 1;
    this.hold(region);
    return true;
  }

  private renewCredit(): boolean {
    this.credit = this.room - this.outstanding + this.staged;
    return this.staged < this.credit;
  }

  /** Writes the request's only segment, and returns its length. */
  range(region: MemoryRegion, offset: number, length: number): number {
    this.localControl = (1 << Control.SegmentShift) | Control.Inline;
    this.segment(this.at + Descriptor.Words, region, offset, length);
    return length;
  }

  /** Writes the request's segments, and returns their length. */
  local(local: LocalMemory): number {
    if (local instanceof RegionSlice) return this.range(local.region, local.offset, local.length);
    if (local instanceof MemoryRegion) return this.range(local, 0, local.length);
    this.localControl = Control.Inline;
    return this.append(local, 0);
  }

  /** Adds segments to those that make up `length` bytes, and returns the new length. */
  append(more: LocalMemory, length: number): number {
    const parts: readonly unknown[] = Array.isArray(more) ? more : [more];
    const count = (this.localControl >> Control.SegmentShift) + parts.length;
    if (count > this.segments)
      throw rangeError('the number of segments', `at most ${this.segments} (maxSegments)`, count);
    let at = this.at + Descriptor.Words + (count - parts.length) * Segment.Words;
    for (let index = 0; index < parts.length; index++, at += Segment.Words) {
      const part = parts[index];
      if (part instanceof RegionSlice) this.segment(at, part.region, part.offset, part.length);
      else if (part instanceof MemoryRegion) this.segment(at, part, 0, part.length);
      else
        throw typeError(
          'the local memory',
          'a region from allocate() or register(), a slice, or an array of them',
          part,
        );
      length += part.length;
    }
    this.localControl += parts.length << Control.SegmentShift;
    return length;
  }

  private segment(at: number, region: MemoryRegion, offset: number, length: number): void {
    if (
      region?.usableIn !== this.domain ||
      typeof length !== 'number' ||
      length >>> 0 !== length ||
      !Number.isInteger(offset) ||
      offset < 0 ||
      offset + length > region.length
    ) {
      this.checkRange(region, offset, length, MAX_UINT32);
    }
    if (region.sentinel !== null && region.sentinel.length === 0) throw detachedError();
    if (!region.inHostMemory) this.localControl &= ~Control.Inline;
    this.words[at + Segment.Region] = region.ticket;
    this.words[at + Segment.Length] = length;
    this.doubles[(at + Segment.Offset) >> 1] = offset;
    this.hold(region);
  }

  /** The slow way, which names what is wrong. */
  checkRange(region: MemoryRegion, offset: number, length: number, maxLength: number): void {
    if (!(region instanceof MemoryRegion)) throw typeError('region', 'a region from allocate() or register()', region);
    if (this.refusal !== undefined && region.closed) throw this.refusal();
    checkDomain('memory region', region, this.domain);
    integer('length', length, 0, Math.min(region.length - integer('offset', offset, 0, region.length), maxLength));
  }

  /** The control bits of a request that fills the segments just written. */
  sink(): number {
    if (!(this.localControl & Control.Inline) && this.domain.device.support.advertised.copiesPayloads) {
      throw unsupportedError(
        'dmabuf',
        `${this.domain.device.name} copies small payloads with the processor, which cannot reach a dma-buf. Start the process with MLX5_SCATTER_TO_CQE=0.`,
      );
    }
    return this.localControl & ~Control.Inline;
  }

  /** The control word of a receive into the segments just written. */
  receive(): number {
    return this.sink() | Operation.Receive;
  }

  commit(control: number, id: number): void {
    this.words[this.at + Descriptor.Control] = control;
    this.words[this.at + Descriptor.Id] = id;
    this.staged++;
  }

  post(): void {
    const { staged } = this;
    if (staged > 0) {
      this.words[QueueHeader.Staged] = staged;
      this.posted = (this.posted + staged) | 0;
      this.credit -= staged;
      this.staged = 0;
      this.nativePost();
    }
    while (this.heldCount > 0) this.held[--this.heldCount] = undefined;
    this.lastHeld = undefined;
    this.givenRemote = null;
  }
}

export function detachedError(): Error {
  return stateError(
    "The region's buffer has been detached. Close the region; allocate() gives memory that is safe from this.",
  );
}
