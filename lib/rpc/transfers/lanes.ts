// A session's lanes, from dialling to the fence that follows their loss.
import { Staging } from '../../memory';
import { Deadline, Deferred, now, pause } from '../../support';
import { leastLoaded, Load, type SliceSizes } from '../../transfer';
import type { Device, RemoteMemory } from '../../verbs';
import type { LaneConnection, LaneContext } from '../lanes';
import {
  type Barrier,
  checkRange,
  type Fields,
  Frame,
  Limit,
  lostError,
  type Outbox,
  protocolError,
  Size,
} from '../protocol';
import type { Lender } from './lender';

/** So many looks in a row without a finished slice make a lane lost, although its link may be alive. */
const MAX_STALLS = 3;

/** A peer that is too busy to open the first lanes holds up a lease for no longer. */
const FIRST_LANES_WAIT = 1000;

/** A rail, as its lanes see it. */
export interface LaneRail {
  readonly index: number;
  readonly device: Device | undefined;
  readonly lanes: Set<Lane>;
  readonly counts: { bytesRead: number; bytesWritten: number };
}

export interface LaneSettings extends SliceSizes {
  /** Whether this side dials. */
  isClient: boolean;
  handshakeTimeout: number;
}

export interface LanesOwner {
  /** More slices may be able to go. */
  onRoom(): void;
  fail(error: Error): void;
}

export class Lane extends Load {
  connection: LaneConnection | undefined = undefined;
  /** What the peer said in LaneReady. */
  peer: { domain: number; scratch: RemoteMemory | undefined } | undefined = undefined;
  /** Whether this side has sent LaneReady. */
  announced = false;
  /** Whether it came into use. */
  readonly ready = new Deferred<boolean>();
  readonly lost = new Deferred<Error>();
  readonly heard = new Deferred();
  readonly attempt = new AbortController();
  /** How many looks in a row have found some in flight, and none finished. */
  stalls = 0;

  constructor(
    readonly id: number,
    readonly rail: LaneRail,
    /** With RDMA, one of the two is true, and with TCP both. */
    readonly posts: boolean,
    readonly peerPosts: boolean,
    sizes: SliceSizes,
  ) {
    super(sizes);
  }
}

export class Lanes {
  private readonly all = new Map<number, Lane>();
  private readonly staging = new Staging();
  private usable: Lane[] = [];
  /** How many lost lanes had slices in flight, and may still be open at the peer. */
  private fences = 0;
  private peerHasHadLane = false;
  /** Fires once a lane has been up in each direction, or the session has ended. */
  private readonly opened = new AbortController();
  /** Since when nothing can be posted, if that is so, and for how long it was so before. */
  private blockedSince: number | undefined = now();
  private blockedBefore = 0;

  constructor(
    private readonly outbox: Outbox,
    private readonly barrier: Barrier,
    private readonly lender: Lender,
    private readonly settings: LaneSettings,
    private readonly owner: LanesOwner,
  ) {}

  get usableCount(): number {
    return this.usable.length;
  }

  /** For how long, in all, there has been no lane or a fence. */
  get blockedMilliseconds(): number {
    return this.blockedBefore + (this.blockedSince === undefined ? 0 : now() - this.blockedSince);
  }

  awaitFirst(): Promise<unknown> | undefined {
    const { signal } = this.opened;
    return signal.aborted ? undefined : pause(FIRST_LANES_WAIT, signal);
  }

  has(id: number): boolean {
    return this.all.has(id);
  }

  /** It is known from now on, since frames about it can overtake its connection. */
  open(id: number, rail: LaneRail, posts: boolean, connect: (context: LaneContext) => Promise<LaneConnection>): Lane {
    const isTcp = rail.device === undefined;
    const lane = new Lane(id, rail, posts || isTcp, !posts || isTcp, this.settings);
    this.all.set(id, lane);
    rail.lanes.add(lane);
    const timeout = this.settings.handshakeTimeout;
    const deadline = new Deadline({ timeout }, 'Opening a lane', (error) => this.lose(lane, error));
    void lane.ready.promise.then(() => deadline.cancel());
    this.bringUp(lane, connect).catch((error) => this.lose(lane, error));
    return lane;
  }

  /** The lane with the least in flight, if it may take another slice. */
  choose(): Lane | undefined {
    return this.fences > 0 ? undefined : leastLoaded(this.usable);
  }

  acceptReady(id: number, fields: Fields): void {
    const domain = checkRange('domain', fields.word(), 0, Limit.Domains - 1);
    const scratch = fields.remaining >= Size.RemoteMemory ? fields.remoteMemory() : undefined;
    const lane = this.all.get(id);
    if (lane === undefined) return;
    if (lane.peer !== undefined) throw protocolError('it made a lane ready twice');
    lane.peer = { domain, scratch };
    lane.heard.resolve();
  }

  acceptClose(id: number): void {
    const lane = this.all.get(id);
    if (lane !== undefined) this.lose(lane, lostError('The peer closed a lane.'), false);
  }

  /** When this returns, nothing more comes in through the lane. */
  lose(lane: Lane, reason: Error, tellPeer = true): void {
    if (!lane.rail.lanes.delete(lane)) return;
    this.all.delete(lane.id);
    this.usable = this.usable.filter((other) => other !== lane);
    lane.attempt.abort(reason);
    lane.connection?.close();
    if (tellPeer) this.outbox.send(Frame.CloseLane, lane.id);
    lane.ready.resolve(false);
    lane.lost.resolve(reason);
    if (lane.slices > 0) {
      this.fences++;
      this.barrier.pass(() => {
        this.fences--;
        this.noteBlocking();
        this.owner.onRoom();
      });
    }
    this.noteBlocking();
    if ((reason as NodeJS.ErrnoException).code === 'ERR_RDMA_PROTOCOL') this.owner.fail(reason);
  }

  loseAll(reason: Error): void {
    this.opened.abort(reason);
    for (const lane of this.all.values()) this.lose(lane, reason);
  }

  /** A lane that is announced later is spared: the peer cannot use it before it has read what was sent until now. */
  prepareCut(): () => void {
    const lanes = [...this.all.values()].filter(({ announced, peerPosts }) => announced && peerPosts);
    return () => lanes.forEach((lane) => this.lose(lane, lostError('The peer did not drain a lease in time.')));
  }

  /** To be called once in each `railTimeout`. A network can drop one flow alone, and rxe then retries for ever. */
  loseStalled(): void {
    for (const lane of this.usable) {
      const isPosted = lane.slices > (lane.connection as LaneConnection).waitingSlices;
      lane.stalls = isPosted ? lane.stalls + 1 : 0;
      if (lane.stalls >= MAX_STALLS) this.lose(lane, lostError('A lane made no progress.'));
    }
  }

  private noteBlocking(): void {
    this.blockedBefore = this.blockedMilliseconds;
    this.blockedSince = this.fences > 0 || this.usable.length === 0 ? now() : undefined;
  }

  private async bringUp(lane: Lane, connect: (context: LaneContext) => Promise<LaneConnection>): Promise<void> {
    const { isClient } = this.settings;
    const { device } = lane.rail;
    const { signal } = lane.attempt;
    const numbered = device === undefined ? undefined : this.lender.domainOn(device);
    const findLease: LaneContext['findLease'] = (id, right) => this.lender.find(id, right);
    const { posts } = lane;
    const connection = await connect({
      domain: posts ? numbered?.posting : numbered?.domain,
      posts,
      staging: this.staging,
      findLease,
      signal,
    });
    if (signal.aborted) return connection.close();
    lane.connection = connection;
    lane.allowGrowth(connection.maxSliceBytes);
    connection.onLost = (error) => this.lose(lane, error ?? lostError('The peer closed a lane.'));
    await numbered?.covered;

    const announce = (): void => {
      signal.throwIfAborted();
      lane.announced = true;
      const scratch = connection.scratch === undefined ? [] : [connection.scratch.toBytes()];
      this.outbox.send(Frame.LaneReady, lane.id, Uint8Array.of(0, 0, 0, numbered?.number ?? 0), ...scratch);
    };
    if (!isClient) announce();
    await lane.heard.promise;
    await connection.begin(lane.peer?.scratch);
    if (isClient) announce();
    signal.throwIfAborted();
    if (posts) this.usable.push(lane);
    this.noteBlocking();
    this.peerHasHadLane ||= lane.peerPosts;
    if (this.peerHasHadLane && this.usable.length > 0) this.opened.abort(true);
    lane.ready.resolve(true);
    this.owner.onRoom();
  }
}
