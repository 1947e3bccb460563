import type { Connection, ConnectionOptions, Preparation } from '../../cm';
import type { FeatureName, Received, RemoteMemory } from '../../verbs';
import { FrameType, type Hello, linkError, socketError } from '../protocol';
import { FRAME_SLOTS, Inbound } from './inbound';
import { KeepAlive } from './keep-alive';
import { Outbound } from './outbound';

/** A frame can take a write and a send, and a keep-alive is one read. */
export const QUEUE_OPTIONS: ConnectionOptions = {
  sendDepth: 2 * FRAME_SLOTS,
  receiveDepth: FRAME_SLOTS,
  maxSegments: 1,
  readDepth: 1,
  responderDepth: 1,
  // rxe uses up any smaller count on a lossy link. It reads this one as for ever, and keep-alives end the wait.
  retryCount: 7,
};
/** How long a closing link waits for the peer to take its last frames. */
const LINGER = 10_000;

const resolved = Promise.resolve();

/** A reliable byte stream in each direction over one connection, with flow control by credits. */
export class Link {
  /** Called, in a tick of its own, when there may be something to read, room to write, or an end. */
  onChange: () => void = () => {};
  /** Why it is down. Bytes that had arrived can still be read. */
  failure: Error | undefined = undefined;
  /** Resolves when it is down. */
  readonly down: Promise<void>;
  /** Whether any frame has come. */
  heard = false;
  /** Set by `start`. */
  connection!: Connection;
  private readonly inbound: Inbound;
  private readonly outbound: Outbound;
  private readonly keepAlive: KeepAlive;
  private markDown!: () => void;
  private immediates = false;
  private violated = false;
  private writerWaits = false;
  private notifying = false;
  private flushing = false;
  private linger: NodeJS.Timeout | undefined = undefined;

  /** Posts the receives, so it belongs in `prepare`. */
  constructor({ protectionDomain, queuePair }: Preparation, windowBytes: number) {
    const fail = (error: Error): void => void (this.failure ?? this.abort(linkError(error)));
    this.inbound = new Inbound(protectionDomain, queuePair, windowBytes, (received) => this.receive(received), fail);
    this.outbound = new Outbound(protectionDomain, queuePair, windowBytes, this.inbound, () => this.notifySoon(), fail);
    this.down = new Promise((resolve) => (this.markDown = resolve));
    this.keepAlive = new KeepAlive(
      () => queuePair.read(this.inbound.scratch, this.outbound.allowance?.window as RemoteMemory).catch(fail),
      () => this.abort(socketError('ETIMEDOUT', 'The peer did not answer a keep-alive.')),
    );
    // Last, since an allocation can fail and the receives would then report to half a link.
    this.inbound.postReceives();
  }

  /** This side's part of a hello. */
  get offer(): Pick<Hello, 'frames' | 'window'> {
    return { frames: FRAME_SLOTS, window: this.inbound.window };
  }

  get isOpen(): boolean {
    return this.failure === undefined && this.linger === undefined;
  }

  get available(): number {
    return this.inbound.available;
  }

  /** Whether the peer has sent its last byte. */
  get peerEnded(): boolean {
    return this.inbound.ended;
  }

  /** Whether all that was written has left. */
  get isFlushed(): boolean {
    return this.outbound.isIdle;
  }

  /** A server does this before it accepts, since frames can overtake the news that the connection is made. */
  agree({ window, frames }: Hello, features: FeatureName[]): void {
    this.immediates = features.includes('writeWithImmediate');
    this.outbound.allowance = { window, frames, immediates: this.immediates };
  }

  start(connection: Connection): void {
    this.connection = connection;
    connection.once('close', (error) => this.failure ?? this.abort(linkError(error)));
    if (this.failure !== undefined) connection.close();
  }

  /** Sends a frame that says nothing. On iWARP the side that connects must be the first to send. */
  greet(): void {
    this.signal(FrameType.Credit);
  }

  /** Takes what it can of `source` from `start` on, and returns how much that was. */
  write(source: Buffer, start: number): number {
    const taken = this.outbound.stage(source, start);
    this.writerWaits = start + taken < source.length;
    if (taken > 0) this.flushSoon();
    return taken;
  }

  read(limit = Infinity): Buffer {
    const chunk = this.inbound.read(limit);
    if (this.inbound.grantIsDue) this.flushSoon();
    return chunk;
  }

  end(): void {
    this.signal(FrameType.End);
  }

  /** Sends what it has taken, and then asks the peer to disconnect. If this side did, iWARP could lose the tail. */
  close(): void {
    if (!this.isOpen) return;
    this.keepAlive.stop();
    this.linger = setTimeout(() => this.abort(), LINGER).unref();
    this.onChange = () => this.isFlushed && this.failure === undefined && this.connection.unref();
    this.signal(FrameType.Close);
  }

  /** Disconnects at once. */
  abort(reason: Error = linkError(undefined)): void {
    if (this.failure !== undefined) return;
    this.failure = reason;
    clearTimeout(this.linger);
    this.keepAlive.stop();
    this.connection?.close();
    this.markDown();
    this.notifySoon();
  }

  setKeepAlive(enabled: boolean, delay: number, timeout: number): void {
    if (enabled && this.failure === undefined) this.keepAlive.start(delay, timeout);
    else this.keepAlive.stop();
  }

  private signal(type: number): void {
    this.outbound.signal(type);
    this.flushSoon();
  }

  private receive(received: Received): void {
    if (this.violated) return;
    this.heard = true;
    this.keepAlive.heard();
    try {
      this.outbound.acceptGrant(this.inbound.accept(received, this.immediates));
    } catch (error) {
      this.violated = true;
      this.abort(error as Error);
    }
    if (this.inbound.closed) this.abort();
    this.notifySoon();
  }

  private notifySoon(): void {
    if (this.notifying) return;
    this.notifying = true;
    process.nextTick(this.notify);
  }

  private readonly notify = (): void => {
    this.notifying = false;
    // An answer goes out at once, but a writer that was held up has more to add first.
    if (this.writerWaits) {
      this.flushSoon();
      return this.onChange();
    }
    this.flushing = true;
    try {
      this.onChange();
    } finally {
      this.flush();
    }
  };

  /** Waits for the ticks and promises that are due, so that their writes share frames. */
  private flushSoon(): void {
    if (this.flushing) return;
    this.flushing = true;
    void resolved.then(this.flushInTick);
  }

  private readonly flushInTick = (): void => process.nextTick(this.flush);

  private readonly flush = (): void => {
    this.flushing = false;
    if (this.failure === undefined) this.outbound.flush();
  };
}
