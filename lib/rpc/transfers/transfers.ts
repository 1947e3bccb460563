// Spreads the slices of transfers over the lanes, and tries again those that were lost.
import { Right } from '../../memory';
import { afterSilence, diagnostics, markHandled, type OnOutcome, Queue, rangeError, RdmaError } from '../../support';
import {
  BaseTransfer,
  piecesOf,
  type Plan,
  type ProgressOptions,
  type Slice,
  type SliceSizes,
  Timeline,
} from '../../transfer';
import type { LaneConnection } from '../lanes';
import { type Barrier, leaseEndedError, lostError, protocolError } from '../protocol';
import type { Borrowed, Borrower } from './borrower';
import type { Lane, Lanes } from './lanes';

/** A slice that has been lost so often is taken to be the cause. */
const MAX_FAILURES = 16;

export interface TransferSettings extends SliceSizes {
  revokeTimeout: number;
}

/** What takes a place on a lane: a slice, or a confirmation, which has no bytes. */
type Flight = Pick<Slice, 'bytes'>;

export class Transfer extends BaseTransfer {
  lease: Borrowed | undefined = undefined;
  /** The lane of each slice or confirmation in flight. It settles only when there is none. */
  readonly flying = new Map<Flight, Lane>();
  /** The lanes that it has written on, with no confirmation behind that yet. It settles only when there is none. */
  readonly unconfirmed = new Set<Lane>();
  readonly retries: Slice[] = [];
  /** Whether its bytes count only if the lease is still open afterwards. */
  doubtful = false;
  awaitedKey = false;

  constructor(
    private readonly transfers: Transfers,
    plan: Plan,
    /** Whether it carries a part of a large message, and so is not the user's. */
    readonly isOwn: boolean,
  ) {
    super(plan);
  }

  get hasMore(): boolean {
    return this.retries.length > 0 || this.plan.hasMore;
  }

  halt(reason: Error): void {
    this.transfers.stop(this, reason);
  }
}

export class Transfers {
  readonly all = new Set<Transfer>();
  /** They take turns, a slice each, so that a long one does not hold up a short one. */
  private readonly turns = new Queue<Transfer>();

  constructor(
    private readonly lanes: Lanes,
    private readonly borrower: Borrower,
    private readonly barrier: Barrier,
    private readonly settings: TransferSettings,
    private readonly owner: { readonly peer: unknown; fail(error: Error): void },
  ) {}

  /** For a large message. Its lease and the keys come before its Room, so it never waits for those. */
  startOwn(plan: Plan): Transfer {
    const transfer = this.add(plan, true);
    this.begin(transfer);
    return transfer;
  }

  start(plan: Plan, options: ProgressOptions, onOutcome?: OnOutcome): Promise<void> {
    const transfer = this.add(plan, false);
    transfer.onOutcome = onOutcome;
    transfer.watch(options);
    // A token can come by another way, and so before its lease.
    if (this.borrower.leases.has(plan.lease)) this.begin(transfer);
    else this.barrier.pass(() => transfer.settled || this.begin(transfer));
    return transfer.promise;
  }

  dispatch(): void {
    const { turns } = this;
    while (turns.size > 0) {
      const lane = this.lanes.choose();
      if (lane === undefined) return;
      const transfer = turns.take() as Transfer;
      if (this.post(transfer, lane) && transfer.hasMore) turns.add(transfer);
    }
  }

  /** It posts no more, and rejects once its slices have drained. Lanes that take too long for that are cut. */
  stop(transfer: Transfer, reason: Error): void {
    if (!transfer.noteError(reason)) return;
    this.turns.remove(transfer);
    if (transfer.flying.size === 0) this.finish(transfer);
    if (transfer.settled) return;
    const cutLanes = (): void => {
      const lanes = [...transfer.flying.values(), ...transfer.unconfirmed];
      for (const lane of lanes) this.lanes.lose(lane, lostError('A lane did not drain in time.'));
    };
    transfer.stopDraining = afterSilence(this.settings.revokeTimeout, cutLanes);
  }

  /** Resolves once all have rejected, for which the lanes must be closed. */
  end(reason: Error): Promise<unknown> {
    return Promise.all([...this.all].map((transfer) => transfer.stop(reason)));
  }

  private add(plan: Plan, isOwn: boolean): Transfer {
    const transfer = new Transfer(this, plan, isOwn);
    this.all.add(transfer);
    if (diagnostics.transfer.hasSubscribers) {
      const about = { peer: this.owner.peer, direction: plan.direction, ofValue: isOwn, bytes: plan.bytes };
      transfer.timeline = new Timeline(about, () => this.lanes.blockedMilliseconds);
    }
    return transfer;
  }

  private begin(transfer: Transfer): void {
    const { plan } = transfer;
    const lease = this.borrower.leases.get(plan.lease);
    // Whether the lease ended just before the transfer or just after is chance, so neither may end the process.
    if (lease === undefined) markHandled(transfer.promise);
    try {
      if (lease === undefined) throw leaseEndedError();
      if ((lease.rights & (plan.writes ? Right.Write : Right.Read)) === 0) {
        throw new RdmaError('EACCES', `The lease was given without { ${plan.writes ? 'write' : 'read'}: true }.`);
      }
      // The length is the lender's word, never the token's.
      if (plan.remoteEnd > lease.length)
        throw rangeError('the end of the transfer', `within the ${lease.length} bytes of the lease`, plan.remoteEnd);
    } catch (error) {
      return this.stop(transfer, error as Error);
    }
    if (!plan.hasMore) return this.settle(transfer);
    transfer.lease = lease;
    lease.transfers.add(transfer);
    transfer.timeline?.noteQueued(true);
    this.turns.add(transfer);
    this.dispatch();
  }

  private post(transfer: Transfer, lane: Lane): boolean {
    const connection = lane.connection as LaneConnection;
    const key = transfer.lease?.keys[lane.peer?.domain as number];
    if (key === undefined && lane.rail.device !== undefined) {
      this.awaitKey(transfer);
      return false;
    }
    const slice = transfer.retries.pop() ?? lane.cut(transfer.plan, this.lanes.usableCount);
    transfer.doubtful ||= connection.readsLate && !slice.writes;
    this.takeOff(transfer, slice, lane);
    let moving;
    try {
      moving = connection.move(slice, key, transfer);
    } catch (error) {
      moving = Promise.reject(error);
    }
    moving.then(
      () => this.arrive(transfer, slice, lane),
      (error) => this.miss(transfer, slice, lane, error),
    );
    if (!slice.writes || !connection.needsConfirming) return true;
    transfer.unconfirmed.add(lane);
    // Right behind the last slice, a confirmation costs no round trip of its own.
    if (!transfer.hasMore && !connection.hasUnposted) this.confirm(transfer, lane);
    return true;
  }

  private takeOff(transfer: Transfer, flight: Flight, lane: Lane): void {
    transfer.flying.set(flight, lane);
    transfer.timeline?.noteTakeOff(lane.rail);
    lane.slices++;
    lane.bytes += flight.bytes;
  }

  /**
   * Later calls go by another queue pair, and could pass writes that were only acknowledged. A lane that is lost needs
   * no confirmation: they follow its CloseLane, and the peer's card is done with a queue pair that has been closed.
   */
  private confirm(transfer: Transfer, lane: Lane): void {
    transfer.unconfirmed.delete(lane);
    if (!lane.rail.lanes.has(lane)) return;
    const confirmation = { bytes: 0 };
    this.takeOff(transfer, confirmation, lane);
    (lane.connection as LaneConnection).confirm().then(
      () => this.land(transfer, confirmation, lane),
      (error) => {
        this.lanes.lose(lane, error);
        this.land(transfer, confirmation, lane);
      },
    );
  }

  /** A token that came by another way can be used between Lease and its Keys. */
  private awaitKey(transfer: Transfer): void {
    if (transfer.awaitedKey || transfer.isOwn)
      return this.owner.fail(protocolError('it made a lane ready without the key of a lease'));
    this.barrier.pass(() => {
      transfer.awaitedKey = true;
      if (transfer.error === undefined && transfer.hasMore) this.turns.add(transfer);
      this.dispatch();
    });
  }

  private arrive(transfer: Transfer, slice: Slice, lane: Lane): void {
    const { counts } = lane.rail;
    if (slice.writes) counts.bytesWritten += slice.bytes;
    else counts.bytesRead += slice.bytes;
    if (!transfer.isOwn) this.borrower.noteMoved(slice.writes, slice.bytes);
    lane.stalls = 0;
    lane.noteArrival(slice);
    transfer.noteArrival(slice.bytes);
    this.land(transfer, slice, lane, slice.bytes);
  }

  private miss(transfer: Transfer, slice: Slice, lane: Lane, error: RdmaError): void {
    const { broken } = lane.connection as LaneConnection;
    if (slice.writes) slice.backing.isSpoiled = true;
    // While the slice still counts as in flight, so that the loss is fenced.
    if (broken) this.lanes.lose(lane, error);
    // A fault of the local memory would only break the next lane too.
    if (!broken || error.status === 'localProtectionError' || ++slice.failures >= MAX_FAILURES) {
      this.stop(transfer, error);
    } else if (error.status === 'remoteAccessError') {
      // If the lease has ended, the news of that comes first.
      this.barrier.pass(() => this.stop(transfer, error));
    } else if (transfer.error === undefined) {
      slice.postedAt = undefined;
      if (transfer.timeline !== undefined) transfer.timeline.stats.retries++;
      for (const piece of piecesOf(slice, this.settings.sliceBytes)) transfer.retries.push(piece);
      this.turns.add(transfer);
    }
    this.land(transfer, slice, lane);
  }

  private land(transfer: Transfer, flight: Flight, lane: Lane, arrivedBytes = 0): void {
    transfer.timeline?.noteLanding(lane.rail, arrivedBytes);
    transfer.timeline?.noteQueued(transfer.hasMore);
    lane.slices--;
    lane.bytes -= flight.bytes;
    transfer.flying.delete(flight);
    if (transfer.flying.size === 0 && (transfer.error !== undefined || transfer.remaining === 0)) this.finish(transfer);
    this.dispatch();
  }

  /** For a transfer that has nothing in flight, and nothing more to post. */
  private finish(transfer: Transfer): void {
    for (const lane of transfer.unconfirmed) this.confirm(transfer, lane);
    if (transfer.flying.size > 0) return;
    if (transfer.doubtful && transfer.error === undefined) this.barrier.pass(() => this.settle(transfer));
    else this.settle(transfer);
  }

  private settle(transfer: Transfer): void {
    if (transfer.settled) return;
    this.all.delete(transfer);
    transfer.lease?.transfers.delete(transfer);
    transfer.settle();
  }
}
