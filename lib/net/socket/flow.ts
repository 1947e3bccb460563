import { AsyncResource } from 'node:async_hooks';
import type { Duplex } from 'node:stream';
import { clearTimeout, nextTick, nextTurn, RdmaError, setTimeout, stateError } from '../../support';
import { type Link, timeLimits } from '../link';
import { socketError } from '../protocol';
import { type OnReadOptions, readBufferFrom } from './connect-options';

export type Callback = (error?: Error | null) => void;

/** As in `node:net`. Larger chunks would each be fresh pages. */
const MAX_CHUNK_BYTES = 64 * 1024;

interface Writing {
  chunks: Uint8Array[];
  index: number;
  offset: number;
  lent?: boolean;
  callback: Callback;
  context: AsyncResource;
}

/**
 * Moves bytes between a socket's stream and its link, and decides how the socket ends. Destroying a stream discards
 * what it has not handed out, so an error waits until the bytes that arrived before it have been read.
 */
export class Flow {
  link: Link | undefined = undefined;
  onread: OnReadOptions | undefined = undefined;
  idleTimer: NodeJS.Timeout | undefined = undefined;
  bytesTaken = 0;
  referenced = true;
  /** Set while a write whose callback will be told of its loss passes through the stream. */
  discarding = false;
  /** Whether bytes that are still on their way at `destroy` leave the peer with a clean end, and not a reset. */
  forgivesLateBytes = false;
  /** While this is set, it is called in place of handing out what arrives. */
  onUnexpected: (() => void) | undefined = undefined;
  /** Links share their ticks, which must not carry one socket's asynchronous context into another's events. */
  context = new AsyncResource('RdmaSocket');
  private started = false;
  private wantsData = false;
  private askedAgain = false;
  /** The reader asked for more than there is. */
  private starved = false;
  private endPushed = false;
  private endedBeforeConnecting = false;
  /** The reader is having a turn of the event loop for the last bytes, before it hears what came after them. */
  private resting = false;
  private writing: Writing | undefined = undefined;
  private ending: { sent: boolean; callback: Callback } | undefined = undefined;
  private error: Error | undefined = undefined;
  private hasDiscarded = false;
  private patience: NodeJS.Timeout | undefined = undefined;

  constructor(private readonly socket: Duplex & { connecting: boolean; bytesRead: number }) {}

  /** From now on the socket's events have the caller's asynchronous context. */
  renewContext(): void {
    this.context = new AsyncResource('RdmaSocket');
  }

  attach(link: Link): void {
    this.link = link;
    link.onChange = () => this.context.runInAsyncScope(this.advance, this, link);
    link.setReferenced(this.referenced);
    if (this.endedBeforeConnecting) link.end();
    link.notifySoon();
    this.idleTimer?.refresh();
  }

  /** Closes the link, lets go of its memory, and fails what is pending. It returns the error for the socket to emit. */
  detach(given: Error | null): Error | null {
    // A failure that only waited for the reader must not go unheard.
    const error = given ?? (this.patience === undefined ? null : (this.error as Error));
    const unfinished = this.writing ?? this.ending;
    const context = this.writing?.context ?? this.context;
    const { link, socket } = this;
    if (this.forgivesLateBytes && link?.isOpen && !socket.writableEnded && unfinished === undefined) {
      if (link.available + socket.readableLength === 0) link.end();
    }
    link?.close();
    clearTimeout(this.idleTimer);
    clearTimeout(this.patience);
    this.link = this.writing = this.ending = this.idleTimer = undefined;
    if (unfinished !== undefined) {
      const reason = error ?? new RdmaError('ECANCELED', 'The socket was destroyed before all was written.');
      // In a tick, since the callback may throw.
      context.runInAsyncScope(nextTick, undefined, unfinished.callback, reason);
    }
    return error;
  }

  wantData(): void {
    const { link } = this;
    this.started = this.wantsData = this.askedAgain = true;
    if (link !== undefined && (link.available > 0 || link.peerEnded)) link.notifySoon();
  }

  noteRead(size: number | undefined, chunk: unknown): void {
    if (size === 0) return;
    this.starved = chunk === null;
    if (this.error === undefined) return;
    if (chunk !== null) this.patience?.refresh();
    this.link?.notifySoon();
  }

  write(chunk: Uint8Array, callback: Callback): void {
    const { link } = this;
    if (link === undefined || link.isDown) return this.writeAll([chunk], 0, callback);
    const taken = link.write(chunk, 0);
    if (taken > 0) this.idleTimer?.refresh();
    if (taken < chunk.length) return this.writeAll([chunk], taken, callback);
    this.bytesTaken += taken;
    callback();
  }

  writeAll(chunks: Uint8Array[], offset: number, callback: Callback): void {
    if (this.discarding) return callback();
    if (this.link === undefined && !this.socket.connecting) {
      return callback(stateError('Connect the socket before writing.'));
    }
    this.writing = { chunks, index: 0, offset, callback, context: new AsyncResource('RdmaWrite') };
    if (this.link !== undefined) this.continueWriting(this.link);
  }

  /**
   * The error of a write that is lost, if the socket must outlast it for its reader. TCP takes one such write too, and
   * its writer may well wait for the callback before it reads.
   */
  excuseWrite(): Error | undefined {
    const { link, socket } = this;
    if (link === undefined || !link.isDown || this.hasDiscarded || !this.hasUnread(link)) return undefined;
    if (!socket.writable || socket.writableLength > 0 || socket.writableCorked > 0) return undefined;
    this.hasDiscarded = true;
    link.notifySoon();
    return (this.error ??= writeError(link));
  }

  end(callback: Callback): void {
    this.endedBeforeConnecting = this.link === undefined && !this.socket.connecting;
    if (this.endedBeforeConnecting) return callback();
    this.ending = { sent: false, callback };
    if (this.link !== undefined) this.continueEnding(this.link);
  }

  /** Destroys the socket once its reader has all that arrived, or has stopped reading. */
  fail(error: Error): void {
    const { link } = this;
    this.error ??= error;
    if (link === undefined || !this.hasUnread(link)) return void this.socket.destroy(this.error);
    this.patience ??= setTimeout(() => this.giveUp(link), timeLimits.idleReader);
    if (!this.referenced && (this.writing ?? this.ending) === undefined) this.patience.unref();
    else this.patience.ref();
  }

  private advance(link: Link): void {
    if (this.resting) return;
    if (link.available > 0) {
      if (this.onUnexpected !== undefined) return this.onUnexpected();
      const { bytesRead } = this.socket;
      this.deliver(link);
      const isLast = link.available === 0 && (link.peerEnded || link.isDown);
      if (isLast && this.socket.bytesRead > bytesRead) return this.rest(link);
    }
    this.continueWriting(link);
    this.continueEnding(link);
    if (link.peerEnded) this.pushEnd(link);
    if (!link.isDown || this.socket.destroyed) return;
    if (!link.endedInOrder) this.fail(link.failure as Error);
    else if (this.error !== undefined && !this.hasUnread(link)) this.socket.destroy(this.error);
  }

  /**
   * In `node:net` an end or an error comes from a later read than the bytes before it, and HTTP counts on that. Its
   * server drops an answer that is not written by then, and its client has no listener for errors in between.
   */
  private rest(link: Link): void {
    this.resting = true;
    void nextTurn().then(() => {
      this.resting = false;
      link.notifySoon();
    });
  }

  private hasUnread(link: Link): boolean {
    const { readableLength, readableEnded } = this.socket;
    const endIsDue = link.peerEnded && this.started && !readableEnded;
    return link.available > 0 || (readableLength > 0 && !this.starved) || endIsDue;
  }

  /** What is left stays in the stream, where `read` still finds it. */
  private giveUp(link: Link): void {
    if (this.onread === undefined && link.available > 0) this.socket.push(link.read(Infinity));
    this.socket.destroy(this.error);
  }

  private deliver(link: Link): void {
    const { socket, onread } = this;
    while (this.wantsData && link.available > 0 && !socket.destroyed) {
      if (onread !== undefined && socket.isPaused()) return;
      this.idleTimer?.refresh();
      this.patience?.refresh();
      // Nothing is changed for the length of the call, so a listener that throws stops nothing.
      this.askedAgain = this.starved = false;
      const more = onread === undefined ? this.pushChunk(link) : this.report(link, onread);
      if (!more && !this.askedAgain) this.wantsData = false;
    }
  }

  private pushChunk(link: Link): boolean {
    const { socket } = this;
    const chunk = link.read(MAX_CHUNK_BYTES);
    socket.bytesRead += chunk.length;
    const passesThrough = socket.readableFlowing && socket.readableLength === 0 && socket.readableEncoding === null;
    if (!passesThrough || !socket.readableDidRead || socket.listenerCount('data') === 0) return socket.push(chunk);
    // This is all that `push` would do, but for spending a tick on asking for more.
    socket.emit('data', chunk);
    return true;
  }

  private report(link: Link, { buffer, callback }: OnReadOptions): boolean {
    if (buffer === undefined) return this.lend(link, callback);
    let target;
    try {
      target = typeof buffer === 'function' ? readBufferFrom(buffer()) : buffer;
      if (target.length === 0) readBufferFrom(target);
    } catch (error) {
      this.socket.destroy(error as Error);
      return false;
    }
    const length = link.readInto(target);
    this.socket.bytesRead += length;
    return callback.call(this.socket, length, target) !== false;
  }

  private lend(link: Link, callback: OnReadOptions['callback']): boolean {
    const bytes = link.peek();
    const { length } = bytes;
    this.socket.bytesRead += length;
    try {
      return callback.call(this.socket, length, bytes) !== false;
    } finally {
      // Only now, since a write in the callback would take the grant along.
      link.skip(length);
    }
  }

  private pushEnd(link: Link): void {
    const { socket } = this;
    if (link.available > 0 || this.endPushed || !this.started || socket.destroyed) return;
    // The peer's answer to our end can overtake its acknowledgement, and in node:net `finish` comes before `end`.
    if (this.ending !== undefined && !link.isDown) return;
    this.endPushed = true;
    socket.prependOnceListener('end', () => this.error !== undefined && link.notifySoon());
    socket.push(null);
    socket.read(0);
  }

  private continueWriting(link: Link): void {
    const { writing } = this;
    if (writing === undefined) return;
    if (link.isDown) return this.fail(writeError(link));
    if (link.borrow !== undefined) {
      if (!writing.lent) link.borrow(writing.chunks);
      if (!writing.lent || link.isFlushed) this.idleTimer?.refresh();
      writing.lent = true;
      if (!link.isFlushed) return;
      writing.index = writing.chunks.length;
    }
    for (; writing.index < writing.chunks.length; writing.index++, writing.offset = 0) {
      const chunk = writing.chunks[writing.index];
      if (writing.offset > chunk.length) {
        return void this.socket.destroy(stateError('A buffer was detached or shrunk while it was being written.'));
      }
      const taken = link.write(chunk, writing.offset);
      if (taken > 0) this.idleTimer?.refresh();
      if ((writing.offset += taken) < chunk.length) return;
    }
    for (const { length } of writing.chunks) this.bytesTaken += length;
    this.writing = undefined;
    writing.context.runInAsyncScope(writing.callback);
  }

  private continueEnding(link: Link): void {
    const { ending } = this;
    if (ending === undefined) return;
    if (!ending.sent && !link.isDown) link.end();
    const arrived = link.endedInOrder || ((ending.sent ||= !link.isDown) && link.isFlushed);
    if (!arrived || this.error !== undefined) return link.isDown ? this.fail(writeError(link)) : undefined;
    this.ending = undefined;
    ending.callback();
  }
}

function writeError(link: Link): Error {
  return link.endedInOrder ? socketError('EPIPE', 'The peer has closed the socket.') : (link.failure as Error);
}
