import type { Preparation } from '../../cm';
import { countPinned, pinBudget, type Trimmable } from '../../memory';
import { clearTimeout, nextTurn, NO_BYTES, now, type RdmaError, setTimeout, socketError } from '../../support';
import type { Completions, FeatureName } from '../../verbs';
import { FRAME_BYTES, FRAME_SLOTS, FrameType, type Hello, linkError, Receiver, Sender } from '../protocol';
import type { Carrier, Ends } from './carrier';
import { Inbound } from './inbound';
import { type LinkStats, type Span, timeLimits } from './link';
import { Outbound, SEND_DEPTH } from './outbound';
import { Purpose } from './pump';
import { linkQueueOptions, QueuePairLink } from './queue-pair-link';
import { Widening } from './widening';

/** With its frames, each half of an idle link then pins three pages. */
const FIRST_WINDOW_BYTES = 8 * 1024 - 64;

/**
 * Programs count on TCP's send buffer, as when they write a reply and destroy the socket at once. So with what is under
 * way, a closing link tries to send so much, however narrow its window is.
 */
const LAST_BYTES = 112 * 1024;

export const VERBS_LINK_OPTIONS = linkQueueOptions(SEND_DEPTH, FRAME_SLOTS);

/** A link that speaks the socket protocol. */
export class VerbsLink extends QueuePairLink implements Trimmable {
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
  /** What a closing link has yet to find room for. Close waits for that, but only while it lingers. */
  private tail = NO_BYTES;
  /** Since when the writer has found no room. It is absent while there is some. */
  private stalledSince: number | undefined = undefined;
  /** The milliseconds of the stalls that are over. */
  private stalledBefore = 0;
  private flushesNextTurn = false;

  private constructor({ protectionDomain: domain, queuePair }: Preparation, size: number, mayGrow: boolean) {
    super(queuePair);
    this.widening = new Widening(domain, this, mayGrow);
    this.receiver = new Receiver(size);
    this.sender = new Sender(this.receiver, size);
    this.inbound = new Inbound(queuePair, this.id, this.receiver, this.widening);
    const onRoom = (): void => this.notifySoon();
    this.outbound = new Outbound(queuePair, this.id, this.sender, this.widening, this.inbound.region, onRoom);
    const uncount = countPinned('connections', this.inbound.region.length + this.outbound.region.length);
    queuePair.once('close', () => {
      uncount();
      this.widening.freeAll();
    });
    this.inbound.stageReceives();
    queuePair.batch.post();
  }

  /** Without `windowBytes`, the window grows while the link is busy. */
  static create(preparation: Preparation, windowBytes: number | undefined): Promise<VerbsLink> {
    const size = windowBytes ?? FIRST_WINDOW_BYTES;
    const make = (): VerbsLink => new VerbsLink(preparation, size, windowBytes === undefined);
    return pinBudget.pinNeeded('A connection', 2 * (size + FRAME_SLOTS * FRAME_BYTES), make);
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
    return this.tail.length === 0 && this.outbound.isFlushed;
  }

  protected get hasWork(): boolean {
    return this.stalledSince !== undefined || !this.isFlushed;
  }

  /** A server does this before it accepts, since frames can overtake the news that the connection is made. */
  agree(hello: Hello, features: FeatureName[]): void {
    this.inbound.takesImmediates = features.includes('writeWithImmediate');
    this.outbound.agree(hello, this.inbound.takesImmediates);
  }

  override start(connection: Carrier, ends?: Ends): void {
    super.start(connection, ends);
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
  close(unsent: Uint8Array[] = []): void {
    this.detach();
    if (!this.isOpen) return;
    const { staged, returned } = this.sender;
    const room = this.widening.isAllowed ? Math.max(LAST_BYTES - (staged - returned), 0) : 0;
    this.keepAlive.stop();
    this.lingerTimer = setTimeout(() => this.stopLingering(), timeLimits.linger).unref();
    this.referenced = false;
    this.endStall();
    this.setTail(
      Buffer.concat(
        unsent,
        Math.min(
          unsent.reduce((sum, { length }) => sum + length, 0),
          room,
        ),
      ),
    );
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

  trim(isShort: boolean): void {
    if (!this.isOpen) return;
    this.inbound.trim(isShort, this.outbound);
    this.outbound.trim(isShort);
    this.flushSoon();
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
    if (this.tail.length > 0) this.stageTail();
    this.inbound.stageReceives();
    if (this.isOpen) this.inbound.offerWiderWindow(this.outbound);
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
    // A card has no other way to say that the peer's queue pair is gone.
    else this.onDisconnected(this.isUnwatched && error?.status === 'retryExceeded' ? undefined : error);
  }

  /** The peer reads no more, and the grant in its Close has shown what it did read. */
  private followClose(): void {
    const { receiver, outbound } = this;
    if (this.lingerTimer !== undefined) return this.abort();
    // After End the peer owes no reading, as on TCP. What is on its way must still be seen to arrive.
    if (receiver.ended ? outbound.allArrived : outbound.allRead) return this.leaveInOrder();
    if (!receiver.ended) this.abort(socketError('ECONNRESET', 'The peer closed the socket with bytes unread.'));
  }

  private setTail(tail: Buffer): void {
    this.tail = tail;
    if (tail.length === 0) this.sender.endings.push(FrameType.Close);
  }

  private stageTail(): void {
    while (this.tail.length > 0) {
      const { bytes, start, length } = this.outbound.reserve(this.tail.length, this.span);
      if (length === 0) return;
      this.tail.copy(bytes, start, 0, length);
      this.outbound.commit(length);
      this.setTail(this.tail.subarray(length));
    }
  }

  /** No write was told that the tail would arrive, so the peer may still get a clean end without it. */
  private stopLingering(): void {
    if (this.tail.length === 0) return this.abort();
    this.setTail(NO_BYTES);
    this.lingerTimer?.refresh();
    this.flushSoon();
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
