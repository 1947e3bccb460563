import { Control, createRing, Descriptor, QueueHeader, type QueueShape, Segment } from '../../binding';
import { integer, MAX_UINT32, rangeError, RdmaError } from '../../support';
import { type Domain, unsupportedError } from '../device';
import { readOnlyError, type Registration } from '../memory';
import type { Request } from './request';

/** Every index of a ring fits this. Masking with it tells the compiler so, which spares an overflow check per word. */
const enum Ring {
  IndexMask = 0x3fff_ffff,
}

/**
 * Writes descriptors into a ring for the addon. There is a short path for plain requests, which only says yes or no,
 * and a long one, which checks a Request and names its faults before it writes anything. Neither runs the user's code.
 */
export class WorkQueue {
  readonly words: Int32Array;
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
  slot = 0;
  closed = false;
  /** The remote memory that the staged plain requests last gave: see Control.NewRemote. */
  protected givenRemote: object | null = null;
  /** The places in the device's queue that block lists take beyond one for each request. */
  private borrowed = 0;
  private readonly doubles: Float64Array;
  private readonly operands: BigUint64Array;
  private nativePost: () => void = () => {};
  /** Staged descriptors name things by number, so this keeps the garbage collector off them until they are posted. */
  private lastHeld: object | undefined = undefined;
  private readonly held: (object | undefined)[] = [];
  private heldCount = 0;

  constructor(
    readonly domain: Domain,
    readonly depth: number,
    readonly segments: number,
  ) {
    this.stride = Descriptor.Words + Segment.Words * segments;
    // One descriptor more than the depth, so that a remote address can be written before the request is known to fit.
    this.words = createRing(QueueHeader.Words + this.stride * (depth + 1));
    this.doubles = new Float64Array(this.words.buffer);
    this.operands = new BigUint64Array(this.words.buffer);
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

  /** How many more work requests fit. */
  get free(): number {
    this.renewCredit();
    return this.credit - this.staged;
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

  close(refusal: () => Error): void {
    this.closed = true;
    this.refuse(refusal);
  }

  noRoomError(): Error {
    const message = `The queue already has its ${this.depth} requests. Post them and poll their completions, or create it deeper.`;
    return this.refusal?.() ?? new RdmaError('ERR_RDMA_QUEUE_FULL', message, { limit: this.depth });
  }

  private hold(item: object): void {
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
    region: Registration | undefined,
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
      region === undefined ||
      region.plainIn !== this.domain ||
      length === 0 ||
      offset + length > region.length ||
      (region.sentinel !== null && region.sentinel.length === 0)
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
    if (region !== this.lastHeld) this.hold(region);
    return true;
  }

  private renewCredit(): boolean {
    this.credit = this.room - this.borrowed - this.outstanding + this.staged;
    return this.staged < this.credit;
  }

  /** Throws unless the queue could take the request, room and state apart. */
  check(request: Request): void {
    const { count, lengths, row } = request;
    if (count > this.segments)
      throw rangeError('the number of segments', `at most ${this.segments} (maxSegments)`, count);
    this.checkHeld(request);
    for (let index = 0; index < count; index++) {
      if (lengths[index] > MAX_UINT32) integer('length', lengths[index], 0, MAX_UINT32);
      if (row.local === 'sink' || row.local === 'result') this.checkSink(request.registrations[index]!, request);
    }
  }

  /** The part of `check` that can stop being true while a request waits. */
  checkHeld({ count, registrations }: Request): void {
    for (let index = 0; index < count; index++) {
      const registration = registrations[index]!;
      if (this.refusal !== undefined && registration.lifetime.closed) throw this.refusal();
      registration.assertUsableIn(this.domain);
    }
  }

  private checkSink({ inHostMemory, writable }: Registration, { row }: Request): void {
    if (!writable) throw readOnlyError();
    if (inHostMemory || row.name !== 'receive') return;
    const { device } = this.domain;
    if (!device.quirks.copiesSmallMessages || !device.support.advertised.scattersToCompletions) return;
    throw unsupportedError(
      'dmabuf',
      `${device.name} copies small messages into a receive with the processor, which cannot reach a dma-buf. Start the process with MLX5_SCATTER_TO_CQE=0.`,
    );
  }

  /** Stages a request that has been checked, and that there is room for. */
  stage(request: Request, id: number): void {
    const { at, doubles, words } = this;
    const { count, remote, destination, firstOperand, secondOperand } = request;
    words[at + Descriptor.Control] = request.control | (count << Control.SegmentShift);
    words[at + Descriptor.Id] = id;
    words[at + Descriptor.Argument] = request.argument;
    doubles[(at + Descriptor.RemoteOffset) >> 1] = request.remoteOffset;
    if (remote !== undefined) {
      words[at + Descriptor.RemoteKey] = remote.key;
      words[at + Descriptor.RemoteAddress] = remote.low;
      words[at + Descriptor.RemoteAddress + 1] = remote.high;
    } else if (destination !== undefined) {
      words[at + Descriptor.RemoteKey] = destination.queueKey;
      words[at + Descriptor.RemoteAddress] = destination.queuePairNumber;
    }
    if (firstOperand !== undefined) this.operands[(at + Descriptor.FirstOperand) >> 1] = firstOperand;
    if (secondOperand !== undefined) this.operands[(at + Descriptor.SecondOperand) >> 1] = secondOperand;
    const target = request.window ?? destination?.held;
    if (target !== undefined) {
      words[at + Descriptor.Target] = target.ticket;
      this.hold(target);
    }
    for (let index = 0, segment = at + Descriptor.Words; index < count; index++, segment += Segment.Words) {
      const registration = request.registrations[index]!;
      words[segment + Segment.Region] = registration.ticket;
      words[segment + Segment.Length] = request.lengths[index];
      doubles[(segment + Segment.Offset) >> 1] = request.offsets[index];
      this.hold(registration);
    }
    this.staged++;
  }

  /** Stages `count` runs of a request's blocks as one request. They must be `free`, and are given back with `repay`. */
  stageRuns(request: Request, id: number, first: number, count: number): void {
    const { at, words } = this;
    this.stage(request, id);
    words[at + Descriptor.Argument] = count;
    words[at + Descriptor.Target] = request.blocks!.id;
    words[at + Descriptor.FirstOperand] = first;
    this.borrowed += count - 1;
    this.credit -= count - 1;
  }

  repay(count: number): void {
    this.borrowed -= count - 1;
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
