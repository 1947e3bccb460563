import type { Connection } from '../../cm';
import type { MemoryRegion, QueuePair, RegionSlice, RemoteMemory } from '../../verbs';
import type { Domain } from '../memory';
import { Right, violation } from '../protocol';
import { runsOf, type Slice } from './slice';
import type { Channel, Site } from './types';

/** Waits for all before it throws, so that the device is done with each. */
async function allOf(promises: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(promises)) if (result.status === 'rejected') throw result.reason;
}

/** A lane's queue pair. */
export class RdmaChannel implements Channel {
  onLost: Channel['onLost'] = () => {};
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
    site: Site,
  ) {
    const { device, queuePair, protectionDomain } = connection;
    this.queuePair = queuePair;
    this.domain = site.domain as Domain;
    this.readsLate = this.iwarp = device.transport === 'iwarp';
    this.needsConfirming = !this.iwarp;
    this.pinsEachRead = device.quirks.readsNeedRemoteWrite;
    this.scratchRegion = protectionDomain.allocate(2, { remoteRead: true, remoteWrite: this.pinsEachRead });
    this.scratch = this.scratchRegion.remote(0, 1);
    this.landing = this.scratchRegion.slice(1);
    connection.once('close', (error) => this.onLost(error));
  }

  static over(connection: Connection, site: Site): RdmaChannel {
    try {
      return new RdmaChannel(connection, site);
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
    if (!peerScratch?.length) throw violation('it gave a lane no scratch byte');
    this.peerScratch = peerScratch;
    if (first && this.iwarp) await this.confirm();
  }

  move(slice: Slice, key: RemoteMemory | undefined): Promise<void> {
    if (this.pinsEachRead && !slice.writes) return this.readIntoOwnPins(slice, key as RemoteMemory);
    const { region, made } = this.domain.keep(slice.backing);
    if (region !== undefined) return this.post(slice, region, key as RemoteMemory);
    return this.postOnceRegistered(slice, made, key as RemoteMemory);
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
  private readIntoOwnPins(slice: Slice, key: RemoteMemory): Promise<void> {
    const reads = runsOf(slice).map(async ({ local, remote, length }) => {
      const pin = this.domain.pin({ backing: slice.backing, offset: local, length }, Right.Write);
      try {
        await this.queuePair.read(await pin.made, key.slice(remote));
      } finally {
        await pin.close().catch((error) => (this.close(), Promise.reject(error)));
      }
    });
    return allOf(reads);
  }
}
