import { addAbortSignal, Duplex } from 'node:stream';
import type { Address } from '../cm';
import { inspectAs, keepAliveDelay, nextTick } from '../support';
import { type Callback, type Link, StreamAdapter } from '../transport';
import { dial } from './dial';
import { type ConnectOptions, settingsFrom } from './options';

const DEFAULT_KEEP_ALIVE_DELAY = 10_000;
const KEEP_ALIVE_TIMEOUT = 10_000;

/** A byte stream to a Valkey server over RDMA, with the part of a `node:net` socket that clients use. */
export class ValkeySocket extends Duplex {
  /** Whether it has yet to emit `connect`. Writes wait until then. */
  connecting = true;
  /** @internal */
  bytesRead = 0;
  private readonly dialing = new AbortController();
  private readonly adapter: StreamAdapter = new StreamAdapter(this);
  private ends: { local: Address; remote: Address } | undefined = undefined;
  private keepAlive = false;
  private keepAliveDelay = DEFAULT_KEEP_ALIVE_DELAY;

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
    if (settings.signal !== undefined) addAbortSignal(settings.signal, this);
    dial(settings, this.dialing.signal).then(
      // In a tick, so that a listener's exception is not taken for a rejection.
      (link) => nextTick(() => this.onConnected(link)),
      (error: Error) => this.destroy(error),
    );
  }

  /** This side's address, once connected. */
  get localAddress(): string | undefined {
    return this.ends?.local.address;
  }

  /** This side's port, once connected. */
  get localPort(): number | undefined {
    return this.ends?.local.port;
  }

  /** The server's address, once connected. */
  get remoteAddress(): string | undefined {
    return this.ends?.remote.address;
  }

  /** The server's port, once connected. */
  get remotePort(): number | undefined {
    return this.ends?.remote.port;
  }

  /** Emits `timeout` after so many milliseconds in which no bytes were written or read. 0 turns that off. */
  setTimeout(timeout: number, listener?: () => void): this {
    this.adapter.setTimeout(timeout, listener);
    return this;
  }

  /** Checks that the server's host answers, after `delay` milliseconds of silence. 0 keeps the last delay, at first 10 seconds. */
  setKeepAlive(enable = false, delay = 0): this {
    this.keepAlive = Boolean(enable);
    this.keepAliveDelay = keepAliveDelay(delay) || this.keepAliveDelay;
    this.adapter.link?.setKeepAlive(this.keepAlive, this.keepAliveDelay, KEEP_ALIVE_TIMEOUT);
    return this;
  }

  /** Does nothing, since writes are never delayed. */
  setNoDelay(noDelay?: boolean): this;
  setNoDelay(): this {
    return this;
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    this.adapter.setReferenced(true);
    return this;
  }

  /** Lets the process end once it is connected. */
  unref(): this {
    this.adapter.setReferenced(false);
    return this;
  }

  /** @internal */
  override read(size?: number): unknown {
    const chunk = super.read(size);
    this.adapter.noteRead(size, chunk);
    return chunk;
  }

  /** @internal */
  override _read(): void {
    this.adapter.wantData();
  }

  /** @internal */
  override _write(chunk: Buffer | string, encoding: BufferEncoding, callback: Callback): void {
    if (typeof chunk === 'string') this.adapter.writeText(chunk, encoding, callback);
    else this.adapter.write(chunk, callback);
  }

  /** @internal */
  override _final(callback: Callback): void {
    this.adapter.end(callback);
  }

  /** @internal */
  override _destroy(error: Error | null, callback: Callback): void {
    this.connecting = false;
    this.dialing.abort();
    this.adapter.context.runInAsyncScope(() => callback(this.adapter.detach(error)));
  }

  private onConnected(link: Link): void {
    if (this.destroyed) return link.close();
    this.connecting = false;
    this.ends = { local: link.localAddress, remote: link.remoteAddress };
    this.adapter.attach(link);
    // Reading starts by itself, so that a socket which nobody reads still sees its end.
    this.adapter.wantData();
    this.setKeepAlive(this.keepAlive).emit('connect');
  }
}

/** Connects to a Valkey server's `rdma-port`. The socket then emits `connect`, or `error` and `close`. */
export function connect(options: ConnectOptions = {}): ValkeySocket {
  return new ValkeySocket(options);
}
