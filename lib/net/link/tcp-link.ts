import type { Socket } from 'node:net';
import { type Address, ipAddress } from '../../cm';
import { nextTick } from '../../support';
import { socketError } from '../protocol';
import { type Link, type LinkStats, NO_STATS } from './link';

const NOTHING: Buffer = Buffer.alloc(0);
/** The delays that Linux takes. With any other, it would keep its own of two hours. */
const [MIN_KEEP_ALIVE_DELAY, MAX_KEEP_ALIVE_DELAY] = [1000, 32_767_000];

/** A dual-stack server sees an IPv4 client as `::ffff:…`. It gets the plain address that it has on RDMA. */
export function tcpAddress(address = '', family = 'IPv4', port = 0): Address {
  return address.startsWith('::ffff:') ? ipAddress(address, port) : ({ address, family, port } as Address);
}

/** A connected socket of `node:net` that allows half-open connections, as a link. */
export class TcpLink implements Link {
  onChange: () => void = () => {};
  readonly deviceName = undefined;
  readonly localAddress: Address;
  readonly remoteAddress: Address;
  readonly down: Promise<void>;
  isDown = false;
  /** What has been taken out of the socket, and not read yet. */
  private held = NOTHING;
  private reason: Error | undefined = undefined;
  private noticeIsDue = false;

  constructor(private readonly socket: Socket) {
    this.localAddress = tcpAddress(socket.localAddress, socket.localFamily, socket.localPort);
    this.remoteAddress = tcpAddress(socket.remoteAddress, socket.remoteFamily, socket.remotePort);
    const notify = (): void => this.notifySoon();
    socket.on('data', (chunk) => this.receive(chunk)).resume();
    socket.on('end', notify).on('finish', notify).on('error', notify);
    this.down = new Promise<void>((resolve) => (socket.closed ? resolve() : socket.once('close', () => resolve())));
    void this.down.then(() => ((this.isDown = true), notify()));
  }

  get available(): number {
    return this.held.length;
  }

  get peerEnded(): boolean {
    return this.socket.readableEnded;
  }

  get isFlushed(): boolean {
    const { destroyed, errored, writableEnded, writableFinished, writableLength } = this.socket;
    return writableEnded ? writableFinished : writableLength === 0 && errored === null && !destroyed;
  }

  get isOpen(): boolean {
    return !this.socket.destroyed;
  }

  get endedInOrder(): boolean {
    return this.isDown && this.peerEnded && this.socket.writableFinished && this.socket.errored === null;
  }

  get failure(): Error | undefined {
    if (!this.isDown) return undefined;
    return (this.reason ??= this.socket.errored ?? socketError('ECONNRESET', 'The connection was reset.'));
  }

  write(): number {
    return 0;
  }

  borrow(chunks: Uint8Array[]): void {
    const { socket } = this;
    socket.cork();
    for (const chunk of chunks.slice(0, -1)) socket.write(chunk);
    socket.write(chunks[chunks.length - 1], () => this.notifySoon());
    socket.uncork();
  }

  read(limit: number): Buffer {
    const chunk = this.held.subarray(0, limit);
    this.skip(chunk.length);
    return chunk;
  }

  readInto(target: Uint8Array): number {
    return this.read(target.length).copy(target);
  }

  peek(): Buffer {
    return this.held;
  }

  skip(length: number): void {
    this.held = length < this.held.length ? this.held.subarray(length) : NOTHING;
    if (this.held === NOTHING) this.socket.resume();
  }

  notifySoon(): void {
    if (this.noticeIsDue) return;
    this.noticeIsDue = true;
    nextTick(() => ((this.noticeIsDue = false), this.onChange()));
  }

  end(): void {
    if (this.socket.writable) this.socket.end();
  }

  close(): void {
    this.onChange = () => {};
    this.socket.destroy();
  }

  abort(reason?: Error): void {
    this.reason ??= reason;
    if (this.isOpen) this.socket.resetAndDestroy();
  }

  /** The kernel decides how long it waits for an answer. */
  setKeepAlive(enabled: boolean, delay: number): void {
    this.socket.setKeepAlive(enabled, Math.min(Math.max(delay, MIN_KEEP_ALIVE_DELAY), MAX_KEEP_ALIVE_DELAY));
  }

  setReferenced(referenced: boolean): void {
    if (this.isOpen) this.socket[referenced ? 'ref' : 'unref']();
  }

  setNoDelay(noDelay: boolean): void {
    this.socket.setNoDelay(noDelay);
  }

  stats(): LinkStats {
    return NO_STATS;
  }

  private receive(chunk: Buffer): void {
    if (this.held !== NOTHING) this.socket.pause();
    this.held = this.held === NOTHING ? chunk : Buffer.concat([this.held, chunk]);
    this.notifySoon();
  }
}
