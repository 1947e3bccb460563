import type { Address, Connection, ConnectionOptions, Preparation } from '../../cm';
import { clearTimeout, nextTurn, now, type RdmaError, setTimeout } from '../../support';
import type { Completions, FeatureName, QueuePair } from '../../verbs';
import { FrameType, type Hello, linkError, socketError } from '../protocol';
import * as agenda from './agenda';
import { Inbound } from './inbound';
import { KeepAlive } from './keep-alive';
import { type Link, type LinkStats, timeLimits } from './link';
import { Outbound } from './outbound';
import {
  catchUp,
  closeIfSpare,
  type Completer,
  FRAME_SLOTS,
  leaveSeat,
  Purpose,
  SEND_DEPTH,
  sharedQueueOf,
  takeSeat,
} from './shared-queue';
import { Widening } from './widening';

const { Chore, scheduleFlush, scheduleNotice } = agenda;

/** With its frames, and the queues that hardware pins, a link then stays within 256 KiB. */
const DEFAULT_WINDOW_BYTES = 112 * 1024;

export const QUEUE_OPTIONS: ConnectionOptions = {
  completionQueueFor: sharedQueueOf,
  sendDepth: SEND_DEPTH,
  receiveDepth: FRAME_SLOTS,
  maxSegments: 1,
  readDepth: 1,
  responderDepth: 1,
  // rxe uses up any smaller count on a lossy link. It reads this one as for ever, and keep-alives end the wait.
  retryCount: 7,
};

function ignore(): void {}

/** A link over one connection of rdma_cm, with flow control by credits. */
export class VerbsLink implements Link, Completer {
  onChange: () => void = ignore;
  isDown = false;
  endedInOrder = false;
  readonly down: Promise<void>;
  private framesReceived = 0;
  private connection: Connection | undefined = undefined;
  private readonly queuePair: QueuePair;
  private readonly id: number;
  private readonly inbound: Inbound;
  private readonly outbound: Outbound;
  private readonly widening: Widening;
  private readonly keepAlive: KeepAlive;
  private readonly notice = new Chore(() => this.notify());
  private readonly flushing = new Chore(() => this.flush());
  private markDown!: () => void;
  private reason: Error | undefined = undefined;
  private earlyFlush: Error | undefined = undefined;
  private linger: NodeJS.Timeout | undefined = undefined;
  private writerWaits = false;
  private stalledSince = 0;
  private stalledBefore = 0;
  private flushingLater = false;
  private referenced = true;
  private holding = true;

  /** Posts the receives, so it belongs in `prepare`. Without `windowBytes`, the window may grow. */
  constructor({ protectionDomain: domain, queuePair }: Preparation, windowBytes: number | undefined) {
    const size = windowBytes ?? DEFAULT_WINDOW_BYTES;
    const widening = (this.widening = new Widening(domain, windowBytes === undefined));
    const { batch, completionQueue } = (this.queuePair = queuePair);
    this.inbound = new Inbound(domain, batch, size, widening);
    const acknowledged = domain.device.transport !== 'iwarp';
    this.outbound = new Outbound(domain, batch, size, this.inbound, widening, acknowledged, () => this.notifySoon());
    this.down = new Promise((resolve) => (this.markDown = resolve));
    this.keepAlive = new KeepAlive(
      () => this.probe(),
      () => this.abort(socketError('ETIMEDOUT', `The peer did not answer a keep-alive.${this.advice}`)),
    );
    this.id = takeSeat(this);
    queuePair.once('close', () => {
      leaveSeat(this.id);
      widening.release();
      closeIfSpare(completionQueue);
      if (this.connection === undefined) this.abort();
    });
    this.inbound.stageReceives(this.id);
    batch.post();
  }

  /** This side's part of a hello. */
  get offer(): Pick<Hello, 'frames' | 'window'> {
    return { frames: FRAME_SLOTS, window: this.inbound.window };
  }

  /** Whether any frame has come. */
  get heard(): boolean {
    return this.framesReceived > 0;
  }

  get deviceName(): string {
    return this.queuePair.protectionDomain.device.name;
  }

  get localAddress(): Address {
    return (this.connection as Connection).localAddress;
  }

  get remoteAddress(): Address {
    return (this.connection as Connection).remoteAddress;
  }

  get isOpen(): boolean {
    return !this.isDown && this.linger === undefined;
  }

  get failure(): Error | undefined {
    // Most links end in order, and then nobody asks.
    return this.isDown ? (this.reason ??= linkError(undefined)) : undefined;
  }

  get available(): number {
    return this.inbound.available;
  }

  get peerEnded(): boolean {
    return this.inbound.ended || this.endedInOrder;
  }

  get isFlushed(): boolean {
    return this.outbound.isFlushed;
  }

  private get advice(): string {
    return this.connection?.mtuAdvice ?? '';
  }

  /** A server does this before it accepts, since frames can overtake the news that the connection is made. */
  agree({ window, frames }: Hello, features: FeatureName[]): void {
    this.outbound.agree({ window, frames, immediates: features.includes('writeWithImmediate') });
  }

  start(connection: Connection): void {
    this.connection = connection;
    if (this.isDown) return connection.close();
    if (this.earlyFlush !== undefined) return this.lose(this.earlyFlush);
    connection.once('close', (error) => this.lose(error));
    if (this.heard) scheduleFlush(this.flushing);
  }

  /** Sends a frame that says nothing. On iWARP the side that connects must be the first to send. */
  greet(): void {
    this.outbound.greet();
    scheduleFlush(this.flushing);
  }

  write(source: Uint8Array, start: number): number {
    const { outbound } = this;
    let at = start;
    while (at < source.length && !this.isDown && !this.inbound.closed) {
      const taken = outbound.stage(source, at);
      if (taken === 0) break;
      at += taken;
      // It travels while the next is copied.
      if (outbound.frameIsFull) this.flush();
    }
    if (this.writerWaits !== at < source.length) this.setWriterWaits(!this.writerWaits);
    if (this.writerWaits || !outbound.isCrowded) scheduleFlush(this.flushing);
    else this.flushLater();
    return at - start;
  }

  read(limit: number): Buffer {
    const chunk = this.inbound.read(limit);
    this.grant();
    return chunk;
  }

  readInto(target: Uint8Array): number {
    const length = this.inbound.readInto(target);
    this.grant();
    return length;
  }

  peek(): Buffer {
    return this.inbound.peek();
  }

  skip(length: number): void {
    this.inbound.skip(length);
    this.grant();
  }

  catchUp(): void {
    catchUp(this.queuePair.completionQueue.device);
  }

  notifySoon(): void {
    scheduleNotice(this.notice);
  }

  end(): void {
    this.outbound.finishWith(FrameType.End);
    scheduleFlush(this.flushing);
  }

  /** It asks the peer to disconnect. If this side did, iWARP could lose the tail. */
  close(): void {
    this.onChange = ignore;
    if (!this.isOpen) return;
    this.keepAlive.stop();
    this.linger = setTimeout(() => this.abort(), timeLimits.linger).unref();
    this.referenced = false;
    this.setWriterWaits(false);
    this.outbound.finishWith(FrameType.Close);
    scheduleFlush(this.flushing);
  }

  abort(reason?: Error): void {
    if (this.isDown) return;
    // What was written just before a reset gets its chance, as on TCP.
    if (!this.outbound.isFlushed) this.flush();
    this.isDown = true;
    this.setWriterWaits(false);
    this.reason = reason;
    clearTimeout(this.linger);
    this.keepAlive.stop();
    // Before there is a connection, this ends the attempt to make it.
    (this.connection ?? this.queuePair).close();
    this.markDown();
    this.notifySoon();
  }

  setKeepAlive(enabled: boolean, delay: number, timeout: number): void {
    if (enabled && this.isOpen) this.keepAlive.start(delay, timeout);
    else this.keepAlive.stop();
  }

  setReferenced(referenced: boolean): void {
    if (referenced === this.referenced || !this.isOpen) return;
    this.referenced = referenced;
    scheduleFlush(this.flushing);
  }

  stats(): LinkStats {
    const { inbound, outbound, framesReceived } = this;
    return {
      framesSent: outbound.framesPosted,
      framesReceived,
      stalledMilliseconds: this.stalledBefore + (this.writerWaits ? now() - this.stalledSince : 0),
      pinnedBytes: this.isDown ? 0 : inbound.region.length + outbound.slots.length + this.widening.pinnedBytes,
    };
  }

  complete(purpose: Purpose, completions: Completions, index: number): void {
    if (this.isDown) return;
    if (!completions.ok(index)) return this.linger === undefined ? this.fail(completions.error(index)) : this.abort();
    if (purpose !== Purpose.Receive) {
      // Only the last frames count as progress, or a peer could stay for ever by making this side grant.
      if (this.linger !== undefined && !this.outbound.isFlushed) this.linger.refresh();
      if (this.outbound.complete(purpose)) this.keepAlive.heard();
    } else {
      this.framesReceived++;
      this.keepAlive.heard();
      try {
        this.inbound.accept(completions, index, this.outbound.allowance?.immediates === true, this.outbound);
      } catch (error) {
        return this.abort(error as Error);
      }
    }
    if (this.inbound.closed) this.followClose();
    scheduleNotice(this.notice);
  }

  private setWriterWaits(waits: boolean): void {
    if (waits) this.stalledSince = now();
    else if (this.writerWaits) this.stalledBefore += now() - this.stalledSince;
    this.writerWaits = waits;
  }

  /** The peer reads no more, and the grant in its Close has shown what it did read. */
  private followClose(): void {
    if (this.linger !== undefined) return this.abort();
    // After End the peer owes no reading, as on TCP. What is on its way must still be seen to arrive.
    if (this.inbound.ended ? this.outbound.allArrived : this.outbound.allRead) return this.leaveInOrder();
    if (!this.inbound.ended) this.abort(socketError('ECONNRESET', 'The peer closed the socket with bytes unread.'));
  }

  /** On iWARP a refusal flushes the receives, which can overtake the event that has its reason. That one decides. */
  private fail(error: RdmaError | undefined): void {
    if (this.connection === undefined && !this.heard && error?.status === 'flushed') this.earlyFlush ??= error;
    else this.lose(error);
  }

  private lose(cause: Error | undefined): void {
    if (this.isDown) return;
    const error = linkError(cause, this.advice);
    // A peer that leaves after its last byte has done nothing wrong, until more is written to it.
    if (error.code === 'ECONNRESET' && this.inbound.ended && this.outbound.allArrived) this.leaveInOrder();
    else this.abort(error);
  }

  private leaveInOrder(): void {
    this.endedInOrder = true;
    this.abort();
  }

  private notify(): void {
    scheduleFlush(this.flushing);
    this.onChange();
  }

  private grant(): void {
    if (this.inbound.grantIsDue) scheduleFlush(this.flushing);
  }

  /** Waits for all ticks and promises, so that a loop of awaited writes fills a frame. */
  private flushLater(): void {
    if (this.flushingLater) return;
    this.flushingLater = true;
    void nextTurn().then(() => {
      this.flushingLater = false;
      this.flush();
    });
  }

  private probe(): void {
    if (this.isDown || this.queuePair.closed) return;
    this.outbound.probe(this.id);
    this.flush();
  }

  private flush(): void {
    const { connection, inbound, outbound, queuePair } = this;
    if (this.isDown || connection === undefined || queuePair.closed) return;
    inbound.stageReceives(this.id);
    // If either process may end, no grant can be counted on to come first.
    outbound.flush(this.id, !this.referenced || inbound.ended);
    queuePair.batch.post();
    const hold = this.referenced || this.writerWaits || !outbound.isFlushed;
    if (hold !== this.holding) connection[hold ? 'ref' : 'unref']();
    this.holding = hold;
  }
}
