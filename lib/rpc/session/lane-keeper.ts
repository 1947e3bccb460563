// The client's side of a session's lanes: when they are opened, and that each is opened again after a loss.
import { pinBudget } from '../../memory';
import { backOff, now } from '../../support';
import type { Transport } from '../../transport';
import type { LaneConnection, LaneContext } from '../lanes';
import { Feature, Kind } from '../protocol';
import type { Rail } from './rails';
import type { Session } from './session';

/** A rail whose lanes fail to open so often in a row, although the peer answers, is of no use. */
const MAX_LANE_FAILURES = 3;
const FIRST_LANE_PAUSE = 50;

/** Lanes wait for the first lease, unless there might be no locked memory left for them by then. */
export function needsLanesAtOnce(transport: Transport): boolean {
  return transport === 'rdma' && pinBudget.limitBytes < Infinity;
}

/** Gives a new lane's number, and the way to dial it. */
export type PlanLane = (rail: Rail, kind: Kind) => { id: number; dial(context: LaneContext): Promise<LaneConnection> };

export class LaneKeeper {
  /** The rails that have no lanes yet. It is absent once lanes are needed. */
  private waiting: Set<Rail> | undefined = new Set();
  /** Lanes that open late may meet a passing shortage, which must not end a peer that works. Until then no rail is given up. */
  private patientUntil = 0;

  /** `count` is for each rail and direction. */
  constructor(
    private readonly session: Session,
    private readonly count: number,
    private readonly planLane: PlanLane,
    private readonly lifetime: AbortSignal,
  ) {
    const { transport, peer } = session.terms;
    if (needsLanesAtOnce(transport) || peer.features & Feature.WantsLanes) this.waiting = undefined;
    session.onLease = () => this.openAll();
  }

  /** Resolves once the rail has all the lanes that it needs for now. It never does if the rail goes down first. */
  async add(rail: Rail): Promise<void> {
    if (this.waiting === undefined) return this.open(rail);
    this.waiting.add(rail);
    void rail.down.promise.then(() => this.waiting?.delete(rail));
  }

  private openAll(): void {
    const { waiting } = this;
    if (waiting === undefined) return;
    this.waiting = undefined;
    this.patientUntil = now() + this.session.settings.handshakeTimeout;
    // Lanes outlive the lease, and so must not keep the async context of its maker.
    for (const rail of waiting) void this.session.settings.origin.run(() => this.open(rail));
  }

  private async open(rail: Rail): Promise<void> {
    const kinds = rail.device === undefined ? [Kind.Lane] : [Kind.Lane, Kind.ServerLane];
    const lanes = kinds.flatMap((kind) => Array<Kind>(this.count).fill(kind));
    await Promise.all(lanes.map((kind) => new Promise<void>((ready) => void this.keep(rail, kind, ready))));
  }

  private async keep(rail: Rail, kind: Kind, onReady: () => void): Promise<void> {
    const { session } = this;
    for (let failures = 0; rail.isUp;) {
      const { id, dial } = this.planLane(rail, kind);
      const lane = session.lanes.open(id, rail, kind === Kind.Lane, dial);
      const wasReady = await lane.ready.promise;
      if (wasReady) onReady();
      const reason = await lane.lost.promise;
      // A server that is stopped cannot accept, and that is not the rail's fault.
      await new Promise<void>((resolve) => session.barrier.pass(resolve));
      if (wasReady) failures = 0;
      else if (++failures >= MAX_LANE_FAILURES && now() >= this.patientUntil) session.rails.drop(rail, reason);
      else if (rail.isUp) await backOff(FIRST_LANE_PAUSE, failures, this.lifetime);
    }
  }
}
