import { type Domain, Staging } from '../../memory';
import { afterSilence, clearInterval, Queue, RdmaError, setInterval, socketError } from '../../support';
import { leastLoaded, Load, Poster, type Slice, type SliceSizes, type Way } from '../../transfer';
import type { QueuePair } from '../../verbs';
import type { Bundle } from '../cards';
import type { DialerSettings } from './dialer';
import type { Directory } from './directory';
import type { Transfer, TransferOwner } from './transfer';

/** A lane that has finished no slice for so many looks is dead. Counting looks leaves out what this process blocks for. */
const LOOKS_PER_STALL = 10;
/** A transfer that is stopped waits so long for a lane that makes no progress. */
const DRAIN_TIME = 1000;
/** How the two sides complain of packets that have the wrong size. */
const MTU_STATUSES = ['remoteInvalidRequest', 'badResponse', 'localLengthError'];

class Lane extends Load {
  /** How many slices it has finished, and how many looks in a row have found no more. */
  finished = 0;
  stalls = 0;

  constructor(
    readonly queuePair: QueuePair,
    readonly poster: Poster,
    readonly mtuBytes: number,
    /** The place of the target's device in its descriptor. */
    readonly device: number,
    sizes: SliceSizes,
  ) {
    super(sizes);
    this.allowGrowth(poster.maxMessageBytes);
  }

  get way(): Way {
    return { index: this.device, device: this.queuePair.protectionDomain.device };
  }
}

const hasPosted = ({ slices, poster }: Lane): boolean => slices > poster.waitingSlices;

/**
 * The queue pairs to one life of a target, and the transfers on them. Nothing can show that a lost write will not land
 * later, so no slice is ever posted twice: the first failure ends the connection, and all its transfers.
 */
export class Connection implements TransferOwner {
  /** Why it has ended. */
  failure: Error | undefined = undefined;
  /** Fires when it ends, for the pairs of cards that are still being dialled. */
  readonly lifetime = new AbortController();
  private readonly bundles: Bundle[] = [];
  private readonly lanes: Lane[] = [];
  /** For a buffer's name: the lanes to the devices beside that memory. */
  private readonly nearLanes = new Map<string, Lane[]>();
  private readonly staging = new Staging();
  private readonly transfers = new Set<Transfer>();
  /** For each set of lanes, the transfers that take turns on it, a slice each. */
  private readonly turns = new Map<Lane[], Queue<Transfer>>();
  /** Runs while there have been transfers lately. */
  private watch: NodeJS.Timeout | undefined = undefined;

  constructor(
    public directory: Directory,
    private readonly settings: DialerSettings,
  ) {}

  add(bundle: Bundle, domain: Domain, device: number): void {
    if (this.failure !== undefined) return bundle.close();
    this.bundles.push(bundle);
    this.nearLanes.clear();
    for (const queuePair of bundle.queuePairs) {
      const poster = new Poster(queuePair, domain, this.staging);
      this.lanes.push(new Lane(queuePair, poster, bundle.mtuBytes, device, this.settings));
    }
    this.dispatch();
  }

  /** Resolves once the target's card has answered again, or the connection has ended. */
  async probe(): Promise<void> {
    if (this.failure !== undefined) return;
    await this.bundles
      .at(0)
      ?.probe(this.settings.stallTimeout)
      .catch(() => this.end(this.explain(this.lanes[0], undefined)));
  }

  /** The transfer must have been located. */
  start(transfer: Transfer): void {
    if (this.failure !== undefined) return transfer.halt(this.failure);
    if (transfer.firstBuffer === undefined) return transfer.settle();
    transfer.owner = this;
    transfer.timeline?.noteQueued(true);
    this.transfers.add(transfer);
    this.watch ??= setInterval(() => this.look(), this.settings.stallTimeout / LOOKS_PER_STALL).unref();
    const lanes = this.lanesNear(transfer.firstBuffer.name);
    const turns = this.turns.get(lanes) ?? new Queue();
    this.turns.set(lanes, turns);
    turns.add(transfer);
    this.dispatch();
  }

  halt(transfer: Transfer): void {
    (transfer.queue as Queue<Transfer> | undefined)?.remove(transfer);
    if (transfer.flying === 0) return this.settle(transfer);
    if (this.failure === undefined) this.awaitDrain(transfer);
  }

  /** When this returns, the device is done with every transfer's memory. */
  end(reason: Error): void {
    if (this.failure !== undefined) return;
    this.failure = reason;
    clearInterval(this.watch);
    this.lifetime.abort(reason);
    for (const bundle of this.bundles) bundle.close(reason);
    for (const transfer of this.transfers) transfer.halt(reason);
  }

  private lanesNear(location: string): Lane[] {
    const known = this.nearLanes.get(location);
    if (known !== undefined) return known;
    const { preferred, devices } = this.directory.descriptor;
    const names = preferred.get(location);
    if (names === undefined) return this.lanes;
    const near = this.lanes.filter(({ device }) => names.includes(devices[device].name));
    const lanes = near.length > 0 ? near : this.lanes;
    this.nearLanes.set(location, lanes);
    return lanes;
  }

  /** A set of lanes that has been served goes to the back, since sets can share lanes. The loop meets it again there. */
  private dispatch(): void {
    for (const [lanes, turns] of this.turns) {
      const lane = leastLoaded(lanes);
      if (lane === undefined && turns.size > 0) continue;
      const transfer = turns.take();
      if (transfer !== undefined && lane !== undefined) {
        this.post(transfer, lane.cut(transfer.plan, lanes.length), lane);
        if (transfer.plan.hasMore) turns.add(transfer);
      }
      this.turns.delete(lanes);
      if (turns.size > 0) this.turns.set(lanes, turns);
    }
  }

  private post(transfer: Transfer, slice: Slice, lane: Lane): void {
    transfer.flying++;
    transfer.timeline?.noteTakeOff(lane.way);
    lane.slices++;
    lane.bytes += slice.bytes;
    let moving;
    try {
      moving = lane.poster.move(slice, transfer.keyFor(slice, lane.device), transfer);
    } catch (error) {
      moving = Promise.reject(error);
    }
    moving.then(
      () => this.arrive(transfer, slice, lane),
      (error) => this.miss(transfer, slice, lane, error),
    );
  }

  private arrive(transfer: Transfer, slice: Slice, lane: Lane): void {
    lane.finished++;
    lane.stalls = 0;
    lane.noteArrival(slice);
    transfer.noteArrival(slice.bytes);
    this.land(transfer, slice, lane, slice.bytes);
  }

  private miss(transfer: Transfer, slice: Slice, lane: Lane, error: RdmaError): void {
    if (lane.queuePair.closed || lane.queuePair.state === 'error') this.end(this.explain(lane, error));
    transfer.halt(error);
    this.land(transfer, slice, lane);
  }

  private land(transfer: Transfer, slice: Slice, lane: Lane, arrivedBytes = 0): void {
    transfer.timeline?.noteLanding(lane.way, arrivedBytes);
    transfer.flying--;
    lane.slices--;
    lane.bytes -= slice.bytes;
    if (transfer.flying === 0 && (transfer.error !== undefined || transfer.remaining === 0)) this.settle(transfer);
    this.dispatch();
  }

  private settle(transfer: Transfer): void {
    this.transfers.delete(transfer);
    transfer.settle();
  }

  /** Ending the connection costs the other transfers too, so it waits for as long as the lanes get on. */
  private awaitDrain(transfer: Transfer): void {
    const busy = this.lanes.filter(hasPosted).map((lane) => ({ lane, finished: lane.finished }));
    const look = (count: number): void => {
      const stuck = busy.find(({ lane, finished }) => lane.finished === finished && hasPosted(lane));
      if (stuck === undefined && count > 0) this.awaitDrain(transfer);
      else if (stuck !== undefined && count === LOOKS_PER_STALL) this.end(this.explain(stuck.lane, undefined));
      else transfer.stopDraining = afterSilence(DRAIN_TIME / LOOKS_PER_STALL, () => look(count + 1));
    };
    look(0);
  }

  private look(): void {
    for (const lane of this.lanes) {
      lane.stalls = hasPosted(lane) ? lane.stalls + 1 : 0;
      if (lane.stalls > LOOKS_PER_STALL) return this.end(this.explain(lane, undefined));
    }
    if (this.transfers.size > 0) return;
    clearInterval(this.watch);
    this.watch = undefined;
  }

  /** Without an error, the lane has stalled. */
  private explain({ mtuBytes }: Lane, error: RdmaError | undefined): Error {
    const cause = (error?.status === 'flushed' ? (error.cause ?? error) : error) as RdmaError | undefined;
    const { status } = cause ?? {};
    const { name } = this.directory.descriptor;
    const outcome =
      'Transfers under way may have moved some bytes, and none is repeated. The next one connects afresh.';
    const mtuAdvice = `This side's MTU is ${mtuBytes}: if the peer's port or its MC_MTU has another, give that as mtuBytes.`;
    if (status === 'remoteAccessError') {
      const message = `${name} refused a key: that memory is no longer registered, or does not allow this. ${outcome}`;
      return new RdmaError('EACCES', message, { status, cause });
    }
    if (status !== undefined && MTU_STATUSES.includes(status))
      return new RdmaError('ERR_RDMA_COMPLETION', `${name} refused a packet. ${mtuAdvice} ${outcome}`, {
        status,
        cause,
      });
    if (cause !== undefined && status !== 'retryExceeded') return cause;
    const message = `${name} has stopped answering: it has ended or been restarted, or has dropped this connection. ${outcome} ${mtuAdvice}`;
    return socketError('ECONNRESET', message, cause);
  }
}
