import type { Chunk, Staging } from '../memory';
import { allOf } from '../support';
import type { QueuePair, RemoteMemory } from '../verbs';
import { type Run, runsOf, type Slice, stepsOf, type Stoppable } from './slice';

/** Moves a lane's slices by way of staging, in as many steps as its chunks need. */
export class StagedSlices {
  /** How many are under way, and how many of those have no chunk yet. */
  count = 0;
  waiting = 0;

  /** `confirm` extends the wait for writes until the device is surely done with their source. */
  constructor(
    private readonly queuePair: QueuePair,
    private readonly staging: Staging,
    private readonly confirm: (writing: Promise<void>) => Promise<void>,
  ) {}

  async move(slice: Slice, key: RemoteMemory, transfer: Stoppable): Promise<void> {
    let chunk;
    let isWhole = false;
    this.count++;
    try {
      chunk = await this.takeChunk(transfer);
      for (const runs of stepsOf(runsOf(slice), chunk.region.length)) {
        if (transfer.error !== undefined) throw transfer.error;
        chunk.noteUse(Math.min(slice.bytes, chunk.region.length));
        await (slice.writes ? this.write(slice, runs, chunk, key, transfer) : this.read(slice, runs, chunk, key));
      }
      isWhole = true;
      if (transfer.timeline !== undefined) transfer.timeline.stats.stagedBytes += slice.bytes;
    } finally {
      this.count--;
      if (chunk !== undefined) this.staging.giveBack(chunk, isWhole);
    }
  }

  private async takeChunk(transfer: Stoppable): Promise<Chunk> {
    const request = this.staging.request(this.queuePair.protectionDomain);
    if (request.queue === undefined) return request.promise;
    this.waiting++;
    try {
      return await transfer.unlessStopped(request.promise, 'memory');
    } catch (error) {
      this.staging.withdraw(request);
      throw error;
    } finally {
      this.waiting--;
    }
  }

  /** Only the bytes that were just copied in are sent. */
  private async write(
    { backing }: Slice,
    runs: Run[],
    chunk: Chunk,
    key: RemoteMemory,
    transfer: Stoppable,
  ): Promise<void> {
    const reading = backing.gather(runs, chunk.region.buffer);
    if (reading !== undefined) await transfer.unlessStopped(reading);
    await this.confirm(this.post('write', runs, chunk, key));
  }

  /** Only the bytes of reads that have succeeded are copied out. */
  private async read({ backing }: Slice, runs: Run[], chunk: Chunk, key: RemoteMemory): Promise<void> {
    await this.post('read', runs, chunk, key);
    backing.scatter(runs, chunk.region.buffer);
  }

  private post(way: 'read' | 'write', runs: Run[], { region }: Chunk, key: RemoteMemory): Promise<void> {
    let end = 0;
    const moves = runs.map(({ remote, length }) => {
      end += length;
      return this.queuePair[way](region.slice(end - length, end), key.slice(remote));
    });
    return moves.length === 1 ? moves[0] : allOf(moves);
  }
}
