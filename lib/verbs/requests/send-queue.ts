import { Control, Descriptor, Operation } from '../../binding';
import { integer, rangeError, stateError, typeError } from '../../support';
import { AddressBook, type Port, PortWatch, type SourceChoice } from '../address';
import { type Domain, type QueuePairType, TRANSPORTS, unsupportedError } from '../device';
import { ACCESS, type Place, type Registration, RemoteMemory } from '../memory';
import { MAX_MESSAGE_BYTES, OPERATIONS } from './operations';
import type { Request } from './request';
import { WorkQueue } from './work-queue';

export interface SendSettings {
  type: QueuePairType;
  port: Port;
  source: SourceChoice;
  sendDepth: number;
  maxSegments: number;
  maxInlineBytes: number;
}

const { placeOf } = RemoteMemory;
const NOWHERE: Place = { low: 0, high: 0, key: 0, length: 0 };

/** A ring for every operation but receives, with the limits of its queue pair. */
export class SendQueue extends WorkQueue {
  private readonly type: QueuePairType;
  private readonly maxInlineBytes: number;
  readonly maxMessageBytes: number;
  /** The longest plain request. It is a small integer to the compiler, and 0 where each send needs an address. */
  private readonly maxPlainBytes: number;
  /** False once a connection has agreed on no reads, which some drivers would then queue for ever. */
  private mayRead = true;
  private readsPlainly = false;
  /** The last plain request's remote memory. */
  private place = NOWHERE;
  private readonly datagrams: { port: PortWatch; addresses: AddressBook } | undefined = undefined;

  constructor(domain: Domain, settings: SendSettings) {
    super(domain, settings.sendDepth, settings.maxSegments);
    const { type, port } = settings;
    const { connected } = TRANSPORTS[type];
    this.type = type;
    this.maxInlineBytes = settings.maxInlineBytes;
    this.maxMessageBytes = Math.min(port.maxMessageBytes || Infinity, MAX_MESSAGE_BYTES);
    this.maxPlainBytes = connected ? Math.min(this.maxMessageBytes, 2 ** 30) | 0 : 0;
    this.allowReads(true);
    if (connected) return;
    const watch = new PortWatch(domain.device, port);
    this.datagrams = { port: watch, addresses: new AddressBook(domain, watch, settings.source) };
  }

  allowReads(allowed: boolean): void {
    this.mayRead = allowed;
    this.readsPlainly =
      allowed && OPERATIONS.read.transports.includes(this.type) && !this.domain.device.quirks.readsNeedRemoteWrite;
  }

  // V8 inlines only so many bytes into one caller, so these are small and a send does not share a write's code.

  /** Like `stagePlain`, for a send. */
  stagePlainSend(
    control: number,
    id: number,
    region: Registration | undefined,
    offset: number,
    length: number,
  ): boolean {
    if (typeof length !== 'number' || length > this.maxPlainBytes) return false;
    return this.stagePlain(
      length > this.maxInlineBytes ? control : control | Control.Inline,
      id,
      region,
      offset,
      length,
      0,
    );
  }

  /** Like `stagePlain`, for a write or read. */
  stagePlainAccess(
    control: number,
    id: number,
    region: Registration | undefined,
    offset: number,
    length: number,
    remote: unknown,
    remoteOffset: number,
  ): boolean {
    if (typeof length !== 'number' || length > this.maxPlainBytes) return false;
    if ((control & Control.OperationMask) === Operation.Read) {
      if (!this.readsPlainly) return false;
    } else if (length <= this.maxInlineBytes) {
      control |= Control.Inline;
    }
    if (remote !== this.givenRemote || remote === null) {
      if (!this.giveRemote(remote)) return false;
      control |= Control.NewRemote;
    }
    if (typeof remoteOffset !== 'number' || remoteOffset >>> 0 !== remoteOffset) return false;
    if (remoteOffset + length > this.place.length) return false;
    if (this.stagePlain(control, id, region, offset, length, remoteOffset) === false) return false;
    if ((control & Control.NewRemote) !== 0) this.givenRemote = remote as object;
    return true;
  }

  private giveRemote(remote: unknown): boolean {
    this.givenRemote = null;
    const place = placeOf(remote);
    if (place === undefined) return false;
    const { at, words } = this;
    if (place !== this.place) this.place = place;
    words[at + Descriptor.RemoteKey] = place.key;
    words[at + Descriptor.RemoteAddress] = place.low;
    words[at + (Descriptor.RemoteAddress + 1)] = place.high;
    return true;
  }

  /** The last step of reading a request: finds what its `to` stands for. */
  address(request: Request): Request {
    const { to, row } = request;
    if (this.datagrams !== undefined && row.transports.includes(this.type)) {
      if (this.closed) throw this.refusal!();
      request.destination = this.datagrams.addresses.find(to);
    } else if (to !== undefined) {
      throw typeError("the option 'to'", 'absent on a connected queue pair', to);
    }
    return request;
  }

  override check(request: Request): void {
    const { row, feature, length } = request;
    const { support, quirks } = this.domain.device;
    if (!request.transports.includes(this.type)) {
      const missing = feature ?? row.feature;
      throw unsupportedError(missing, `A queue pair of type ${this.type} has no ${missing}. Use one of type rc.`);
    }
    if (feature !== undefined) support.require(feature);
    if (row.answered && !this.mayRead) {
      throw stateError(`This connection cannot ${row.name}: its readDepth, or the peer's responderDepth, is 0.`);
    }
    super.check(request);
    this.checkLength(length);
    if (row.local === 'sink') this.checkRead(request);
    if (quirks.refusesFlags) request.control &= ~(Control.Fence | Control.Solicited);
    if (row.local === 'source') this.chooseInline(request);
    row.check?.(request);
  }

  override checkHeld(request: Request): void {
    super.checkHeld(request);
    const { window, destination } = request;
    window?.assertUsableIn(this.domain);
    if (destination === undefined) return;
    destination.held.assertUsableIn(this.domain);
    destination.follow(this.datagrams!.port);
  }

  override close(refusal: () => Error): void {
    super.close(refusal);
    this.datagrams?.addresses.close();
  }

  private checkRead({ count, lengths, registrations }: Request): void {
    const { device } = this.domain;
    const { limits, quirks } = device;
    if (count > 1) integer('the number of segments in a read', count, 1, limits.maxReadSegments);
    for (let index = 0; quirks.readsNeedRemoteWrite && index < count; index++) {
      if (lengths[index] === 0 || registrations[index]!.access & ACCESS.remoteWrite) continue;
      throw new TypeError(
        `Expected the region that a read fills to have { remoteWrite: true }, which ${device.name} needs as an iWARP card, but received one without`,
      );
    }
  }

  private checkLength(length: number): void {
    const port = this.datagrams?.port;
    if (port === undefined) {
      if (length <= this.maxMessageBytes) return;
      throw rangeError('a message', `at most ${this.maxMessageBytes} bytes, the port's maxMessageBytes`, length);
    }
    if (length <= port.current.mtuBytes || length <= port.read().mtuBytes) return;
    throw rangeError('a datagram', `at most ${port.current.mtuBytes} bytes, the port's MTU`, length);
  }

  private chooseInline(request: Request): void {
    const { count, inline, length, registrations } = request;
    let fits = length <= this.maxInlineBytes;
    for (let index = 0; fits && index < count; index++) fits = registrations[index]!.inHostMemory;
    if (fits && inline !== false) request.control |= Control.Inline;
    else if (inline)
      throw rangeError('inline data', `at most ${this.maxInlineBytes} bytes (maxInlineBytes) of host memory`, length);
  }
}
