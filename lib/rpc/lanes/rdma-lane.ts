import {
  connect,
  type Connection,
  type ConnectionOptions,
  type ConnectionRequest,
  type DestinationOptions,
} from '../../cm';
import { ignore, markHandled } from '../../support';
import type { MemoryRegion, QueuePair, RegionSlice, RemoteMemory } from '../../verbs';
import type { Domain } from '../memory';
import { protocolError, Right } from '../protocol';
import type { LaneConnection, LaneContext, Stoppable } from './connection';
import { runsOf, type Slice } from './slice';

/** Waits for all before it throws, so that the device is done with each. */
async function allOf(promises: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(promises)) if (result.status === 'rejected') throw result.reason;
}

function connectionOptions({ domain, signal }: LaneContext): ConnectionOptions {
  const { protectionDomain } = domain as Domain;
  // rxe uses up any smaller count on a lossy link. The rail's keep-alives end the wait.
  return { protectionDomain, signal, sendDepth: 128, receiveDepth: 1, maxSegments: 1, retryCount: 7 };
}

/** A lane over a plain connection of rdma_cm, whose request has the opening as its private data. */
export class RdmaLane implements LaneConnection {
  onLost: LaneConnection['onLost'] = ignore;
  readonly readsLate: boolean;
  readonly needsConfirming: boolean;
  readonly scratch: RemoteMemory;
  private readonly queuePair: QueuePair;
  private readonly domain: Domain;
  /** There a write completes once it has left, and may yet be lost, so each slice is confirmed by itself. */
  private readonly iwarp: boolean;
  private readonly pinsEachRead: boolean;
  private readonly scratchRegion: MemoryRegion;
  private readonly landing: RegionSlice;
  private peerScratch!: RemoteMemory;
  private unposted = 0;

  private constructor(
    private readonly connection: Connection,
    context: LaneContext,
  ) {
    const { device, queuePair, protectionDomain } = connection;
    this.queuePair = queuePair;
    this.domain = context.domain as Domain;
    this.readsLate = this.iwarp = device.transport === 'iwarp';
    this.needsConfirming = !this.iwarp;
    this.pinsEachRead = device.quirks.readsNeedRemoteWrite;
    this.scratchRegion = protectionDomain.allocate(2, { remoteRead: true, remoteWrite: this.pinsEachRead });
    this.scratch = this.scratchRegion.remote(0, 1);
    this.landing = this.scratchRegion.slice(1);
    connection.once('close', (error) => this.onLost(error));
  }

  static async dial(destination: DestinationOptions, privateData: Buffer, context: LaneContext): Promise<RdmaLane> {
    return RdmaLane.over(await connect({ ...destination, ...connectionOptions(context), privateData }), context);
  }

  static async accept(request: ConnectionRequest, context: LaneContext): Promise<RdmaLane> {
    return RdmaLane.over(await request.accept(connectionOptions(context)), context);
  }

  private static over(connection: Connection, context: LaneContext): RdmaLane {
    try {
      return new RdmaLane(connection, context);
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  get broken(): boolean {
    return this.queuePair.closed || this.queuePair.state === 'error';
  }

  get hasUnposted(): boolean {
    return this.unposted > 0;
  }

  async begin(peerScratch: RemoteMemory | undefined, first: boolean): Promise<void> {
    if (!peerScratch?.length) throw protocolError('it gave a lane no scratch byte');
    this.peerScratch = peerScratch;
    if (first && this.iwarp) await this.confirm();
  }

  move(slice: Slice, key: RemoteMemory | undefined, transfer: Stoppable): Promise<void> {
    if (this.pinsEachRead && !slice.writes) return this.readIntoOwnPins(slice, key as RemoteMemory, transfer);
    const { region, made } = this.domain.keep(slice.backing);
    if (region !== undefined) return this.post(slice, region, key as RemoteMemory);
    return this.postOnceRegistered(slice, transfer.unlessStopped(made), key as RemoteMemory);
  }

  /** A card answers a read only after it has placed the writes that came before it on the same queue pair. */
  confirm(): Promise<void> {
    return this.queuePair.read(this.landing, this.peerScratch);
  }

  close(): void {
    this.connection.close();
    this.scratchRegion.close();
  }

  private async postOnceRegistered(slice: Slice, made: Promise<MemoryRegion>, key: RemoteMemory): Promise<void> {
    let region;
    this.unposted++;
    try {
      region = await made;
    } finally {
      this.unposted--;
    }
    return this.post(slice, region, key);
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
    return writes && this.iwarp ? allOf([moving, this.confirm()]) : moving;
  }

  /** A read gives the peer the key of its destination, so that key opens nothing else, and not for longer. */
  private readIntoOwnPins(slice: Slice, key: RemoteMemory, transfer: Stoppable): Promise<void> {
    const reads = runsOf(slice).map(async ({ local, remote, length }) => {
      const pin = this.domain.pin({ backing: slice.backing, offset: local, length }, Right.Write);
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
