import { type Domain, isLackOfRoom, type KeptPin, Right, type Staging } from '../memory';
import { allOf, markHandled } from '../support';
import type { MemoryRegion, QueuePair, RemoteMemory } from '../verbs';
import { runsOf, type Slice, type Stoppable } from './slice';
import { StagedSlices } from './staged-slices';

/** Posts slices on one queue pair: from a registration if the budget has room for one, and otherwise through staging. */
export class Poster {
  private readonly staged: StagedSlices;
  /** How many slices wait for their memory to be registered. */
  private unregistered = 0;

  /** `confirm` extends the wait for writes until the device is surely done with their source. */
  constructor(
    private readonly queuePair: QueuePair,
    private readonly domain: Domain,
    staging: Staging,
    private readonly confirm = (writing: Promise<void>): Promise<void> => writing,
  ) {
    this.staged = new StagedSlices(queuePair, staging, confirm);
  }

  get maxMessageBytes(): number {
    return this.queuePair.engine.settings.port.maxMessageBytes;
  }

  /** Whether a slice has yet to be posted in full. */
  get hasUnposted(): boolean {
    return this.unregistered + this.staged.count > 0;
  }

  /** How many slices wait for their memory to be registered or for staging, which is not the peer's fault. */
  get waitingSlices(): number {
    return this.unregistered + this.staged.waiting;
  }

  /** Once this has settled, the slice's local memory is left alone. */
  move(slice: Slice, key: RemoteMemory, transfer: Stoppable): Promise<void> {
    const { backing, writes } = slice;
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

  private async postOnceRegistered(slice: Slice, kept: KeptPin, key: RemoteMemory, transfer: Stoppable): Promise<void> {
    let region;
    this.unregistered++;
    try {
      region = await transfer.unlessStopped(kept.pin.made, 'registering');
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
    return writes ? this.confirm(moving) : moving;
  }

  /** For a dma-buf. The key that the peer gets opens nothing else, and not for longer. */
  private readIntoOwnPins(slice: Slice, key: RemoteMemory, transfer: Stoppable): Promise<void> {
    const reads = runsOf(slice).map(async ({ local, remote, length }) => {
      const pin = this.domain.pin({ backing: slice.backing, offset: local, length }, Right.Write, false);
      const region = await transfer.unlessStopped(pin.made, 'registering').catch((error: Error) => {
        // The peer has not been given its key, so nobody need wait until it is closed.
        markHandled(pin.close());
        throw error;
      });
      try {
        await this.queuePair.read(region, key.slice(remote));
      } finally {
        await pin.close().catch((error: Error) => {
          // A key that the driver would not take back is of no use without the queue pair.
          this.queuePair.close();
          throw error;
        });
      }
    });
    return allOf(reads);
  }
}
