import type { Socket } from 'node:net';
import type { Address } from '../../cm';
import { tcpAddress } from '../../net';
import { clearTimeout, nextTick, setTimeout } from '../../support';
import { lostError } from '../protocol';
import type { Wire } from './types';

const NOTHING: Buffer = Buffer.alloc(0);
/** How long a closed wire waits for the peer to take its last bytes. */
const LINGER = 10_000;
/** Linux counts a keep-alive's delay in whole seconds, up to this many. */
const MAX_KEEP_ALIVE_SECONDS = 32_767;

/** A connected socket of `node:net`, as a link. */
export class TcpWire implements Wire {
  onChange: () => void = () => {};
  isDown = false;
  failure: Error | undefined = undefined;
  readonly deviceName = undefined;
  readonly localAddress: Address;
  readonly remoteAddress: Address;
  private unread = NOTHING;
  private paused = false;
  private closing = false;

  constructor(readonly socket: Socket) {
    this.localAddress = tcpAddress(socket.localAddress, socket.localFamily, socket.localPort);
    this.remoteAddress = tcpAddress(socket.remoteAddress, socket.remoteFamily, socket.remotePort);
    socket.setNoDelay(true);
    socket.on('data', (chunk) => this.closing || this.receive(chunk));
    socket.on('drain', () => this.onChange());
    socket.on('error', (error) => this.abort(error));
    socket.on('close', () => this.abort());
  }

  get available(): number {
    return this.unread.length;
  }

  write(source: Uint8Array, start: number): number {
    if (!this.socket.writable || this.socket.writableNeedDrain) return 0;
    this.socket.write(Buffer.from(start === 0 ? source : source.subarray(start)));
    return source.length - start;
  }

  read(limit: number): Buffer {
    const { unread } = this;
    const all = limit >= unread.length;
    this.unread = all ? NOTHING : unread.subarray(limit);
    if (all && this.paused) {
      this.paused = false;
      this.socket.resume();
    }
    return all ? unread : unread.subarray(0, limit);
  }

  readInto(target: Uint8Array): number {
    return this.read(target.length).copy(target);
  }

  notifySoon(): void {
    nextTick(() => this.onChange());
  }

  /** It goes on reading, since closing with bytes unread would reset the connection and lose the last ones. */
  close(): void {
    this.onChange = () => {};
    if (this.isDown || this.closing) return;
    this.closing = true;
    const timer = setTimeout(() => this.abort(), LINGER).unref();
    this.socket.once('close', () => clearTimeout(timer));
    this.socket.resume().end(() => this.socket.unref());
  }

  abort(reason?: Error): void {
    if (this.isDown) return;
    this.isDown = true;
    this.failure = reason ?? lostError('The connection was closed.');
    this.socket.destroy();
    this.notifySoon();
  }

  /** The kernel decides how long it waits for an answer. */
  setKeepAlive(enabled: boolean, delay: number): void {
    this.socket.setKeepAlive(enabled, Math.min(Math.ceil(delay / 1000), MAX_KEEP_ALIVE_SECONDS) * 1000);
  }

  private receive(chunk: Buffer): void {
    this.unread = this.unread.length === 0 ? chunk : Buffer.concat([this.unread, chunk]);
    this.onChange();
    if (this.unread.length === 0 || this.closing) return;
    this.paused = true;
    this.socket.pause();
  }
}
