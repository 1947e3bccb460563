import { addAbortSignal, Duplex } from 'node:stream';
import type { Address } from '../../cm';
import { duration, knownOptions, optionalSignal, parseUnsigned, RdmaError, stateError } from '../../support';
import {
  DESTINATION_OPTIONS,
  dial,
  type Established,
  handshakeFrom,
  pick,
  type Settings,
  settingsFrom,
  SOCKET_OPTIONS,
  type SocketOptions,
} from '../handshake';
import type { Link } from '../link';
import { socketError } from '../protocol';
import { type ConnectArguments, connectOptionsFrom } from './connect-options';

type Callback = (error?: Error | null) => void;

/** A byte stream over RDMA that behaves as a socket of `node:net` does. */
export class Socket extends Duplex {
  /** Whether `connect` has been called and has not finished. */
  connecting = false;
  /** What the peer sent in its handshake, once connected. It is empty if the peer sent none. */
  peerHandshake: Buffer | undefined = undefined;
  /** What `setTimeout` was given. */
  timeout: number | undefined = undefined;
  /** How many bytes have been received. */
  bytesRead = 0;
  private readonly options: SocketOptions;
  private settings: Settings;
  private link: Link | undefined = undefined;
  private dialing: AbortController | undefined = undefined;
  private idleTimer: NodeJS.Timeout | undefined = undefined;
  private referenced = true;
  private wantsData = false;
  private endPushed = false;
  private bytesTaken = 0;
  private writing: { chunks: Buffer[]; index: number; offset: number; callback: Callback } | undefined = undefined;
  private ending: { sent: boolean; callback: Callback } | undefined = undefined;

  /** Makes a socket that is not connected yet. */
  constructor(options: SocketOptions & { signal?: AbortSignal } = {}) {
    const settings = settingsFrom(knownOptions(options, [...SOCKET_OPTIONS, 'signal']));
    const { allowHalfOpen, highWaterMark } = settings;
    super({ allowHalfOpen, highWaterMark, signal: optionalSignal(options.signal), emitClose: false });
    this.options = pick(options, SOCKET_OPTIONS);
    this.settings = settings;
  }

  /** Whether it is not connected yet, or no longer. */
  get pending(): boolean {
    return this.link === undefined || this.destroyed;
  }

  /** The state, in the words of `node:net`. */
  get readyState(): 'opening' | 'open' | 'readOnly' | 'writeOnly' | 'closed' {
    if (this.connecting) return 'opening';
    if (this.readable) return this.writable ? 'open' : 'readOnly';
    return this.writable ? 'writeOnly' : 'closed';
  }

  /** How many bytes have been written, with those that still wait. */
  get bytesWritten(): number {
    return this.bytesTaken + this.writableLength;
  }

  /** This side's address. */
  get localAddress(): string | undefined {
    return this.link?.connection.localAddress.address;
  }

  /** This side's port. */
  get localPort(): number | undefined {
    return this.link?.connection.localAddress.port;
  }

  /** The kind of this side's address. */
  get localFamily(): Address['family'] | undefined {
    return this.link?.connection.localAddress.family;
  }

  /** The peer's address. */
  get remoteAddress(): string | undefined {
    return this.link?.connection.remoteAddress.address;
  }

  /** The peer's port. */
  get remotePort(): number | undefined {
    return this.link?.connection.remoteAddress.port;
  }

  /** The kind of the peer's address. */
  get remoteFamily(): Address['family'] | undefined {
    return this.link?.connection.remoteAddress.family;
  }

  /** This side's address and port, or an empty object until it is connected. */
  address(): Address | Record<string, never> {
    return { ...this.link?.connection.localAddress } as Address;
  }

  /** Connects it, once. Writes wait until it is connected. */
  connect(...parameters: ConnectArguments): this {
    const options = connectOptionsFrom(parameters);
    if (options.serviceId === undefined) parseUnsigned('port', options.port, 0xffff);
    const settings = settingsFrom({ ...this.options, ...pick(options, SOCKET_OPTIONS) });
    const handshake = handshakeFrom(options.handshake);
    const signal = optionalSignal(options.signal);
    if (options.timeout !== undefined) this.setTimeout(options.timeout);
    if ((this.dialing ?? this.link) !== undefined) throw stateError('A socket connects once. Create a new one.');
    if (signal !== undefined) addAbortSignal(signal, this);
    if (this.destroyed) return this;

    const listener = parameters.at(-1);
    if (typeof listener === 'function') this.once('connect', listener);
    this.settings = settings;
    this.allowHalfOpen = settings.allowHalfOpen;
    this.connecting = true;
    this.dialing = new AbortController();
    dial({ destination: pick(options, DESTINATION_OPTIONS), settings, handshake, signal: this.dialing.signal }).then(
      // In a tick, so that a listener's exception is not taken for a rejection.
      (established) => process.nextTick(() => this.onConnected(established)),
      (error: Error) => this.destroy(error),
    );
    return this;
  }

  /** Emits `timeout` after so many milliseconds of inactivity, and leaves the socket open. 0 turns that off. */
  setTimeout(timeout: number, listener?: () => void): this {
    this.timeout = duration('timeout', timeout);
    clearTimeout(this.idleTimer);
    const active = timeout > 0 && !this.destroyed;
    this.idleTimer = active ? setTimeout(() => this.emit('timeout'), timeout).unref() : undefined;
    if (listener !== undefined) this[active ? 'once' : 'off']('timeout', listener);
    return this;
  }

  /** Turns keep-alives on or off. An `initialDelay` of 0 leaves the delay as it is. */
  setKeepAlive(enable = false, initialDelay = 0): this {
    const { settings } = this;
    settings.keepAliveInitialDelay = duration('initialDelay', initialDelay) || settings.keepAliveInitialDelay;
    settings.keepAlive = Boolean(enable);
    Object.assign(this.options, pick(settings, ['keepAlive', 'keepAliveInitialDelay']));
    if (!this.destroyed) this.link?.setKeepAlive(enable, settings.keepAliveInitialDelay, settings.keepAliveTimeout);
    return this;
  }

  /** Does nothing, since writes are never delayed. */
  setNoDelay(noDelay?: boolean): this;
  setNoDelay(): this {
    return this;
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    return this.setReferenced(true);
  }

  /** Lets the process end although it is open. */
  unref(): this {
    return this.setReferenced(false);
  }

  /** Ends it, and destroys it once all is written. */
  destroySoon(): void {
    if (this.writable) this.end();
    if (this.writableFinished) this.destroy();
    else this.once('finish', () => this.destroy());
  }

  /** Destroys it at once. The peer gets `ECONNRESET`. */
  resetAndDestroy(): this {
    return this.resetWith(undefined);
  }

  /** @internal */
  resetWith(error: Error | undefined): this {
    if (!this.destroyed) this.link?.abort();
    return this.destroy(error);
  }

  /** @internal */
  adopt({ link, peerHandshake }: Established): this {
    this.link = link;
    this.peerHandshake = peerHandshake;
    link.onChange = () => this.advance(link);
    this.setKeepAlive(this.settings.keepAlive).setReferenced(this.referenced);
    // Reading starts by itself, so that a socket which nobody reads still sees its end.
    this.wantsData = true;
    process.nextTick(link.onChange);
    return this;
  }

  /** @internal */
  override _read(): void {
    this.wantsData = true;
    if (this.link !== undefined) this.deliver(this.link);
  }

  /** @internal */
  override _write(chunk: Buffer, _: BufferEncoding, callback: Callback): void {
    this.startWriting([chunk], callback);
  }

  /** @internal */
  override _writev(entries: { chunk: Buffer }[], callback: Callback): void {
    const chunks = entries.map(({ chunk }) => chunk);
    this.startWriting(chunks, callback);
  }

  /** @internal */
  override _final(callback: Callback): void {
    if (this.link === undefined && !this.connecting) return callback();
    this.ending = { sent: false, callback };
    if (this.link !== undefined) this.continueEnding(this.link);
  }

  /** @internal */
  override _destroy(error: Error | null, callback: Callback): void {
    const unfinished = this.writing ?? this.ending;
    this.writing = this.ending = undefined;
    this.connecting = false;
    clearTimeout(this.idleTimer);
    this.idleTimer = undefined;
    this.dialing?.abort();
    this.link?.close();
    unfinished?.callback(error ?? new RdmaError('ECANCELED', 'The socket was destroyed before all was written.'));
    callback(error);
    // Streams emit it without the argument that node:net has.
    process.nextTick(() => this.emit('close', error !== null));
  }

  private setReferenced(referenced: boolean): this {
    this.referenced = referenced;
    if (!this.destroyed && this.link?.failure === undefined) this.link?.connection[referenced ? 'ref' : 'unref']();
    return this;
  }

  private onConnected(established: Established): void {
    if (this.destroyed) return established.link.close();
    this.connecting = false;
    this.adopt(established).idleTimer?.refresh();
    this.emit('connect');
    this.emit('ready');
  }

  private advance(link: Link): void {
    this.deliver(link);
    // A peer that leaves after its last byte has done nothing wrong, until more is written to it.
    const orderly = link.peerEnded && (link.failure as RdmaError | undefined)?.code === 'ECONNRESET';
    if (link.failure !== undefined && !orderly) this.destroy(link.failure);
    this.continueWriting(link);
    this.continueEnding(link);
  }

  private deliver(link: Link): void {
    while (this.wantsData && link.available > 0 && !this.destroyed) {
      const chunk = link.read();
      this.bytesRead += chunk.length;
      this.idleTimer?.refresh();
      this.wantsData = false;
      if (this.push(chunk)) this.wantsData = true;
    }
    if (!link.peerEnded || link.available > 0 || this.endPushed || this.destroyed) return;
    // The peer's answer to our end can overtake its acknowledgement, and in node:net `finish` comes before `end`.
    if (this.ending !== undefined) return;
    this.endPushed = true;
    this.push(null);
    this.read(0);
  }

  private startWriting(chunks: Buffer[], callback: Callback): void {
    if (this.link === undefined && !this.connecting) return callback(stateError('Connect the socket before writing.'));
    this.writing = { chunks, index: 0, offset: 0, callback };
    if (this.link !== undefined) this.continueWriting(this.link);
  }

  private continueWriting(link: Link): void {
    const { writing } = this;
    if (writing === undefined) return;
    if (link.failure !== undefined) {
      this.writing = undefined;
      return writing.callback(link.peerEnded ? socketError('EPIPE', 'The peer has closed the socket.') : link.failure);
    }
    for (; writing.index < writing.chunks.length; writing.index++, writing.offset = 0) {
      const taken = link.write(writing.chunks[writing.index], writing.offset);
      if (taken > 0) this.idleTimer?.refresh();
      if ((writing.offset += taken) < writing.chunks[writing.index].length) return;
    }
    for (const { length } of writing.chunks) this.bytesTaken += length;
    this.writing = undefined;
    writing.callback();
  }

  private continueEnding(link: Link): void {
    const { ending } = this;
    if (ending === undefined) return;
    if (!ending.sent) link.end();
    ending.sent = true;
    if (link.failure === undefined && !link.isFlushed) return;
    this.ending = undefined;
    ending.callback(link.peerEnded ? undefined : link.failure);
    this.deliver(link);
  }
}

/** Connects to a server of `rdma-verbs/net`. */
export function connect(...parameters: ConnectArguments): Socket {
  return new Socket(pick(connectOptionsFrom(parameters), SOCKET_OPTIONS)).connect(...parameters);
}
