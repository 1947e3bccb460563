import { AsyncResource } from 'node:async_hooks';
import { addAbortSignal, Duplex } from 'node:stream';
import type { Connection } from '../cm';
import {
  clampedDuration,
  clearInterval,
  clearTimeout,
  inspectAs,
  keepAliveDelay,
  setInterval,
  setTimeout,
  typeError,
} from '../support';
import { dial } from './dial';
import { refusalError, silenceError, unsentError } from './failures';
import type { Link } from './link';
import { type ConnectOptions, settingsFrom } from './options';

type Callback = (error?: Error | null) => void;

const DEFAULT_KEEP_ALIVE_DELAY = 10_000;
/** As on TCP, which counts in seconds. Probing more often would keep an idle process busy. */
const MIN_KEEP_ALIVE_DELAY = 1000;

/** A byte stream to a Valkey server over RDMA, with the part of a `node:net` socket that clients use. */
export class ValkeySocket extends Duplex {
  /** Whether it has yet to emit `connect`. Writes wait until then. */
  connecting = true;
  private readonly dialing = new AbortController();
  private readonly deadline: NodeJS.Timeout;
  private connection: Connection | undefined = undefined;
  private link: Link | undefined = undefined;
  private idleTimer: NodeJS.Timeout | undefined = undefined;
  private keepAliveTimer: NodeJS.Timeout | undefined = undefined;
  private keepAliveDelay = DEFAULT_KEEP_ALIVE_DELAY;
  private referenced = true;
  private wantsData = true;
  private hasEnded = false;
  /** The write that found no room, and how far it has got. */
  private waiting: { bytes: Buffer; at: number; callback: Callback } | undefined = undefined;
  private onFinished: Callback | undefined = undefined;

  /** Its events run in this, whatever woke the event loop. */
  private readonly context = new AsyncResource('ValkeySocket');

  static {
    inspectAs(this, ({ remoteAddress, remotePort, connecting, destroyed }) => ({
      remoteAddress,
      remotePort,
      connecting,
      destroyed,
    }));
  }

  /** @internal */
  constructor(options: ConnectOptions) {
    const settings = settingsFrom(options);
    super({ allowHalfOpen: false, decodeStrings: false });
    this.deadline = setTimeout(() => this.destroy(silenceError()), settings.handshakeTimeout);
    if (settings.signal !== undefined) addAbortSignal(settings.signal, this);
    dial(settings, this.dialing.signal).then(
      ({ connection, link }) => this.adopt(connection, link),
      (error: Error) => this.destroy(error),
    );
  }

  /** This side's address, once connected. */
  get localAddress(): string | undefined {
    return this.connection?.localAddress.address;
  }

  /** This side's port, once connected. */
  get localPort(): number | undefined {
    return this.connection?.localAddress.port;
  }

  /** The server's address, once connected. */
  get remoteAddress(): string | undefined {
    return this.connection?.remoteAddress.address;
  }

  /** The server's port, once connected. */
  get remotePort(): number | undefined {
    return this.connection?.remoteAddress.port;
  }

  /** Emits `timeout` after so many milliseconds in which no bytes were written or read. 0 turns that off. */
  setTimeout(timeout: number, listener?: () => void): this {
    if (listener !== undefined && typeof listener !== 'function') throw typeError('listener', 'a function', listener);
    const delay = clampedDuration('timeout', timeout);
    const off = delay === 0 || this.destroyed;
    clearTimeout(this.idleTimer);
    this.idleTimer = off ? undefined : setTimeout(() => this.emit('timeout'), delay).unref();
    if (listener === undefined) return this;
    return off ? this.off('timeout', listener) : this.once('timeout', listener);
  }

  /** Checks every `delay` milliseconds that the server's host answers. 0 keeps the last delay, at first 10 seconds. */
  setKeepAlive(enable = false, delay = 0): this {
    this.keepAliveDelay = Math.max(keepAliveDelay(delay) || this.keepAliveDelay, MIN_KEEP_ALIVE_DELAY);
    clearInterval(this.keepAliveTimer);
    if (!enable || this.destroyed) return this;
    this.keepAliveTimer = setInterval(() => this.link?.probe(), this.keepAliveDelay).unref();
    return this;
  }

  /** Does nothing, since writes are never delayed. */
  setNoDelay(noDelay?: boolean): this;
  setNoDelay(): this {
    return this;
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    this.referenced = true;
    this.applyReference();
    return this;
  }

  /** Lets the process end once it is connected. */
  unref(): this {
    this.referenced = false;
    this.applyReference();
    return this;
  }

  /** @internal */
  override _read(): void {
    this.wantsData = true;
    if (!this.connecting) this.deliver(this.link as Link);
  }

  /** @internal */
  override _write(chunk: Buffer | string, encoding: BufferEncoding, callback: Callback): void {
    const { link } = this;
    this.idleTimer?.refresh();
    if (typeof chunk === 'string' && encoding === 'utf8' && link?.isDown === false && link.outbound.copyText(chunk)) {
      link.flushSoon();
      return callback();
    }
    this.waiting = { bytes: typeof chunk === 'string' ? Buffer.from(chunk, encoding) : chunk, at: 0, callback };
    if (!this.connecting) this.continueWriting(link as Link);
  }

  /**
   * The protocol has no half-close, and the server forgets what it has not read by the time of a disconnect.
   * @internal
   */
  override _final(callback: Callback): void {
    this.onFinished = callback;
    if (!this.connecting) this.continueFinishing(this.link as Link);
  }

  /** @internal */
  override _destroy(error: Error | null, callback: Callback): void {
    this.connecting = false;
    clearTimeout(this.deadline);
    clearTimeout(this.idleTimer);
    clearInterval(this.keepAliveTimer);
    this.dialing.abort();
    this.link?.close();
    const unfinished = this.waiting?.callback ?? this.onFinished;
    this.waiting = this.onFinished = undefined;
    callback(error);
    unfinished?.(error ?? unsentError());
  }

  private adopt(connection: Connection, link: Link): void {
    this.connection = connection;
    this.link = link;
    link.start(connection, () => this.context.runInAsyncScope(this.advance, this, link));
    if (this.destroyed) link.close();
    else this.applyReference();
  }

  private applyReference(): void {
    if (this.connection?.closed === false) this.connection[this.referenced ? 'ref' : 'unref']();
  }

  /** Each step can run listeners, which may destroy the socket. */
  private advance(link: Link): void {
    if (this.connecting && link.outbound.hasTarget) {
      this.connecting = false;
      clearTimeout(this.deadline);
      this.emit('connect');
    }
    if (this.connecting) return void (link.isDown && this.destroy(link.failure ?? refusalError()));
    this.deliver(link);
    if (link.failure !== undefined) this.destroy(link.failure);
    this.continueWriting(link);
    this.continueFinishing(link);
  }

  private deliver(link: Link): void {
    if (this.destroyed) return;
    if (link.inbound.available > 0 && (this.wantsData || link.isDown)) {
      this.idleTimer?.refresh();
      // A listener may read, and so ask for more, before `push` returns.
      this.wantsData = false;
      if (this.push(link.read())) this.wantsData = true;
    }
    if (!link.isDown || link.failure !== undefined || this.hasEnded) return;
    this.hasEnded = true;
    this.push(null);
    // A socket that nobody reads must still end.
    this.read(0);
  }

  private continueWriting(link: Link): void {
    const { waiting } = this;
    if (waiting === undefined) return;
    if (link.isDown) return void this.destroy(link.failure ?? unsentError());
    const from = waiting.at;
    waiting.at = link.outbound.copy(waiting.bytes, from);
    if (waiting.at > from) this.idleTimer?.refresh();
    link.flushSoon();
    if (waiting.at < waiting.bytes.length) return;
    this.waiting = undefined;
    waiting.callback();
  }

  private continueFinishing(link: Link): void {
    const { onFinished } = this;
    if (onFinished === undefined) return;
    link.outbound.finishing = true;
    if (!link.isDown && !link.outbound.isConfirmed) return link.flushSoon();
    if (!link.outbound.isEmpty) return void this.destroy(link.failure ?? unsentError());
    this.onFinished = undefined;
    link.close();
    onFinished();
  }
}

/** Connects to a Valkey server's `rdma-port`. The socket then emits `connect`, or `error` and `close`. */
export function connect(options: ConnectOptions = {}): ValkeySocket {
  return new ValkeySocket(options);
}
