import { addAbortSignal, Duplex } from 'node:stream';
import type { Address } from '../../cm';
import {
  clampedDuration,
  diagnostics,
  inspectAs,
  keepAliveDelay,
  knownOptions,
  nextTick,
  optionalSignal,
  pick,
  stateError,
} from '../../support';
import {
  type Callback,
  type Established,
  NO_STATS,
  onreadFrom,
  type OnReadOptions,
  StreamAdapter,
  type Transport,
} from '../../transport';
import { adaptWrappers, HANDLE, type Handle, reportAddress } from '../internals';
import { type ConnectArguments, connectOptionsFrom } from './connect-options';
import { dialerFrom } from './dialer';
import { PoolGuard } from './pool-guard';
import { type Settings, settingsFrom, SOCKET_OPTIONS, type SocketOptions } from './socket-options';
import { type SocketStats, summaryOf } from './stats';

/** A byte stream over RDMA, or over TCP instead, that behaves as a socket of `node:net` does. */
export class Socket extends Duplex {
  /** Whether `connect` has been called and has not finished. */
  connecting = false;
  /** What the peer sent in its handshake, once connected. It is empty if the peer sent none. */
  peerHandshake: Buffer | undefined = undefined;
  /** What `setTimeout` was given. */
  timeout: number | undefined = undefined;
  /** How many bytes have been received. */
  bytesRead = 0;
  /** What carries it, once it is connected. */
  transport: Transport | undefined = undefined;
  private device: string | undefined = undefined;
  private lastStats = NO_STATS;
  private readonly adapter: StreamAdapter;
  private readonly options: SocketOptions;
  private settings: Settings;
  private addresses: { local: Address; remote: Address } | undefined = undefined;
  private dialing: AbortController | undefined = undefined;
  private skippedPairs: SocketStats['skippedPairs'] = undefined;

  static {
    inspectAs(this, (socket) => summaryOf(socket, socket));
  }

  /** Makes a socket that is not connected yet. */
  constructor(options: SocketOptions & { signal?: AbortSignal; onread?: OnReadOptions } = {}) {
    const all = knownOptions(options, [...SOCKET_OPTIONS, 'signal', 'onread', 'readable', 'writable']);
    const { signal, onread } = all;
    const given = pick(all, SOCKET_OPTIONS);
    const settings = settingsFrom(given);
    const { allowHalfOpen, highWaterMark } = settings;
    super({ allowHalfOpen, highWaterMark, emitClose: false });
    this.options = given;
    this.settings = settings;
    this.adapter = new StreamAdapter(this);
    this.adapter.onread = onreadFrom(onread);
    if (optionalSignal(signal) !== undefined) addAbortSignal(signal as AbortSignal, this);
  }

  /** Whether it is not connected yet, or no longer. */
  get pending(): boolean {
    return this.adapter.link === undefined;
  }

  /** The state, in the words of `node:net`. */
  get readyState(): 'opening' | 'open' | 'readOnly' | 'writeOnly' | 'closed' {
    if (this.connecting) return 'opening';
    if (this.readable) return this.writable ? 'open' : 'readOnly';
    return this.writable ? 'writeOnly' : 'closed';
  }

  /** How many bytes have been written, with those that still wait. */
  get bytesWritten(): number {
    return this.adapter.bytesTaken + this.writableLength;
  }

  /** This side's address. */
  get localAddress(): string | undefined {
    return this.addresses?.local.address;
  }

  /** This side's port. */
  get localPort(): number | undefined {
    return this.addresses?.local.port;
  }

  /** The kind of this side's address. */
  get localFamily(): Address['family'] | undefined {
    return this.addresses?.local.family;
  }

  /** The peer's address. */
  get remoteAddress(): string | undefined {
    return this.addresses?.remote.address;
  }

  /** The peer's port. */
  get remotePort(): number | undefined {
    return this.addresses?.remote.port;
  }

  /** The kind of the peer's address. */
  get remoteFamily(): Address['family'] | undefined {
    return this.addresses?.remote.family;
  }

  /** This side's address and port, or an empty object until it is connected. */
  address(): Address | Record<string, never> {
    return { ...this.addresses?.local } as Address;
  }

  /** Its device, and what it has moved and holds. It still answers once it is closed. */
  stats(): SocketStats {
    const { transport, device, bytesRead, bytesWritten, skippedPairs } = this;
    const ofLink = this.adapter.link?.stats() ?? this.lastStats;
    return { transport, device, bytesRead, bytesWritten, ...ofLink, ...(skippedPairs && { skippedPairs }) };
  }

  /** Connects it, once. Writes wait until it is connected. */
  connect(...parameters: ConnectArguments): this {
    const options = connectOptionsFrom(parameters);
    const settings = settingsFrom({ ...this.options, ...pick(options, SOCKET_OPTIONS) });
    const dial = dialerFrom(options, settings);
    const signal = optionalSignal(options.signal);
    const onread = onreadFrom(options.onread);
    const timeout = options.timeout === undefined ? undefined : clampedDuration('timeout', options.timeout);
    if ((this.dialing ?? this.addresses) !== undefined) throw stateError('A socket connects once. Create a new one.');
    if (timeout !== undefined) this.setTimeout(timeout);
    if (signal !== undefined) addAbortSignal(signal, this);
    if (this.destroyed) return this;

    this.settings = settings;
    this.allowHalfOpen = settings.allowHalfOpen;
    this.adapter.onread = onread ?? this.adapter.onread;
    this.adapter.renewContext();
    this.guardInPools(this);
    this.connecting = true;
    this.dialing = new AbortController();
    dial(this.dialing.signal).then(
      // In a tick, so that a listener's exception is not taken for a rejection.
      (established) => nextTick(() => this.onConnected(established)),
      (error: Error) => this.destroy(error),
    );
    const listener = parameters.at(-1);
    return typeof listener === 'function' ? this.once('connect', listener) : this;
  }

  /** Emits `timeout` after so many milliseconds of inactivity, and leaves the socket open. 0 turns that off. */
  setTimeout(timeout: number, listener?: () => void): this {
    this.adapter.setTimeout(timeout, listener);
    this.timeout = timeout;
    return this;
  }

  /** Turns keep-alives on or off. An `initialDelay` of 0 leaves the delay as it is. */
  setKeepAlive(enable: boolean | { enable?: boolean; initialDelay?: number } = false, initialDelay = 0): this {
    if (typeof enable === 'object' && enable !== null)
      return this.setKeepAlive(Boolean(enable.enable), enable.initialDelay);
    const { settings } = this;
    settings.keepAliveInitialDelay = keepAliveDelay(initialDelay) || settings.keepAliveInitialDelay;
    settings.keepAlive = Boolean(enable);
    Object.assign(this.options, pick(settings, ['keepAlive', 'keepAliveInitialDelay']));
    this.adapter.link?.setKeepAlive(settings.keepAlive, settings.keepAliveInitialDelay, settings.keepAliveTimeout);
    return this;
  }

  /** For TCP, as in `node:net`. Over RDMA, writes are never delayed. */
  setNoDelay(noDelay = true): this {
    this.options.noDelay = this.settings.noDelay = Boolean(noDelay);
    this.adapter.link?.setNoDelay?.(this.settings.noDelay);
    return this;
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    this.adapter.setReferenced(true);
    return this;
  }

  /** Lets the process end although it is open. */
  unref(): this {
    this.adapter.setReferenced(false);
    return this;
  }

  /** Ends it, and destroys it once all is written. */
  destroySoon(): void {
    if (this.writable) this.end();
    if (this.writableFinished) this.destroy();
    else this.once('finish', () => this.destroy());
  }

  /** Destroys it at once. The peer gets `ECONNRESET`. */
  resetAndDestroy(): this {
    this.adapter.link?.abort();
    return this.destroy();
  }

  /**
   * Resets the peer, and fails once what has arrived is read.
   * @internal
   */
  resetWith(error: Error): void {
    this.adapter.link?.abort(error);
    this.adapter.context.runInAsyncScope(() => this.adapter.fail(error));
  }

  /**
   * Makes it safe for an HTTP agent to keep `stream`, which is this socket or the TLS on it.
   * @internal
   */
  guardInPools(stream: Duplex): void {
    PoolGuard.watch(stream, this.adapter);
  }

  /**
   * To be called once TLS has copied `allowHalfOpen`. TLS must be able to say its last word after the peer's, and a
   * last word that comes too late is no loss.
   * @internal
   */
  carryTls(): void {
    this.allowHalfOpen = this.adapter.forgivesLateBytes = true;
  }

  /** @internal */
  adopt({ link, peerHandshake, ends, met }: Established, side: 'client' | 'server', paused = false): this {
    this.addresses = ends ?? { local: link.localAddress, remote: link.remoteAddress };
    this.device = link.device?.name;
    this.transport = this.device === undefined ? 'tcp' : 'rdma';
    this.peerHandshake = peerHandshake;
    this.skippedPairs = met?.skippedPairs;
    this.adapter.attach(link);
    // Reading starts by itself, so that a socket which nobody reads still sees its end.
    if (paused) super.pause();
    else if (!this.isPaused()) this.adapter.wantData();
    this.setKeepAlive(this.settings.keepAlive).setNoDelay(this.settings.noDelay);
    if (diagnostics.connect.hasSubscribers) {
      this.adapter.context.runInAsyncScope(() => diagnostics.connect.publish({ socket: this, side }));
    }
    return this;
  }

  /** @internal */
  [HANDLE](): Handle {
    return {
      getsockname: (out) => reportAddress(this.addresses?.local, out),
      getpeername: (out) => reportAddress(this.addresses?.remote, out),
      ref: () => void this.ref(),
      unref: () => void this.unref(),
      setNoDelay: (noDelay) => void this.setNoDelay(noDelay),
      setKeepAlive: (enable, seconds) => void this.setKeepAlive(enable, seconds * 1000),
      watchWrites: (isWriting) => void (this.adapter.isWrapperWriting = isWriting),
    };
  }

  /**
   * It is the first thing that TLS and HTTP/2 do with a stream.
   * @internal
   */
  override pause(): this {
    adaptWrappers();
    return super.pause();
  }

  /** @internal */
  override read(size?: number): unknown {
    const chunk = super.read(size);
    this.adapter.noteRead(size, chunk);
    return chunk;
  }

  /** @internal */
  override resume(): this {
    if (this.adapter.onread !== undefined) this.adapter.wantData();
    return super.resume();
  }

  /** @internal */
  override write(chunk: unknown, encoding?: BufferEncoding | Callback, callback?: Callback): boolean {
    const isBytes = this.adapter.link?.isDown && (typeof chunk === 'string' || ArrayBuffer.isView(chunk));
    const loss = isBytes ? this.adapter.errorOfLostWrite() : undefined;
    if (loss === undefined) return super.write(chunk, encoding as BufferEncoding, callback);
    if (typeof encoding === 'function') [encoding, callback] = [undefined, encoding];
    this.adapter.discarding = true;
    try {
      return super.write(chunk, encoding as BufferEncoding, () => typeof callback === 'function' && callback(loss));
    } finally {
      this.adapter.discarding = false;
    }
  }

  /** @internal */
  override _read(): void {
    this.adapter.wantData();
  }

  /** @internal */
  override _write(chunk: Buffer, _: BufferEncoding, callback: Callback): void {
    this.adapter.write(chunk, callback);
  }

  /** @internal */
  override _writev(entries: { chunk: Buffer }[], callback: Callback): void {
    const chunks = entries.map(({ chunk }) => chunk);
    this.adapter.writeAll(chunks, 0, callback);
  }

  /** @internal */
  override _final(callback: Callback): void {
    this.adapter.end(callback);
  }

  /** @internal */
  override _destroy(given: Error | null, callback: Callback): void {
    // The caller may be serving another connection, whose context must not reach this one's last events.
    this.adapter.context.runInAsyncScope(this.tearDown, this, given, callback);
  }

  private tearDown(given: Error | null, callback: Callback): void {
    this.connecting = false;
    this.dialing?.abort();
    const { link } = this.adapter;
    const error = this.adapter.detach(given);
    if (link !== undefined) this.lastStats = { ...link.stats(), pinnedBytes: 0 };
    if (link !== undefined && diagnostics.close.hasSubscribers) {
      diagnostics.close.publish({ socket: this, error: error ?? undefined });
    }
    callback(error);
    // Streams emit it without the argument that node:net has.
    nextTick(() => this.emit('close', error !== null));
  }

  private onConnected(established: Established): void {
    if (this.destroyed) return established.link.close();
    this.connecting = false;
    this.dialing = undefined;
    this.adopt(established, 'client');
    this.emit('connect');
    this.emit('ready');
  }
}

/** Connects to a server of `rdma-verbs/net`, or by TCP to any server. */
export function connect(...parameters: ConnectArguments): Socket {
  const options = connectOptionsFrom(parameters);
  const listener = parameters.at(-1);
  return new Socket(pick(options, SOCKET_OPTIONS)).connect(
    options,
    typeof listener === 'function' ? listener : undefined,
  );
}
