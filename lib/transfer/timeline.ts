// Where a transfer's time goes. It is followed only while the channel `rdma-verbs:transfer` has a subscriber.
import { diagnostics, nextTick, now } from '../support';

/** One rail's part in a transfer. Its bytes over its milliseconds are its speed. */
export interface RailShare {
  /** Its place in a peer's `stats().rails`. With Mooncake it is that of the other engine's device. */
  index: number;
  /** The local device. TCP has none. */
  device: string | undefined;
  /** What arrived over it. */
  bytes: number;
  /** For how long it had slices of this transfer. */
  milliseconds: number;
}

/** A message of the channel `rdma-verbs:transfer`. The five parts add up to `milliseconds`. */
export interface TransferStats {
  /** The Peer, or Mooncake's Segment. */
  peer: unknown;
  /** Which way the bytes went. */
  direction: 'read' | 'write';
  /** Whether the library made it, for a part of a large value. */
  ofValue: boolean;
  /** How many bytes it was to move. */
  bytes: number;
  /** How many were copied through staging: those of an ordinary Buffer, or of a Memory that could not be pinned. */
  stagedBytes: number;
  /** Why it failed, if it did. */
  error: Error | undefined;
  /** From its start until it settled. */
  milliseconds: number;
  /** Waiting for a chunk of staging, of which the locked-memory limit allows only so many. */
  memoryMilliseconds: number;
  /** Waiting for its memory to be registered, on Node's thread pool. */
  registeringMilliseconds: number;
  /** Waiting behind other transfers to the same peer. */
  queuedMilliseconds: number;
  /** Waiting for the peer's program: for a lane, for a lease, or for its word after a loss. */
  peerMilliseconds: number;
  /** With the devices and the network. */
  movingMilliseconds: number;
  /** How many slices were lost, and posted again. */
  retries: number;
  /** Those that it used. */
  rails: RailShare[];
}

/** What a slice can wait for before it is posted. */
export type Wait = 'memory' | 'registering';

/** A rail, or a pair of cards. */
export interface Way {
  readonly index: number;
  readonly device: { readonly name: string } | undefined;
}

/** Each change first accounts for the time since the last. Slices that are in different states share that equally. */
export class Timeline {
  readonly stats: TransferStats;
  private changedAt = now();
  /** Its slices on each way, and in all. `waiting` are among them. */
  private readonly ways = new Map<number, { share: RailShare; slices: number }>();
  private slices = 0;
  private readonly waiting = { memory: 0, registering: 0 };
  /** Whether it has bytes that only lack a place on a lane. */
  private isQueued = false;
  private blockedBefore: number;

  /** `blockedMilliseconds` tells for how long the peer has left all its transfers without a lane. */
  constructor(
    about: Pick<TransferStats, 'peer' | 'direction' | 'ofValue' | 'bytes'>,
    private readonly blockedMilliseconds: () => number = () => 0,
  ) {
    this.blockedBefore = blockedMilliseconds();
    this.stats = {
      ...about,
      ...{ stagedBytes: 0, error: undefined, milliseconds: 0, memoryMilliseconds: 0, registeringMilliseconds: 0 },
      ...{ queuedMilliseconds: 0, peerMilliseconds: 0, movingMilliseconds: 0, retries: 0, rails: [] },
    };
  }

  noteQueued(isQueued: boolean): void {
    this.account();
    this.isQueued = isQueued;
  }

  noteTakeOff({ index, device }: Way): void {
    this.account();
    const way = this.ways.get(index) ?? {
      share: { index, device: device?.name, bytes: 0, milliseconds: 0 },
      slices: 0,
    };
    this.ways.set(index, way);
    way.slices++;
    this.slices++;
  }

  noteLanding({ index }: Way, arrivedBytes: number): void {
    this.account();
    const way = this.ways.get(index) as { share: RailShare; slices: number };
    way.share.bytes += arrivedBytes;
    way.slices--;
    this.slices--;
  }

  async during<Result>(wait: Wait, step: Promise<Result>): Promise<Result> {
    this.account();
    this.waiting[wait]++;
    try {
      return await step;
    } finally {
      this.account();
      this.waiting[wait]--;
    }
  }

  publish(error: Error | undefined): void {
    this.account();
    const rails = [...this.ways.values()].map(({ share }) => share).sort((a, b) => a.index - b.index);
    // In a tick, since a subscriber may call back into what is half done.
    nextTick(() => diagnostics.transfer.publish({ ...this.stats, error, rails }));
  }

  private account(): void {
    const { stats, slices, waiting } = this;
    const [time, blocked] = [now(), this.blockedMilliseconds()];
    const elapsed = time - this.changedAt;
    const withoutLane = Math.min(blocked - this.blockedBefore, elapsed);
    this.changedAt = time;
    this.blockedBefore = blocked;
    stats.milliseconds += elapsed;
    if (slices === 0) {
      const queued = this.isQueued ? elapsed - withoutLane : 0;
      stats.queuedMilliseconds += queued;
      stats.peerMilliseconds += elapsed - queued;
      return;
    }
    // A slice can wait for several registrations.
    const each = elapsed / Math.max(slices, waiting.memory + waiting.registering);
    stats.memoryMilliseconds += each * waiting.memory;
    stats.registeringMilliseconds += each * waiting.registering;
    stats.movingMilliseconds += each * Math.max(slices - waiting.memory - waiting.registering, 0);
    for (const way of this.ways.values()) if (way.slices > 0) way.share.milliseconds += elapsed;
  }
}
