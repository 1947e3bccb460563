import type { ConnectionOptions } from '../../cm';
import { type Domain, isLackOfRoom, type KeptPin, Right } from '../../memory';
import { allOf, ignore, markHandled } from '../../support';
import type { Carrier, CarrierRequest } from '../../transport';
import type { MemoryRegion, QueuePair, RegionSlice, RemoteMemory } from '../../verbs';
import { protocolError } from '../protocol';
import type { LaneConnection, LaneContext, Stoppable } from './connection';
import { runsOf, type Slice } from './slice';
import { StagedSlices } from './staged-slices';

function connectionOptions({ domain, signal, posts }: LaneContext): ConnectionOptions {
  const { protectionDomain } = domain as Domain;
  // rxe uses up any smaller count on a lossy link. The rail's keep-alives end the wait.
  return { protectionDomain, signal, sendDepth: posts ? 128 : 1, receiveDepth: 1, maxSegments: 1, retryCount: 7 };
}

/**
 * A lane over a queue pair of its own, whose request has the opening as its private data. Only one side posts on it.
 * That side's queue pair is in a domain where the peer can reach nothing, and the other's where its leases are.
 */
export class RdmaLane implements LaneConnection {
  onLost: LaneConnection['onLost'] = ignore;
  readonly readsLate: boolean;
  readonly needsConfirming: boolean;
  readonly scratch: RemoteMemory | undefined;
  private readonly queuePair: QueuePair;
  private readonly domain: Domain;
  private readonly posts: boolean;
  /** There a write completes once it has left, and may yet be lost, so each slice is confirmed by itself. */
  private readonly iwarp: boolean;
  private readonly landing: RegionSlice;
  private readonly staged: StagedSlices;
  /** On iWARP the side that dialled must be the first to send. This is the server's wait for that, where it posts. */
  private readonly greeting: Promise<unknown> | undefined = undefined;
  private peerScratch!: RemoteMemory;
  /** How many slices wait for their memory to be registered. */
  private unregistered = 0;

  private constructor(
    private readonly connection: Carrier,
    context: LaneContext,
    private readonly hasDialled: boolean,
  ) {
    const { device, queuePair } = connection;
    this.queuePair = queuePair;
    this.domain = context.domain as Domain;
    this.posts = context.posts;
    this.readsLate = this.iwarp = device.transport === 'iwarp';
    this.needsConfirming = !this.iwarp;
    this.scratch = this.posts ? undefined : this.domain.scratch.remote(0, 1);
    this.landing = this.domain.scratch.slice(1);
    this.staged = new StagedSlices(queuePair, context.staging, (writing) => this.confirmOnIwarp(writing));
    if (this.iwarp && this.posts && !hasDialled) {
      this.greeting = queuePair.receive(this.landing);
      markHandled(this.greeting);
    }
    connection.once('close', (error) => this.onLost(error));
  }

  static async dial(
    connect: (options: ConnectionOptions) => Promise<Carrier>,
    privateData: Buffer,
    context: LaneContext,
  ): Promise<RdmaLane> {
    return RdmaLane.over(await connect({ ...connectionOptions(context), privateData }), context, true);
  }

  static async accept(request: CarrierRequest, context: LaneContext): Promise<RdmaLane> {
    return RdmaLane.over(await request.accept(connectionOptions(context)), context, false);
  }

  private static over(connection: Carrier, context: LaneContext, hasDialled: boolean): RdmaLane {
    try {
      return new RdmaLane(connection, context, hasDialled);
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  get broken(): boolean {
    return this.queuePair.closed || this.queuePair.state === 'error';
  }

  get hasUnposted(): boolean {
    return this.unregistered + this.staged.count > 0;
  }

  get waitingSlices(): number {
    return this.unregistered + this.staged.waiting;
  }

  async begin(peerScratch: RemoteMemory | undefined): Promise<void> {
    if (this.posts) {
      if (!peerScratch?.length) throw protocolError('it gave a lane no scratch byte');
      this.peerScratch = peerScratch;
    }
    if (!this.iwarp) return;
    if (this.hasDialled) await (this.posts ? this.confirm() : this.queuePair.send(this.landing));
    else await this.greeting;
  }

  move(slice: Slice, peerKey: RemoteMemory | undefined, transfer: Stoppable): Promise<void> {
    const { backing, writes } = slice;
    const key = peerKey as RemoteMemory;
    // Such a read gives the peer the key of its destination, so that is never the user's memory if a copy can help it.
    const opensDestination = !writes && this.domain.readsNeedRemoteWrite;
    if (opensDestination && !backing.isInHostMemory) return this.readIntoOwnPins(slice, key, transfer);
    const kept = opensDestination ? undefined : this.domain.keep(backing);
    if (kept === undefined) return this.staged.move(slice, key, transfer);
    const { region } = kept.pin;
    const moving =
      region === undefined ? this.postOnceRegistered(slice, kept, key, transfer) : this.post(slice, region, key);
    kept.holdFor(moving);
    return moving;
  }

  /** A card answers a read only after it has placed the writes that came before it on the same queue pair. */
  confirm(): Promise<void> {
    return this.queuePair.read(this.landing, this.peerScratch);
  }

  close(): void {
    this.connection.close();
  }

  private confirmOnIwarp(writing: Promise<void>): Promise<void> {
    return this.iwarp ? allOf([writing, this.confirm()]) : writing;
  }

  private async postOnceRegistered(slice: Slice, kept: KeptPin, key: RemoteMemory, transfer: Stoppable): Promise<void> {
    let region;
    this.unregistered++;
    try {
      region = await transfer.unlessStopped(kept.pin.made);
    } catch (error) {
      if (!isLackOfRoom(error) || !slice.backing.isInHostMemory) throw error;
    } finally {
      this.unregistered--;
    }
    return region === undefined ? this.staged.move(slice, key, transfer) : this.post(slice, region, key);
  }

  private post(slice: Slice, region: MemoryRegion, key: RemoteMemory): Promise<void> {
    const { writes, localStart, remoteStart, blockBytes, localBlocks, remoteBlocks } = slice;
    const { queuePair } = this;
    const remote = remoteStart === 0 ? key : key.slice(remoteStart);
    let moving;
    if (localBlocks === undefined || remoteBlocks === undefined) {
      moving = queuePair[writes ? 'write' : 'read'](region.slice(localStart, localStart + blockBytes), remote);
    } else {
      const blocks = { blockBytes, localBlocks, remoteBlocks };
      moving = queuePair[writes ? 'writeBlocks' : 'readBlocks'](region.slice(localStart), remote, blocks);
    }
    return writes ? this.confirmOnIwarp(moving) : moving;
  }

  /** For a dma-buf. The key that the peer gets opens nothing else, and not for longer. */
  private readIntoOwnPins(slice: Slice, key: RemoteMemory, transfer: Stoppable): Promise<void> {
    const reads = runsOf(slice).map(async ({ local, remote, length }) => {
      const pin = this.domain.pin({ backing: slice.backing, offset: local, length }, Right.Write, false);
      const region = await transfer.unlessStopped(pin.made).catch((error: Error) => {
        // The peer has not been given its key, so nobody need wait until it is closed.
        markHandled(pin.close());
        throw error;
      });
      try {
        await this.queuePair.read(region, key.slice(remote));
      } finally {
        await pin.close().catch((error: Error) => {
          // A key that the driver would not take back is of no use without the lane.
          this.close();
          throw error;
        });
      }
    });
    return allOf(reads);
  }
}
