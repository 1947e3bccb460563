import type { AsyncResource } from 'node:async_hooks';
import { closedError, Deferred, diagnostics, ignore } from '../../support';
import type { Choice, Transport } from '../../transport';
import { Callee, type CalleeSettings, Caller, MessageReader, MessageWriter } from '../calls';
import {
  type Allowance,
  Barrier,
  Fields,
  Frame,
  type FrameHandler,
  Inbox,
  lostError,
  Outbox,
  protocolError,
} from '../protocol';
import { Borrower, Lanes, Lender, type LenderSettings, Transfers, type TransferSettings } from '../transfers';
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
}

/** All that two sides share from an opening until their last rail dies. A peer that reconnects gets another. */
export class Session implements FrameHandler {
  ended = false;
  /** Why it has ended. */
  reason: Error | undefined = undefined;
  /** Gets no error if either side closed it. It must not run the user's code. */
  onEnd: (error: Error | undefined) => void = ignore;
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
  private readonly writer: MessageWriter;
  private readonly reader: MessageReader;

  /** `peer` is what handlers get. */
  constructor(
    private readonly settings: Settings,
    readonly terms: Terms,
    private readonly peer: unknown,
  ) {
    const { isClient } = terms;
    this.context = settings.origin.copy();
    const severalRails = terms.rails > 1;
    const fail = (error: Error): void => this.fail(error);
    this.rails = new Rails(this, terms.rails, terms.transport, settings.railTimeout);
    const refill = (): boolean => this.writer.refill();
    const outbox = new Outbox({ refill, noteActivity: () => this.rails.noteActivity(), fail }, severalRails);
    this.outbox = outbox;
    this.inbox = new Inbox(this, severalRails ? outbox : undefined);
    this.barrier = new Barrier(outbox);

    this.writer = new MessageWriter(outbox);
    this.caller = new Caller(outbox, this.writer, terms.peer, peer);
    this.callee = new Callee(this.writer, settings, terms.peer, peer);
    this.reader = new MessageReader(this.callee, this.caller, settings.maxMessageBytes);

    this.lender = new Lender(outbox, settings, { prepareCut: () => this.lanes.prepareCut(), fail });
    this.borrower = new Borrower(outbox);
    const laneSettings = { isClient, handshakeTimeout: settings.handshakeTimeout };
    const onRoom = (): void => this.transfers.dispatch();
    this.lanes = new Lanes(outbox, this.barrier, this.lender, laneSettings, { onRoom, fail });
    this.transfers = new Transfers(this.lanes, this.borrower, this.barrier, settings, fail);
  }

  /** Whether calls or transfers are under way, in either direction. */
  get hasWork(): boolean {
    return this.caller.count + this.callee.count + this.transfers.all.size > 0 || !this.outbox.isFlushed;
  }

  get isBusy(): boolean {
    return this.hasWork || this.lender.draining > 0 || !this.barrier.isIdle;
  }

  accept(type: number, subject: number, bytes: Buffer, start: number, end: number): void {
    if (type === Frame.Call || type === Frame.Result) this.reader.begin(type, subject, bytes, start, end);
    else if (type === Frame.More) this.reader.continue(bytes, start, end);
    else if (type < Frame.FirstIgnorable) this.acceptControl(type, subject, new Fields(bytes.subarray(start, end)));
  }

  /** Ends it, and tells the peer if the link has room for that. */
  close(): void {
    if (this.ended) return;
    this.outbox.send(Frame.Close);
    this.outbox.flush();
    this.end(closedError('peer'), true);
  }

  fail(error: Error): void {
    this.end(error, false);
  }

  private acceptControl(type: number, subject: number, fields: Fields): void {
    switch (type) {
      case Frame.Cancel:
        this.reader.dropCall(subject);
        return this.callee.cancel(subject);
      case Frame.Ack:
        return this.outbox.acknowledge(fields.number());
      case Frame.Sync:
        return this.outbox.send(Frame.Synced);
      case Frame.Synced:
        return this.barrier.acceptSynced();
      case Frame.Lease:
        return this.borrower.acceptLease(subject, fields);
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
      case Frame.Close:
        return this.end(lostError('The peer has closed.'), true);
      default:
        throw protocolError(`it sent a frame of the unknown type ${type}`);
    }
  }

  private end(reason: Error, inOrder: boolean): void {
    if (this.ended) return;
    this.ended = true;
    this.reason = reason;
    // The transfers first, so that they reject with this reason, and none is posted again or taken as confirmed.
    const drained = this.transfers.end(reason);
    this.lanes.loseAll(reason);
    this.rails.end(reason, inOrder);
    this.barrier.end();
    this.writer.clear();
    this.reader.clear();
    this.outbox.discard();
    this.borrower.leases.clear();
    this.caller.end(reason);
    void Promise.all([drained, this.lender.end(reason)]).then(() => this.released.resolve());
    this.onEnd(inOrder ? undefined : reason);
    // Last, since subscribers and the handlers' signals run the user's code.
    const message = { peer: this.peer, error: inOrder ? undefined : reason };
    this.settings.origin.run(() => diagnostics.peerClose.publish(message));
    this.callee.end(reason);
  }
}
