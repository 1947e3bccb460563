import { Control, Descriptor, Operation, Segment } from '../../binding';
import { flag, integer, MAX_UINT32, object, rangeError, stateError, typeError, uint64 } from '../../support';
import { type FeatureSupport, unsupportedError } from '../device/feature-support';
import type { FeatureName } from '../device/features';
import { ACCESS, accessBitsOf, WINDOW_RIGHTS } from '../memory/access';
import { RemoteMemory } from '../memory/remote-memory';
import { AddressHandle } from '../objects/address-handle';
import type { MemoryRegion } from '../objects/memory-region';
import { MemoryWindow } from '../objects/memory-window';
import type { ProtectionDomain } from '../objects/protection-domain';
import type { QueuePairSettings } from '../queue-pair/settings';
import type { BindOptions, FlushOptions, RequestOptions, SendOptions, WriteOptions } from './options';
import { PlainSendQueue } from './plain-send-queue';
import { checkDomain, MAX_MESSAGE_BYTES } from './work-queue';

export const ATOMIC_BYTES = 8;
const MAX_KEPT_ADDRESSES = 256;

/** Checks and writes each kind of request, after its local memory. Every method returns the control word. */
export class SendQueue extends PlainSendQueue {
  /** The window or address handle of the request being written. */
  target: MemoryWindow | AddressHandle | undefined = undefined;
  private readonly support: FeatureSupport;
  private readonly operands: BigUint64Array;
  private readonly addresses = new Map<string, AddressHandle>();

  constructor(
    domain: ProtectionDomain,
    private readonly settings: QueuePairSettings,
  ) {
    super(domain, settings);
    this.support = domain.device.support;
    this.operands = new BigUint64Array(this.words.buffer);
  }

  /** A send, write or read. */
  transfer(
    operation: Operation,
    length: number,
    remote?: RemoteMemory,
    remoteOffset = 0,
    options?: SendOptions,
  ): number {
    if (operation === Operation.Send) return this.send(length, options);
    if (operation === Operation.Write) return this.write(length, remote as RemoteMemory, remoteOffset, options);
    return this.read(length, remote as RemoteMemory, remoteOffset, options);
  }

  private send(length: number, options: SendOptions | undefined): number {
    let control = this.payload(length, options, 'sendWithImmediate') | Operation.Send;
    if (this.type === 'ud' || options?.to !== undefined) this.address(options?.to);
    if (options?.invalidate !== undefined) {
      this.requireReliable('sendWithInvalidate');
      if (control & Control.Immediate)
        throw typeError('invalidate', 'absent when immediate is given', options.invalidate);
      this.words[this.at + Descriptor.Argument] = integer('invalidate', options.invalidate, 0, MAX_UINT32);
      control |= Control.Invalidate;
    }
    return control;
  }

  private write(length: number, remote: RemoteMemory, remoteOffset: number, options: WriteOptions | undefined): number {
    if (this.type === 'ud') throw this.wrongTypeError('write');
    this.remote(remote, remoteOffset, length);
    return this.payload(length, options, 'writeWithImmediate') | Operation.Write;
  }

  private read(
    length: number,
    remote: RemoteMemory,
    remoteOffset: number,
    options: RequestOptions | undefined,
  ): number {
    if (this.type !== 'rc' || !this.mayRead) this.requireResponse('read');
    if (length > this.maxMessageBytes) throw this.tooLongError(length);
    const count = this.localControl >> Control.SegmentShift;
    if (count > 1) {
      this.support.require('readScatter');
      integer('the number of segments in a read', count, 1, this.domain.device.limits.maxReadSegments);
    }
    this.remote(remote, remoteOffset, length);
    return this.sink() | fenceOf(options) | Operation.Read;
  }

  fetchAdd(remote: RemoteMemory, remoteOffset: number, addend: bigint, options: RequestOptions | undefined): number {
    this.requireResponse('fetchAdd');
    // Adding wraps, so a negative number subtracts.
    const negative = typeof addend === 'bigint' && addend < 0n && addend >= -(2n ** 63n);
    this.word(remote, remoteOffset, negative ? addend : uint64('addend', addend));
    return (1 << Control.SegmentShift) | fenceOf(options) | Operation.FetchAdd;
  }

  compareSwap(
    remote: RemoteMemory,
    remoteOffset: number,
    expected: bigint,
    desired: bigint,
    options: RequestOptions | undefined,
  ): number {
    this.requireResponse('compareSwap');
    this.word(remote, remoteOffset, uint64('expected', expected));
    this.operands[(this.at + Descriptor.SecondOperand) >> 1] = uint64('desired', desired);
    return (1 << Control.SegmentShift) | fenceOf(options) | Operation.CompareSwap;
  }

  atomicWrite(remote: RemoteMemory, remoteOffset: number, value: bigint, options: RequestOptions | undefined): number {
    this.requireResponse('atomicWrite');
    this.word(remote, remoteOffset, uint64('value', value));
    return fenceOf(options) | Operation.AtomicWrite;
  }

  flush(remote: RemoteMemory, remoteOffset: number, length: number, options: FlushOptions | undefined): number {
    const persistent = flag('persistent', options?.persistent);
    this.requireResponse(persistent ? 'flushPersistent' : 'flush');
    this.remote(remote, remoteOffset, 0);
    this.remote(remote, remoteOffset, integer('the length to flush', length, 0, MAX_MESSAGE_BYTES));
    this.words[this.at + Descriptor.FirstOperand] = length;
    // The values of ibv_placement_type and ibv_selectivity_level.
    this.words[this.at + Descriptor.Argument] = persistent ? 2 : 1;
    this.words[this.at + Descriptor.SecondOperand] = flag('wholeRegion', options?.wholeRegion) ? 1 : 0;
    return fenceOf(options) | Operation.Flush;
  }

  bind(window: MemoryWindow, region: MemoryRegion, offset: number, length: number, options: BindOptions = {}): number {
    this.aimAtWindow(window, 'memoryWindowType2');
    this.checkRange(region, offset, length, Number.MAX_SAFE_INTEGER);
    if (length === 0 && window.type === 2) throw rangeError('length', 'at least 1 for a type 2 window', length);
    if (!(region.access & ACCESS.windowBinding)) {
      throw typeError('region', 'one created with { windowBinding: true }', region);
    }
    const control = fenceOf(options) | Operation.Bind;
    this.range(region, offset, 0);
    this.words[this.at + Descriptor.Argument] = accessBitsOf(options, WINDOW_RIGHTS);
    this.doubles[(this.at + Descriptor.RemoteOffset) >> 1] = length;
    window.assertBindable();
    return control;
  }

  invalidate(window: MemoryWindow, options: RequestOptions | undefined): number {
    this.support.require('localInvalidate');
    this.aimAtWindow(window, 'localInvalidate');
    if (window.type !== 2)
      throw typeError('window', 'of type 2; revoke one of type 1 by binding it to 0 bytes', window);
    this.words[this.at + Descriptor.Argument] = window.keyToInvalidate();
    return fenceOf(options) | Operation.Invalidate;
  }

  /** Points an atomic that is about to be committed at the place for its result. */
  resultInto(region: MemoryRegion, offset: number): void {
    const at = this.at + Descriptor.Words;
    this.words[at + Segment.Region] = region.ticket;
    this.words[at + Segment.Length] = ATOMIC_BYTES;
    this.doubles[(at + Segment.Offset) >> 1] = offset;
  }

  private payload(length: number, options: WriteOptions | undefined, withImmediate: FeatureName): number {
    let control = this.localControl;
    if (length > this.maxInlineBytes) {
      if (length > this.maxMessageBytes) throw this.tooLongError(length);
      control &= ~Control.Inline;
    }
    if (options === undefined) return control;

    control |= fenceOf(options) | (flag('solicited', options.solicited) ? Control.Solicited : 0);
    const { inline, immediate } = options;
    if (!flag('inline', inline, true)) control &= ~Control.Inline;
    else if (inline && !(control & Control.Inline)) {
      throw rangeError('inline data', `at most ${this.maxInlineBytes} bytes (maxInlineBytes) of host memory`, length);
    }
    if (immediate === undefined) return control;
    this.support.require(withImmediate);
    this.words[this.at + Descriptor.Argument] = integer('immediate', immediate, 0, MAX_UINT32);
    return control | Control.Immediate;
  }

  private remote(given: RemoteMemory, offset: number, length: number): void {
    const remote = given instanceof RemoteMemory ? given : remoteMemoryFrom(given);
    if (!Number.isInteger(offset) || offset < 0 || offset + length > remote.length) {
      const room = remote.length - integer('remoteOffset', offset, 0, remote.length);
      throw rangeError('the length of the operation', `at most the ${room} bytes of the remote memory`, length);
    }
    const { at, words } = this;
    words[at + Descriptor.RemoteKey] = remote.key;
    words[at + Descriptor.RemoteAddress] = remote.low;
    words[at + Descriptor.RemoteAddress + 1] = remote.high;
    this.doubles[(at + Descriptor.RemoteOffset) >> 1] = offset;
  }

  private word(remote: RemoteMemory, offset: number, operand: bigint): void {
    this.remote(remote, offset, ATOMIC_BYTES);
    if (((this.words[this.at + Descriptor.RemoteAddress] + (offset % ATOMIC_BYTES)) & (ATOMIC_BYTES - 1)) !== 0) {
      const address = `0x${(BigInt(remote.address) + BigInt(offset)).toString(16)}`;
      throw rangeError('the remote address of an atomic operation', 'aligned to 8 bytes', address);
    }
    this.operands[(this.at + Descriptor.FirstOperand) >> 1] = operand;
  }

  private address(to: SendOptions['to']): void {
    if (this.type !== 'ud') throw typeError("the option 'to'", 'absent on a connected queue pair', to);
    const handle = to instanceof AddressHandle ? to : this.handleFor(to);
    this.aimAt('address handle', handle);
    this.words[this.at + Descriptor.RemoteAddress] = handle.queuePairNumber;
    this.words[this.at + Descriptor.RemoteKey] = handle.queueKey;
  }

  private handleFor(to: Exclude<SendOptions['to'], AddressHandle>): AddressHandle {
    if (typeof to !== 'object' || to === null)
      throw typeError("the option 'to'", 'an address handle, an endpoint or a sender', to);
    const key = JSON.stringify(to);
    const { port, gidOptions } = this.settings;
    const handle = this.addresses.get(key) ?? this.domain.createAddressHandle(to, { port: port.number, ...gidOptions });
    // The least recently used is first. Work may still name it, so closing it is left to the garbage collector.
    this.addresses.delete(key);
    if (this.addresses.size === MAX_KEPT_ADDRESSES) this.addresses.delete(this.addresses.keys().next().value as string);
    this.addresses.set(key, handle);
    return handle;
  }

  closeAddressHandles(): void {
    this.addresses.forEach((handle) => handle.close());
    this.addresses.clear();
  }

  private aimAtWindow(window: MemoryWindow, feature: FeatureName): void {
    if (this.type === 'ud') throw this.wrongTypeError(feature);
    if (!(window instanceof MemoryWindow)) throw typeError('window', 'a memory window', window);
    this.aimAt('memory window', window);
  }

  private aimAt(what: string, target: MemoryWindow | AddressHandle): void {
    checkDomain(what, target, this.domain);
    this.words[this.at + Descriptor.Target] = target.lifetime.handle.ticket;
    this.hold((this.target = target));
  }

  private requireReliable(feature: FeatureName): void {
    if (this.type !== 'rc') throw this.wrongTypeError(feature);
    this.support.require(feature);
  }

  private requireResponse(feature: FeatureName): void {
    this.requireReliable(feature);
    if (!this.mayRead) {
      throw stateError(`This connection cannot ${feature}: its readDepth, or the peer's responderDepth, is 0.`);
    }
  }

  private wrongTypeError(feature: FeatureName): Error {
    return unsupportedError(feature, `A queue pair of type ${this.type} has no ${feature}. Use one of type rc.`);
  }

  private tooLongError(length: number): RangeError {
    const expected = `at most ${this.maxMessageBytes} bytes, the port's ${this.type === 'ud' ? 'MTU' : 'maxMessageBytes'}`;
    return rangeError(this.type === 'ud' ? 'a datagram' : 'a message', expected, length);
  }
}

function fenceOf(options: RequestOptions | undefined): number {
  return options !== undefined && flag('fence', object('options', options).fence) ? Control.Fence : 0;
}

/** Takes what is left of a RemoteMemory after JSON or a structured clone. */
function remoteMemoryFrom(value: RemoteMemory): RemoteMemory {
  if (value?.key === undefined) throw typeError('remote', "remote memory, from a region's remote()", value);
  return new RemoteMemory(value);
}
