// A session's links: which one the stream is on, and how closely they are watched.
import type { AsyncResource } from 'node:async_hooks';
import { clearInterval, Deferred, setInterval } from '../../support';
import type { Link } from '../../transport';
import type { Device } from '../../verbs';
import { Cursor, type Inbox, lostError, type Outbox } from '../protocol';
import type { Lane, LaneRail, Lanes } from '../transfers';

/** How long the links of an idle session may be silent before a probe. */
const IDLE_PROBE_DELAY = 60_000;

/** One of a peer's rails, in its `stats()`. */
export interface RailStats {
  /** The local device. TCP has none, and nor has a rail of rdma_cm that has never joined. */
  device: string | undefined;
  /** What it runs on. */
  transport: 'rdma' | 'tcp';
  /** Whether it has a link. A client goes on dialling one that is down. */
  state: 'up' | 'down';
  /** The peer's address on it. */
  remoteAddress: string | undefined;
  /** The bytes that this side's reads have brought over it. */
  bytesRead: number;
  /** The bytes that this side's writes have taken over it. */
  bytesWritten: number;
  /** Why it is down, if that is known. */
  error: Error | undefined;
}

/** A rail for as long as one link lasts. */
export class Rail implements LaneRail {
  readonly lanes = new Set<Lane>();
  readonly cursor = new Cursor();
  readonly device: Device | undefined;
  readonly down = new Deferred();
  isUp = true;

  constructor(
    readonly index: number,
    readonly link: Link,
    readonly counts: RailStats,
  ) {
    this.device = link.device;
  }
}

export interface RailsOwner {
  readonly context: AsyncResource;
  readonly outbox: Outbox;
  readonly inbox: Inbox;
  readonly lanes: Lanes;
  /** Whether anything waits for the peer. */
  readonly isBusy: boolean;
  fail(error: Error): void;
}

export class Rails {
  readonly stats: RailStats[];
  private readonly rails: (Rail | undefined)[] = [];
  private active = false;
  /** Runs only while the session is in use, so that an idle one costs next to nothing. */
  private watch: NodeJS.Timeout | undefined = undefined;
  private ended = false;

  constructor(
    private readonly owner: RailsOwner,
    count: number,
    transport: RailStats['transport'],
    private readonly railTimeout: number,
  ) {
    const unknown = { device: undefined, remoteAddress: undefined, error: undefined };
    const down = { ...unknown, transport, state: 'down', bytesRead: 0, bytesWritten: 0 } as const;
    this.stats = Array.from({ length: count }, () => ({ ...down }));
  }

  /** Those of the rails that are up. */
  get links(): Link[] {
    return this.rails.flatMap((rail) => rail?.link ?? []);
  }

  at(index: number): Rail | undefined {
    return this.rails[index];
  }

  attach(index: number, link: Link): Rail {
    const { outbox } = this.owner;
    const old = this.rails[index];
    const rail = new Rail(index, link, this.stats[index]);
    this.rails[index] = rail;
    if (old !== undefined) this.drop(old, lostError('The peer has replaced the link of a rail.'));
    const remoteAddress = link.remoteCardAddress;
    Object.assign(rail.counts, { device: link.device?.name, state: 'up', remoteAddress, error: undefined });
    if (outbox.link === undefined) outbox.moveTo(link);
    link.attach(this.owner.context, () => this.attend(rail));
    link.notifySoon();
    this.setKeepAlive(rail);
    return rail;
  }

  drop(rail: Rail, reason: Error): void {
    if (!rail.isUp) return;
    const { outbox, lanes } = this.owner;
    this.detach(rail, reason);
    rail.link.abort(reason);
    for (const lane of rail.lanes) lanes.lose(lane, reason);
    const other = this.rails.find((each) => each !== undefined);
    if (other === undefined) this.owner.fail(lossOf(reason));
    else if (outbox.link === rail.link) outbox.moveTo(other.link);
  }

  noteActivity(): void {
    this.active = true;
    if (this.watch !== undefined || this.ended) return;
    this.watch = setInterval(() => this.look(), this.railTimeout).unref();
    this.rails.forEach((rail) => this.setKeepAlive(rail));
  }

  /** In order, what the links have taken still leaves. */
  end(reason: Error, inOrder: boolean): void {
    this.ended = true;
    clearInterval(this.watch);
    for (const rail of this.rails) {
      if (rail === undefined) continue;
      this.detach(rail, reason);
      if (inOrder) rail.link.close();
      else rail.link.abort();
    }
  }

  private detach(rail: Rail, reason: Error): void {
    rail.isUp = false;
    rail.link.detach();
    rail.down.resolve();
    if (this.rails[rail.index] !== rail) return;
    this.rails[rail.index] = undefined;
    Object.assign(rail.counts, { state: 'down', error: reason });
  }

  private attend(rail: Rail): void {
    const { outbox, inbox } = this.owner;
    const { link } = rail;
    outbox.cork();
    try {
      if (link.available > 0) {
        this.noteActivity();
        inbox.readFrom(link, rail.cursor);
      }
    } catch (error) {
      this.owner.fail(error as Error);
    }
    if (link.isDown) this.drop(rail, link.failure as Error);
    outbox.flush();
  }

  private look(): void {
    const { active, owner } = this;
    this.active = false;
    owner.lanes.loseStalled();
    if (active || this.active || owner.isBusy) return;
    clearInterval(this.watch);
    this.watch = undefined;
    this.rails.forEach((rail) => this.setKeepAlive(rail));
    owner.outbox.shrink();
  }

  /** The peer's device answers a probe, whatever its event loop is doing. */
  private setKeepAlive(rail: Rail | undefined): void {
    const quarter = this.railTimeout / 4;
    rail?.link.setKeepAlive(
      true,
      this.watch === undefined ? Math.max(IDLE_PROBE_DELAY, quarter) : quarter,
      3 * quarter,
    );
  }
}

/** A lost peer has one code, however its last rail went. */
function lossOf(reason: Error): Error {
  const { code, message } = reason as NodeJS.ErrnoException;
  return code === 'ERR_RDMA_PROTOCOL' ? reason : lostError(`The peer was lost. ${message}`, reason);
}
