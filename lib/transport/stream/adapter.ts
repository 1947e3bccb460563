import type { AsyncResource } from 'node:async_hooks';
import type { Duplex } from 'node:stream';
import {
  clampedDuration,
  clearTimeout,
  createContext,
  nextTick,
  nextTurn,
  optionalListener,
  RdmaError,
  setTimeout,
  socketError,
  stateError,
} from '../../support';
import { type Link, timeLimits } from '../link';
import { type OnReadOptions, readBufferFrom } from './onread';

export type Callback = (error?: Error | null) => void;

/** As in `node:net`. Larger chunks would each be fresh pages. */
const MAX_CHUNK_BYTES = 64 * 1024;

/** A write that the link could not take at once. It has taken the chunks before `index`, and `offset` bytes of that one. */
interface PendingWrite {
  chunks: Uint8Array[];
  index: number;
  offset: number;
  /** Whether a link that borrows has the chunks. */
  isLent: boolean;
  callback: Callback;
  context: AsyncResource;
}

function writeError(link: Link): Error {
  return link.endedInOrder ? socketError('EPIPE', 'The peer has closed the socket.') : (link.failure as Error);
}

/** The rest of a pending write, and the writes that wait behind it in its stream. */
function unsentChunksOf(stream: Duplex, { chunks, index, offset }: PendingWrite): Uint8Array[] {
  const waiting: { chunk: string | Uint8Array; encoding: BufferEncoding }[] =
    stream.writableCorked > 0 ? [] : Reflect.get(stream, 'writableBuffer');
  const later = waiting.map(({ chunk, encoding }) =>
    typeof chunk === 'string' ? Buffer.from(chunk, encoding) : chunk,
  );
  const all = [...chunks.slice(index), ...later];
  // One that is empty may have been detached, and no byte must follow a gap.
  const gap = all.findIndex(({ length }, at) => length <= (at === 0 ? offset : 0));
  return (gap < 0 ? all : all.slice(0, gap)).map((chunk, at) => (at === 0 ? chunk.subarray(offset) : chunk));
}

/**
 * Moves bytes between a Duplex and any link, and decides how the stream ends. Destroying a stream discards what it has
 * not handed out, so an error waits until the bytes that arrived before it have been read.
 */
export class StreamAdapter {
  /** Present from `attach` until `detach`. */
  link: Link | undefined = undefined;
  onread: OnReadOptions | undefined = undefined;
  /** The async context of the stream's events. */
  context = createContext();
  /** The bytes of the writes that the link has taken whole. */
  bytesTaken = 0;
  /** Set while a write whose callback will be told of its loss passes through the stream. */
  discarding = false;
  /** Whether bytes that are still on their way at `destroy` leave the peer with a clean end, and not a reset. */
  forgivesLateBytes = false;
  /** While this is set, it is called in place of handing out what arrives. */
  onUnexpected: (() => void) | undefined = undefined;
  /** Whether TLS or HTTP/2 over the stream has yet to hear that its last write is done. */
  isWrapperWriting: (() => boolean) | undefined = undefined;
  private referenced = true;
  /** Emits `timeout`. */
  private idleTimer: NodeJS.Timeout | undefined = undefined;

  /** The stream has asked for data at least once. */
  private hasStarted = false;
  private wantsData = false;
  /** It asked for more while the last chunk was being handed out. */
  private askedAgain = false;
  /** The reader asked for more than there is. */
  private isStarved = false;
  private endPushed = false;
  /** The reader is having a turn of the event loop, before it hears what comes next. */
  private isResting = false;
  /** Nothing has been handed out since that turn. */
  private hasRested = false;

  private pendingWrite: PendingWrite | undefined = undefined;
  /** Present from the stream's `end` until that has arrived. There is no pending write then. */
  private pendingEnd: { sent: boolean; callback: Callback } | undefined = undefined;
  private endedBeforeConnecting = false;
  private hasLostWrite = false;

  /** What the stream will be destroyed with, once its reader has had what came before. */
  private error: Error | undefined = undefined;
  /** Ends that wait if the reader takes nothing. */
  private readerTimer: NodeJS.Timeout | undefined = undefined;

  constructor(private readonly stream: Duplex & { connecting: boolean; bytesRead: number }) {}

  /** From now on the stream's events have the caller's async context. */
  renewContext(): void {
    this.context = createContext();
    if (this.link !== undefined) this.listenTo(this.link);
  }

  attach(link: Link): void {
    this.link = link;
    this.listenTo(link);
    link.setReferenced(this.referenced);
    if (this.endedBeforeConnecting) link.end();
    link.notifySoon();
    this.idleTimer?.refresh();
  }

  /** Closes the link, lets go of its memory, and fails what is pending. It returns the error for the stream to emit. */
  detach(given: Error | null): Error | null {
    // A failure that only waited for the reader must not go unheard.
    const error = given ?? (this.readerTimer === undefined ? null : (this.error as Error));
    const unfinished = this.pendingWrite ?? this.pendingEnd;
    const context = this.pendingWrite?.context ?? this.context;
    const { link, stream } = this;
    if (this.forgivesLateBytes && link?.isOpen && !stream.writableEnded && unfinished === undefined) {
      if (link.available + stream.readableLength === 0) link.end();
    }
    const { pendingWrite: write } = this;
    const hasUnsent = write !== undefined && !write.isLent && link?.isOpen;
    link?.close(hasUnsent ? unsentChunksOf(stream, write) : undefined);
    clearTimeout(this.idleTimer);
    clearTimeout(this.readerTimer);
    this.link = this.pendingWrite = this.pendingEnd = this.idleTimer = undefined;
    if (unfinished !== undefined) {
      const reason = error ?? new RdmaError('ECANCELED', 'The socket was destroyed before all was written.');
      // In a tick, since the callback may throw.
      context.runInAsyncScope(nextTick, undefined, unfinished.callback, reason);
    }
    return error;
  }

  /** As in `node:net`. */
  setTimeout(timeout: number, listener: (() => void) | undefined): void {
    const { stream } = this;
    optionalListener(listener);
    const delay = clampedDuration('timeout', timeout);
    const isOn = delay > 0 && !stream.destroyed;
    const expire = (): boolean => this.context.runInAsyncScope(() => stream.emit('timeout'));
    clearTimeout(this.idleTimer);
    this.idleTimer = isOn ? setTimeout(expire, delay).unref() : undefined;
    if (listener !== undefined) stream[isOn ? 'once' : 'off']('timeout', listener);
  }

  setReferenced(referenced: boolean): void {
    this.referenced = referenced;
    this.link?.setReferenced(referenced);
  }

  wantData(): void {
    const { link } = this;
    this.hasStarted = this.wantsData = this.askedAgain = true;
    if (link !== undefined && (link.available > 0 || link.peerEnded)) link.notifySoon();
  }

  /** To be called with the argument and the result of each of the stream's `read`. */
  noteRead(size: number | undefined, chunk: unknown): void {
    if (size === 0) return;
    this.isStarved = chunk === null;
    if (this.error === undefined) return;
    if (chunk !== null) this.readerTimer?.refresh();
    this.link?.notifySoon();
  }

  write(chunk: Uint8Array, callback: Callback): void {
    const { link } = this;
    if (link === undefined || link.isDown || link.borrow !== undefined) return this.writeAll([chunk], 0, callback);
    const taken = link.write(chunk, 0);
    if (taken > 0) this.idleTimer?.refresh();
    if (taken < chunk.length) return this.writeAll([chunk], taken, callback);
    this.bytesTaken += taken;
    callback();
  }

  /** Spares making a Buffer, if the link has room. */
  writeText(text: string, encoding: BufferEncoding, callback: Callback): void {
    if (encoding !== 'utf8' || !this.link?.writeText(text)) return this.write(Buffer.from(text, encoding), callback);
    this.idleTimer?.refresh();
    callback();
  }

  writeAll(chunks: Uint8Array[], offset: number, callback: Callback): void {
    if (this.discarding) return callback();
    if (this.link === undefined && !this.stream.connecting) {
      return callback(stateError('Connect the socket before writing.'));
    }
    this.pendingWrite = { chunks, index: 0, offset, isLent: false, callback, context: createContext() };
    if (this.link !== undefined) this.continueWriting(this.link);
  }

  /**
   * A write to a link that is down would destroy the stream, and with it the bytes that its reader has not had. TCP
   * takes one such write, and a program may well wait for its callback before it reads. So the first is discarded, and
   * this gives the error for its callback.
   */
  errorOfLostWrite(): Error | undefined {
    const { link, stream } = this;
    if (link === undefined || !link.isDown || this.hasLostWrite || !this.hasUnread(link)) return undefined;
    if (!stream.writable || stream.writableLength > 0 || stream.writableCorked > 0) return undefined;
    this.hasLostWrite = true;
    this.error ??= writeError(link);
    link.notifySoon();
    return this.error;
  }

  end(callback: Callback): void {
    this.endedBeforeConnecting = this.link === undefined && !this.stream.connecting;
    if (this.endedBeforeConnecting) return callback();
    this.pendingEnd = { sent: false, callback };
    if (this.link !== undefined) this.continueEnding(this.link);
  }

  /** Destroys the stream once its reader has all that arrived, or has stopped reading. */
  fail(error: Error): void {
    const { link } = this;
    this.error ??= error;
    if (link === undefined || !this.hasUnread(link)) return void this.stream.destroy(this.error);
    this.readerTimer ??= setTimeout(() => this.stopWaitingForReader(link), timeLimits.idleReader);
    const isAwaited = this.referenced || (this.pendingWrite ?? this.pendingEnd) !== undefined;
    this.readerTimer[isAwaited ? 'ref' : 'unref']();
  }

  private listenTo(link: Link): void {
    link.attach(this.context, () => this.advance(link));
  }

  /** Each step can run listeners, which may destroy the stream. */
  private advance(link: Link): void {
    if (this.isResting) return;
    if (link.available > 0) {
      if (this.onUnexpected !== undefined) return this.onUnexpected();
      // A request that overtook the end of the last response would break the parser of an HTTPS server.
      if (!this.hasRested && this.pendingWrite === undefined && this.isWrapperWriting?.()) return this.rest(link);
      this.hasRested = false;
      const { bytesRead } = this.stream;
      this.deliver(link);
      // In `node:net` an end or an error comes from a later read than the bytes before it, and HTTP counts on that. Its
      // server drops an answer that is not written by then, and its client has no listener for errors in between.
      const isLast = link.available === 0 && (link.peerEnded || link.isDown);
      if (isLast && this.stream.bytesRead > bytesRead) return this.rest(link);
    }
    this.continueWriting(link);
    this.continueEnding(link);
    if (link.peerEnded) this.pushEnd(link);
    if (!link.isDown || this.stream.destroyed) return;
    if (!link.endedInOrder) this.fail(link.failure as Error);
    else if (this.error !== undefined && !this.hasUnread(link)) this.stream.destroy(this.error);
  }

  private rest(link: Link): void {
    this.isResting = true;
    void nextTurn().then(() => {
      this.isResting = false;
      this.hasRested = true;
      link.notifySoon();
    });
  }

  private hasUnread(link: Link): boolean {
    const { readableLength, readableEnded } = this.stream;
    const endIsDue = link.peerEnded && this.hasStarted && !readableEnded;
    return link.available > 0 || (readableLength > 0 && !this.isStarved) || endIsDue;
  }

  /** What is left stays in the stream, where `read` still finds it. */
  private stopWaitingForReader(link: Link): void {
    if (this.onread === undefined && link.available > 0) this.stream.push(link.read(Infinity));
    this.stream.destroy(this.error);
  }

  private deliver(link: Link): void {
    const { stream, onread } = this;
    while (this.wantsData && link.available > 0 && !stream.destroyed) {
      if (onread !== undefined && stream.isPaused()) return;
      this.idleTimer?.refresh();
      this.readerTimer?.refresh();
      // Nothing is changed for the length of the call, so a listener that throws stops nothing.
      this.askedAgain = this.isStarved = false;
      const wantsMore = onread === undefined ? this.pushChunk(link) : this.callOnread(link, onread);
      if (!wantsMore && !this.askedAgain) this.wantsData = false;
    }
  }

  private pushChunk(link: Link): boolean {
    const { stream } = this;
    const chunk = link.read(MAX_CHUNK_BYTES);
    this.stream.bytesRead += chunk.length;
    const passesThrough = stream.readableFlowing && stream.readableLength === 0 && stream.readableEncoding === null;
    if (!passesThrough || !stream.readableDidRead || stream.listenerCount('data') === 0) return stream.push(chunk);
    // This is all that `push` would do, but for spending a tick on asking for more.
    stream.emit('data', chunk);
    return true;
  }

  private callOnread(link: Link, { buffer, callback }: OnReadOptions): boolean {
    if (buffer === undefined) return this.showInPlace(link, callback);
    let target;
    try {
      // A buffer that was right at first is empty once it has been detached.
      target = typeof buffer === 'function' ? readBufferFrom(buffer()) : buffer;
      if (target.length === 0) readBufferFrom(target);
    } catch (error) {
      this.stream.destroy(error as Error);
      return false;
    }
    const length = link.readInto(target);
    this.stream.bytesRead += length;
    return callback.call(this.stream, length, target) !== false;
  }

  private showInPlace(link: Link, callback: OnReadOptions['callback']): boolean {
    const bytes = link.view();
    const { length } = bytes;
    this.stream.bytesRead += length;
    try {
      return callback.call(this.stream, length, bytes) !== false;
    } finally {
      // Only now, since a write in the callback would take the grant along.
      link.skip(length);
    }
  }

  private pushEnd(link: Link): void {
    const { stream } = this;
    if (link.available > 0 || this.endPushed || !this.hasStarted || stream.destroyed) return;
    // The peer's answer to our end can overtake its acknowledgement, and in node:net `finish` comes before `end`.
    if (this.pendingEnd !== undefined && !link.isDown) return;
    this.endPushed = true;
    stream.prependOnceListener('end', () => this.error !== undefined && link.notifySoon());
    stream.push(null);
    stream.read(0);
  }

  private continueWriting(link: Link): void {
    const { pendingWrite: write } = this;
    if (write === undefined) return;
    if (link.isDown) return this.fail(writeError(link));
    const isDone = link.borrow === undefined ? this.copyChunks(link, write) : this.lendChunks(link, write);
    if (!isDone) return;
    for (const { length } of write.chunks) this.bytesTaken += length;
    this.pendingWrite = undefined;
    write.context.runInAsyncScope(write.callback);
  }

  private lendChunks(link: Link, write: PendingWrite): boolean {
    if (!write.isLent) link.borrow?.(write.chunks);
    if (!write.isLent || link.isFlushed) this.idleTimer?.refresh();
    write.isLent = true;
    return link.isFlushed;
  }

  private copyChunks(link: Link, write: PendingWrite): boolean {
    while (write.index < write.chunks.length) {
      const chunk = write.chunks[write.index];
      if (write.offset > chunk.length) {
        this.stream.destroy(stateError('A buffer was detached or shrunk while it was being written.'));
        return false;
      }
      const taken = link.write(chunk, write.offset);
      if (taken > 0) this.idleTimer?.refresh();
      write.offset += taken;
      if (write.offset < chunk.length) return false;
      write.index++;
      write.offset = 0;
    }
    return true;
  }

  private continueEnding(link: Link): void {
    const { pendingEnd: end } = this;
    if (end === undefined) return;
    if (!end.sent && !link.isDown) {
      end.sent = true;
      link.end();
    }
    const hasArrived = link.endedInOrder || (end.sent && link.isFlushed);
    if (hasArrived && this.error === undefined) {
      this.pendingEnd = undefined;
      end.callback();
    } else if (link.isDown) {
      this.fail(writeError(link));
    }
  }
}
