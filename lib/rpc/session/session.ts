import type { AsyncResource } from 'node:async_hooks';
import { closedError, Deferred, diagnostics, ignore } from '../../support';
import type { Choice, Meeting, Transport } from '../../transport';
import type { Device } from '../../verbs';
import { Callee, type CalleeSettings, Caller } from '../calls';
import { type LaneContext, StreamPipes, TcpLane } from '../lanes';
import { LargeReceiver, LargeSender } from '../large';
import { FirstFrame, type Holder, MessageWriter } from '../messages';
import {
  type Allowance,
  Barrier,
  encodeNumbers,
  Fields,
  Frame,
  type FrameHandler,
  Inbox,
  Limit,
  lostError,
  Outbox,
  protocolError,
} from '../protocol';
import { Borrower, Lanes, Lender, type LenderSettings, Transfers, type TransferSettings } from '../transfers';
import { answerDraining } from './draining';
import { Rails } from './rails';

export interface Settings extends CalleeSettings, LenderSettings, TransferSettings {
  choice: Choice;
  railTimeout: number;
  handshakeTimeout: number;
}

/** What the two openings settled. */
export interface Terms {
  isClient: boolean;
  transport: Transport;
  secret: string;
  rails: number;
  peer: Allowance;
  /** Present if the sides met over TCP, and went on by RDMA. */
  meeting: Meeting | undefined;
}

/** All that two sides share from an opening until their last rail dies. A peer that reconnects gets another. */
export class Session implements FrameHandler, Holder {
  ended = false;
  /** Why it has ended. */
  reason: Error | undefined = undefined;
  /** Gets no error if either side closed it. It must not run the user's code. */
  onEnd: (error: Error | undefined) => void = ignore;
  /** The server has begun to close. It must not run the user's code. */
  onDraining: () => void = ignore;
  /** Either side lends something, which is what lanes are for. It must not run the user's code. */
  onLease: () => void = ignore;
  isDraining = false;
  /** The client has answered that, and has nothing under way any more. */
  peerIsIdle = false;
  /** Resolves once it has ended, and holds no memory or device any more. */
  readonly released = new Deferred();
  /** Links share their ticks, so frames are read in this. Users' code runs only in copies of it. */
  readonly context: AsyncResource;
  readonly outbox: Outbox;
  readonly inbox: Inbox;
  readonly barrier: Barrier;
  readonly rails: Rails;
  readonly caller: Caller;
  readonly callee: Callee;
  readonly lender: Lender;
  readonly borrower: Borrower;
  readonly lanes: Lanes;
  readonly transfers: Transfers;
  readonly writer: MessageWriter;
  readonly fetcher: LargeReceiver;
  private readonly largeSender: LargeSender;
  private readonly pipes: StreamPipes;
  private readonly firstFrame = new FirstFrame();
  /** How many pieces of long messages have come. */
  private pieces = 0;

  /** `peer` is what handlers get. */
  constructor(
    readonly settings: Settings,
    readonly terms: Terms,
    readonly peer: unknown,
  ) {
    const { isClient } = terms;
    this.context = settings.origin.copy();
    const severalRails = terms.rails > 1;
    const fail = (error: Error): void => this.fail(error);
    this.rails = new Rails(this, terms.rails, terms.transport, settings.railTimeout);
    const refill = (): boolean => this.refill();
    const outbox = new Outbox({ refill, noteActivity: () => this.rails.noteActivity(), fail }, severalRails);
    this.outbox = outbox;
    this.inbox = new Inbox(this, severalRails ? outbox : undefined);
    this.barrier = new Barrier(outbox);
    this.pipes = new StreamPipes(outbox);
    if (terms.meeting !== undefined) terms.meeting.relay = (message) => outbox.send(Frame.Meeting, 0, message);

    this.writer = new MessageWriter(outbox, settings.budget);
    this.fetcher = new LargeReceiver(this);
    this.caller = new Caller(outbox, this.writer, this.fetcher, terms.peer, peer);
    this.callee = new Callee(this);
    if (!isClient) settings.budget.join(this);

    this.lender = new Lender(outbox, settings, {
      prepareLease: () => this.prepareLease(),
      awaitLanes: () => this.lanes.awaitFirst(),
      prepareCut: () => this.lanes.prepareCut(),
      fail,
    });
    this.borrower = new Borrower(outbox);
    const { handshakeTimeout, sliceBytes, slicesGrow } = settings;
    const laneSettings = { isClient, handshakeTimeout, sliceBytes, slicesGrow };
    const onRoom = (): void => this.transfers.dispatch();
    this.lanes = new Lanes(outbox, this.barrier, this.lender, laneSettings, { onRoom, fail });
    this.transfers = new Transfers(this.lanes, this.borrower, this.barrier, settings, { peer, fail });
    this.largeSender = new LargeSender(outbox, this.writer, this.transfers);
  }

  get deviceCount(): number {
    return this.terms.transport === 'rdma' ? this.terms.rails : 0;
  }

  get writesLate(): boolean {
    return this.rails.links.some(({ device }) => device?.transport === 'iwarp');
  }

  /** Whether calls or transfers are under way, in either direction. */
  get hasWork(): boolean {
    return this.caller.count + this.callee.count + this.transfers.all.size > 0 || !this.outbox.isFlushed;
  }

  get isBusy(): boolean {
    return this.hasWork || this.lender.draining > 0 || !this.barrier.isIdle;
  }

  get heldBytes(): number {
    return this.writer.queuedBytes + this.caller.waitingBytes + this.callee.arrivingBytes;
  }

  get progress(): number {
    return this.writer.steps + this.pieces + this.fetcher.stepsDone + this.caller.resultsTaken;
  }

  /** The payloads of the messages that have begun to arrive. */
  get bytesReceived(): number {
    return this.firstFrame.totalBytes;
  }

  accept(type: number, subject: number, bytes: Buffer, start: number, end: number): void {
    const { caller, callee, firstFrame } = this;
    const { maxMessageBytes } = this.settings;
    switch (type) {
      case Frame.Call:
        return callee.acceptCall(subject, firstFrame.read(bytes, start, end, maxMessageBytes));
      case Frame.Result:
        // A failure may take a piece, however low the limit is.
        return caller.acceptResult(subject, firstFrame.read(bytes, start, end, Math.max(maxMessageBytes, Limit.Piece)));
      case Frame.Item:
        return caller.acceptItem(subject, firstFrame.read(bytes, start, end, maxMessageBytes));
      case Frame.Input:
        return callee.acceptInput(subject, firstFrame.read(bytes, start, end, maxMessageBytes));
      case Frame.MoreToCallee:
        this.pieces++;
        return callee.acceptMore(subject, bytes, start, end);
      case Frame.MoreToCaller:
        return caller.acceptMore(subject, bytes, start, end);
      case Frame.LaneBytes:
        return this.pipes.accept(subject, bytes.subarray(start, end));
      default:
        return this.acceptControl(type, subject, new Fields(bytes.subarray(start, end)));
    }
  }

  /** Ends it, and tells the peer if the link has room for that. `isDrained` says that every call that ran is answered. */
  close(isDrained = false): void {
    if (this.ended) return;
    this.borrower.report();
    this.outbox.send(Frame.Close, Number(isDrained), encodeNumbers(this.caller.resultsTaken));
    this.outbox.flush();
    // A peer that is idle has taken every result.
    this.end(closedError('peer'), { resultsTaken: this.peerIsIdle ? Infinity : 0, noneRan: false });
  }

  fail(error: Error): void {
    this.end(error, undefined);
  }

  /** A lane whose bytes go in the session's own stream. */
  async laneInStream(id: number, context: LaneContext): Promise<TcpLane> {
    return new TcpLane(this.pipes.open(id), context);
  }

  private prepareLease(): Device[] {
    this.onLease();
    return this.rails.links.flatMap(({ device, isDown }) => (isDown ? [] : (device ?? [])));
  }

  private refill(): boolean {
    const hadLaneBytes = this.pipes.refill();
    return this.writer.refill() || hadLaneBytes;
  }

  private acceptControl(type: number, subject: number, fields: Fields): void {
    switch (type) {
      case Frame.Cancel:
        return this.callee.acceptCancel(subject, fields.number());
      case Frame.InputEnd:
        return this.callee.acceptInputEnd(subject);
      case Frame.CallCredit:
        return this.caller.acceptCallCredit(subject, fields.number());
      case Frame.ItemCredit:
        return this.callee.acceptItemCredit(subject, fields.number());
      case Frame.InputCredit:
        return this.caller.acceptInputCredit(subject, fields.number());
      case Frame.Room:
        return this.largeSender.acceptRoom(subject, fields);
      case Frame.Placed:
        return this.fetcher.acceptPlaced(subject, fields);
      case Frame.Release:
        return this.lender.acceptRelease(fields.number());
      case Frame.Draining:
        return this.acceptDraining();
      case Frame.Idle:
        this.peerIsIdle = this.callee.isClosing;
        return;
      case Frame.Moved:
        return this.lender.acceptMoved(fields);
      case Frame.Ack:
        return this.outbox.acknowledge(fields.number());
      case Frame.Sync:
        return this.outbox.send(Frame.Synced);
      case Frame.Synced:
        return this.barrier.acceptSynced();
      case Frame.Lease:
        this.borrower.acceptLease(subject, fields);
        return this.onLease();
      case Frame.Key:
        return this.borrower.acceptKey(subject, fields);
      case Frame.Revoke:
        return this.borrower.acceptRevoke(fields.number());
      case Frame.Drained:
        return this.lender.acceptDrained(fields.number());
      case Frame.LaneReady:
        return this.lanes.acceptReady(subject, fields);
      case Frame.CloseLane:
        return this.lanes.acceptClose(subject);
      case Frame.OpenLane:
        return this.acceptOpenLane(subject);
      case Frame.Meeting:
        if (this.terms.meeting === undefined) throw protocolError('it went on with a meeting that never was');
        return this.terms.meeting.acceptRelayed(Buffer.from(fields.bytes(fields.remaining)));
      case Frame.Close:
        return this.end(lostError('The peer has closed.'), { resultsTaken: fields.number(), noneRan: subject === 1 });
      default:
        if (type < Frame.FirstIgnorable) throw protocolError(`it sent a frame of the unknown type ${type}`);
    }
  }

  private acceptOpenLane(id: number): void {
    const { isClient, transport, rails } = this.terms;
    const rail = isClient || transport === 'rdma' || rails > 1 ? undefined : this.rails.at(0);
    if (rail === undefined || rail.lanes.size >= Limit.LanesOfRail || this.lanes.has(id))
      throw protocolError('it opened a lane that cannot be');
    this.lanes.open(id, rail, true, (context) => this.laneInStream(id, context));
  }

  private acceptDraining(): void {
    if (this.isDraining || !this.terms.isClient) throw protocolError('it began to drain out of turn');
    this.isDraining = true;
    this.onDraining();
    this.caller.beginDraining();
    void answerDraining(this);
  }

  /** `farewell` is what is known of the calls if either side closed it. */
  private end(reason: Error, farewell: { resultsTaken: number; noneRan: boolean } | undefined): void {
    if (this.ended) return;
    const inOrder = farewell !== undefined;
    this.ended = true;
    this.reason = reason;
    if (this.terms.meeting !== undefined) this.terms.meeting.relay = undefined;
    // The transfers first, so that they reject with this reason, and none is posted again or taken as confirmed.
    const drained = this.transfers.end(reason);
    this.lanes.loseAll(reason);
    this.rails.end(reason, inOrder);
    this.callee.stopAcknowledging();
    this.barrier.end();
    this.settings.budget.leave(this);
    this.outbox.discard();
    this.borrower.end();
    this.fetcher.end();
    this.caller.end(reason, farewell?.noneRan ?? false);
    void Promise.all([drained, this.lender.end(reason)]).then(() => this.released.resolve());
    this.onEnd(inOrder ? undefined : reason);
    // Last, since subscribers and the handlers' signals run the user's code.
    const message = { peer: this.peer, error: inOrder ? undefined : reason };
    this.settings.origin.run(() => diagnostics.peerClose.publish(message));
    this.callee.end(reason, farewell?.resultsTaken ?? 0);
  }
}
