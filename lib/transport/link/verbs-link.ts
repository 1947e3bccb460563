import type { Connection, Preparation } from '../../cm';
import { clearTimeout, nextTurn, NO_BYTES, now, type RdmaError, setTimeout, socketError } from '../../support';
import type { Completions, FeatureName } from '../../verbs';
import { FRAME_SLOTS, FrameType, type Hello, linkError, Receiver, Sender } from '../protocol';
import { Inbound } from './inbound';
import { type LinkStats, type Span, timeLimits } from './link';
import { Outbound, SEND_DEPTH } from './outbound';
import { Purpose } from './pump';
import { linkQueueOptions, QueuePairLink } from './queue-pair-link';
import { Widening } from './widening';

/** With its frames, and the queues that hardware pins, a link then stays within 256 KiB. */
const DEFAULT_WINDOW_BYTES = 112 * 1024;

export const VERBS_LINK_OPTIONS = linkQueueOptions(SEND_DEPTH, FRAME_SLOTS);

/** A link that speaks the socket protocol. */
export class VerbsLink extends QueuePairLink {
  /** How many frames have come. */
  framesReceived = 0;
  private readonly receiver: Receiver;
  private readonly sender: Sender;
  private readonly inbound: Inbound;
  private readonly outbound: Outbound;
  private readonly widening: Widening;
  /** A flushed receive that came before the connection's own event. */
  private earlyFlush: Error | undefined = undefined;
  /** Runs from `close` until it is down. */
  private lingerTimer: NodeJS.Timeout | undefined = undefined;
  /** Since when the writer has found no room. It is absent while there is some. */
  private stalledSince: number | undefined = undefined;
  /** The milliseconds of the stalls that are over. */
  private stalledBefore = 0;
  private flushesNextTurn = false;

  /** Without `windowBytes`, the window may grow. */
  constructor({ protectionDomain: domain, queuePair }: Preparation, windowBytes: number | undefined) {
    super(queuePair);
    const size = windowBytes ?? DEFAULT_WINDOW_BYTES;
    this.widening = new Widening(domain, windowBytes === undefined);
    this.receiver = new Receiver(size);
    this.sender = new Sender(this.receiver, size);
    this.inbound = new Inbound(queuePair, this.id, this.receiver, this.widening);
    const onWidened = (): void => this.notifySoon();
    this.outbound = new Outbound(queuePair, this.id, this.sender, this.widening, this.inbound.region, onWidened);
    queuePair.once('close', () => this.widening.release());
    this.inbound.stageReceives();
    queuePair.batch.post();
  }

  /** This side's part of a hello. */
  get offer(): Pick<Hello, 'frames' | 'window'> {
    return { frames: FRAME_SLOTS, window: this.inbound.window };
  }

  get isOpen(): boolean {
    return !this.isDown && this.lingerTimer === undefined;
  }

  get available(): number {
    return this.receiver.available;
  }

  get peerEnded(): boolean {
    return this.receiver.ended || this.endedInOrder;
  }

  get isFlushed(): boolean {
    return this.outbound.isFlushed;
  }

  protected get hasWork(): boolean {
    return this.stalledSince !== undefined || !this.isFlushed;
  }

  /** A server does this before it accepts, since frames can overtake the news that the connection is made. */
  agree(hello: Hello, features: FeatureName[]): void {
    this.inbound.takesImmediates = features.includes('writeWithImmediate');
    this.outbound.agree(hello, this.inbound.takesImmediates);
  }

  override start(connection: Connection): void {
    super.start(connection);
    if (this.earlyFlush !== undefined && !this.isDown) this.onDisconnected(this.earlyFlush);
  }

  /** Sends a frame that says nothing. On iWARP the side that connects must be the first to send. */
  greet(): void {
    this.sender.notes.push(FrameType.Credit);
    this.flushSoon();
  }

  reserve(wanted: number): Span {
    if (this.isDown || this.receiver.closed) return this.span.set(NO_BYTES, 0, 0);
    const room = this.outbound.reserve(wanted, this.span);
    if (room.length > 0) return room;
    this.stalledSince ??= now();
    this.flushSoon();
    return room;
  }

  commit(length: number): void {
    this.outbound.commit(length);
    if (this.stalledSince !== undefined) this.endStall();
    // A full frame travels while the next is copied.
    if (this.sender.frameRoom === 0) this.flush();
    if (this.sender.isCrowded) this.flushNextTurn();
    else this.flushSoon();
  }

  peek(): Span {
    return this.inbound.peek(this.span);
  }

  override view(): Buffer {
    this.inbound.vacateSlot();
    return super.view();
  }

  skip(length: number): void {
    this.inbound.skip(length);
    if (this.receiver.grantIsDue) this.flushSoon();
  }

  end(): void {
    this.sender.endings.push(FrameType.End);
    this.flushSoon();
  }

  /** It asks the peer to disconnect. If this side did, iWARP could lose the tail. */
  close(): void {
    this.detach();
    if (!this.isOpen) return;
    this.keepAlive.stop();
    this.lingerTimer = setTimeout(() => this.abort(), timeLimits.linger).unref();
    this.referenced = false;
    this.endStall();
    this.sender.endings.push(FrameType.Close);
    this.flushSoon();
  }

  override abort(reason?: Error): void {
    if (this.isDown) return;
    // What was written just before a reset gets its chance, as on TCP.
    if (this.connection !== undefined && !this.isFlushed) this.flush();
    this.endStall();
    clearTimeout(this.lingerTimer);
    super.abort(reason);
  }

  override stats(): LinkStats {
    const { inbound, outbound, widening, stalledSince } = this;
    return {
      framesSent: this.sender.framesPosted,
      framesReceived: this.framesReceived,
      stalledMilliseconds: this.stalledBefore + (stalledSince === undefined ? 0 : now() - stalledSince),
      pinnedBytes: this.isDown ? 0 : inbound.region.length + outbound.region.length + widening.pinnedBytes,
    };
  }

  complete(purpose: Purpose, completions: Completions, index: number): void {
    if (this.isDown) return;
    if (!completions.ok(index)) return this.fail(completions.error(index));
    if (purpose === Purpose.Receive) {
      this.framesReceived++;
      this.keepAlive.heard();
      try {
        this.inbound.accept(completions, index, this.outbound);
      } catch (error) {
        return this.abort(error as Error);
      }
    } else {
      // Only the last frames count as progress, or a peer could stay for ever by making this side grant.
      if (this.lingerTimer !== undefined && !this.isFlushed) this.lingerTimer.refresh();
      const peerAnswered = this.outbound.complete(purpose);
      if (peerAnswered) this.keepAlive.heard();
    }
    if (this.receiver.closed) this.followClose();
    this.notifySoon();
  }

  protected stage(): void {
    this.inbound.stageReceives();
    // If either process may end, no grant can be counted on to show what has arrived.
    this.outbound.stageFrames(!this.referenced || this.receiver.ended);
  }

  protected stageProbe(): void {
    this.outbound.stageProbe();
  }

  protected onDisconnected(cause: Error | undefined): void {
    const error = linkError(cause, this.mtuAdvice);
    // A peer that leaves after its last byte has done nothing wrong, until more is written to it.
    if (error.code === 'ECONNRESET' && this.receiver.ended && this.outbound.allArrived) this.leaveInOrder();
    else this.abort(error);
  }

  private fail(error: RdmaError | undefined): void {
    if (this.lingerTimer !== undefined) return this.abort();
    // On iWARP a refusal flushes the receives, which can overtake the event that has its reason. That event decides.
    const isEarly = this.connection === undefined && this.framesReceived === 0 && error?.status === 'flushed';
    if (isEarly) this.earlyFlush ??= error;
    else this.onDisconnected(error);
  }

  /** The peer reads no more, and the grant in its Close has shown what it did read. */
  private followClose(): void {
    const { receiver, outbound } = this;
    if (this.lingerTimer !== undefined) return this.abort();
    // After End the peer owes no reading, as on TCP. What is on its way must still be seen to arrive.
    if (receiver.ended ? outbound.allArrived : outbound.allRead) return this.leaveInOrder();
    if (!receiver.ended) this.abort(socketError('ECONNRESET', 'The peer closed the socket with bytes unread.'));
  }

  private leaveInOrder(): void {
    this.endedInOrder = true;
    this.abort();
  }

  private endStall(): void {
    if (this.stalledSince !== undefined) this.stalledBefore += now() - this.stalledSince;
    this.stalledSince = undefined;
  }

  /** Waits for all ticks and promises, so that a loop of awaited writes fills a frame. */
  private flushNextTurn(): void {
    if (this.flushesNextTurn) return;
    this.flushesNextTurn = true;
    void nextTurn().then(() => {
      this.flushesNextTurn = false;
      this.flush();
    });
  }
}
