import type { Socket } from 'node:net';
import { type Address, ipAddress } from '../../cm';
import { clearTimeout, NO_BYTES, setTimeout } from '../../support';
import { bePatient, noteSettled, schedulePost, type Stager } from '../../verbs';
import type { Ends } from './carrier';
import { Link, type Span, timeLimits } from './link';

/** The delays that Linux takes. With any other, it would keep its own of two hours. */
const MIN_KEEP_ALIVE_DELAY = 1000;
const MAX_KEEP_ALIVE_DELAY = 32_767_000;
/** The least size of the buffer that writes gather in, and the most that they gather. */
const MIN_BUFFER_BYTES = 8 * 1024;
const MAX_GATHERED_BYTES = 64 * 1024;

/** A dual-stack server sees an IPv4 client as `::ffff:…`. It gets the plain address that it has on RDMA. */
export function tcpAddress(address = '', family = 'IPv4', port = 0): Address {
  return address.startsWith('::ffff:') ? ipAddress(address, port) : ({ address, family, port } as Address);
}

export function endsOf(socket: Socket): Ends {
  const local = tcpAddress(socket.localAddress, socket.localFamily, socket.localPort);
  return { local, remote: tcpAddress(socket.remoteAddress, socket.remoteFamily, socket.remotePort) };
}

/** A connected socket of `node:net`, as a link. */
export class TcpLink extends Link implements Stager {
  readonly device = undefined;
  readonly localAddress: Address;
  readonly remoteAddress: Address;
  /** What has been taken out of the socket. The bytes before `consumed` have been read. */
  private received = NO_BYTES;
  private consumed = 0;
  /** Where commits gather. The socket has the bytes before `posted`, and `posted <= committed <= buffer.length`. */
  private buffer = NO_BYTES;
  private posted = 0;
  private committed = 0;
  /** Whether any byte was committed, and not only lent. */
  private hasCopies = false;
  private closing = false;

  constructor(private readonly socket: Socket) {
    super();
    const { local, remote } = endsOf(socket);
    this.localAddress = local;
    this.remoteAddress = remote;
    const notify = (): void => this.notifySoon();
    socket.on('data', (chunk) => this.receive(chunk)).resume();
    socket.on('end', notify).on('finish', notify).on('drain', notify).on('error', notify);
    if (socket.closed) this.onClosed();
    else socket.once('close', () => this.onClosed());
  }

  get available(): number {
    return this.received.length - this.consumed;
  }

  get peerEnded(): boolean {
    return this.socket.readableEnded;
  }

  get isFlushed(): boolean {
    const { destroyed, errored, writableEnded, writableFinished, writableLength } = this.socket;
    if (writableEnded) return writableFinished;
    return this.posted === this.committed && writableLength === 0 && errored === null && !destroyed;
  }

  get isOpen(): boolean {
    return !this.socket.destroyed && !this.closing;
  }

  reserve(wanted: number): Span {
    if (this.committed - this.posted + wanted > MAX_GATHERED_BYTES) this.postStaged();
    if (!this.socket.writable || this.socket.writableNeedDrain) return this.span.set(NO_BYTES, 0, 0);
    const length = Math.min(wanted, MAX_GATHERED_BYTES);
    if (this.committed + length > this.buffer.length) this.renewBuffer(length);
    return this.span.set(this.buffer, this.committed, length);
  }

  commit(length: number): void {
    if (this.committed === this.posted) {
      bePatient();
      schedulePost(this, false);
    }
    this.committed += length;
    this.hasCopies = true;
  }

  postStaged(): void {
    if (this.posted === this.committed) return;
    const bytes = this.buffer.subarray(this.posted, this.committed);
    this.posted = this.committed;
    // An idle link must not keep what a burst took.
    if (this.buffer.length > MIN_BUFFER_BYTES) this.useBuffer(NO_BYTES, 0);
    if (this.socket.writable) this.socket.write(bytes);
    noteSettled();
  }

  override borrow(chunks: Uint8Array[], onSent = (): void => this.notifySoon()): void {
    const { socket } = this;
    socket.cork();
    this.postStaged();
    for (const chunk of chunks.slice(0, -1)) socket.write(chunk);
    socket.write(chunks[chunks.length - 1], onSent);
    socket.uncork();
  }

  peek(): Span {
    return this.span.set(this.received, this.consumed, this.available);
  }

  skip(length: number): void {
    this.consumed += length;
    if (this.available > 0) return;
    this.received = NO_BYTES;
    this.consumed = 0;
    if (this.socket.readableFlowing === false) this.socket.resume();
  }

  /** The socket never reuses a chunk, so this needs no copy. */
  override read(limit: number): Buffer {
    const { received, consumed } = this;
    const chunk = consumed === 0 && limit >= received.length ? received : received.subarray(consumed, consumed + limit);
    this.skip(chunk.length);
    return chunk;
  }

  end(): void {
    this.postStaged();
    if (this.socket.writable) this.socket.end();
  }

  close(): void {
    const { socket } = this;
    this.detach();
    if (!this.isOpen) return;
    this.closing = true;
    // Bytes that were only lent are dropped, as by `destroy` in node:net.
    if (!this.hasCopies) return void socket.destroy();
    // It goes on reading, since closing with bytes unread would reset the connection and lose the last ones.
    const timer = setTimeout(() => socket.destroy(), timeLimits.linger).unref();
    socket.once('close', () => clearTimeout(timer));
    socket.once('finish', () => socket.unref()).resume();
    this.end();
  }

  abort(reason?: Error): void {
    if (this.isDown) return;
    // What was written just before a reset gets its chance.
    this.postStaged();
    this.goDown(reason);
    if (!this.socket.destroyed) this.socket.resetAndDestroy();
  }

  /** The kernel decides how long it waits for an answer. */
  setKeepAlive(enabled: boolean, delay: number): void {
    this.socket.setKeepAlive(enabled, Math.min(Math.max(delay, MIN_KEEP_ALIVE_DELAY), MAX_KEEP_ALIVE_DELAY));
  }

  setReferenced(referenced: boolean): void {
    if (this.isOpen) this.socket[referenced ? 'ref' : 'unref']();
  }

  override setNoDelay(noDelay: boolean): void {
    this.socket.setNoDelay(noDelay);
  }

  /** The socket may still be sending from the old one, so that is never used again. */
  private renewBuffer(wanted: number): void {
    const gathered = this.committed - this.posted;
    const buffer = Buffer.allocUnsafeSlow(Math.max(2 * gathered + wanted, MIN_BUFFER_BYTES));
    this.buffer.copy(buffer, 0, this.posted, this.committed);
    this.useBuffer(buffer, gathered);
  }

  private useBuffer(buffer: Buffer, committed: number): void {
    this.buffer = buffer;
    this.posted = 0;
    this.committed = committed;
  }

  private receive(chunk: Buffer): void {
    if (!this.isOpen) return;
    const hasUnread = this.available > 0;
    if (hasUnread) this.socket.pause();
    this.received = hasUnread ? Buffer.concat([this.received.subarray(this.consumed), chunk]) : chunk;
    this.consumed = 0;
    this.notifyNow();
  }

  private onClosed(): void {
    const { errored, writableFinished } = this.socket;
    if (this.isDown) return;
    this.endedInOrder = this.peerEnded && writableFinished && errored === null;
    this.goDown(errored ?? undefined);
  }
}
