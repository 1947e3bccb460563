// Bytes that cannot be registered where they are get copied through chunks that are. A chunk is held only while a device
// works on it, never while a peer's program is waited for, so whoever waits for one gets it soon.
import { clearTimeout, Deferred, ignore, now, Queue, type QueueItem, setTimeout } from '../support';
import type { ProtectionDomain } from '../verbs';
import { LOOK_INTERVAL, MAX_WAIT_FOR_ROOM, pinBudget, Use } from './budget';
import { type Chunk, chunks, LEAST_CHUNK_BYTES } from './chunks';

export class ChunkRequest extends Deferred<Chunk> implements QueueItem {
  queue?: object;

  constructor(readonly domain: ProtectionDomain) {
    super();
  }
}

/** Those that wait and hold no chunk, and those that wait for a further one. Each gets one chunk at its turn. */
const emptyHanded = new Queue<Staging>();
const wantingMore = new Queue<Staging>();
/** Present while some wait and no chunk is left to come back. */
let retry: { timer: NodeJS.Timeout; began: number } | undefined;

/** One peer's use of the thread's chunks. Only its first may be from the reserve, so one that stalls stops no other. */
export class Staging implements QueueItem {
  queue?: object;
  private held = 0;
  private readonly requests = new Queue<ChunkRequest>();

  private static serve(): void {
    const began = retry?.began ?? now();
    clearTimeout(retry?.timer);
    retry = undefined;
    while ((emptyHanded.first ?? wantingMore.first)?.serveNext(began));
  }

  /** The chunk must be given back. If it is no longer wanted, the request must be withdrawn. */
  request(domain: ProtectionDomain): ChunkRequest {
    const request = new ChunkRequest(domain);
    this.requests.add(request);
    if (this.queue === undefined) this.lineUp();
    Staging.serve();
    return request;
  }

  withdraw(request: ChunkRequest): void {
    if (!this.requests.remove(request)) return void request.promise.then((chunk) => this.giveBack(chunk, true), ignore);
    if (this.requests.size === 0) this.lineUp();
    Staging.serve();
  }

  giveBack(chunk: Chunk, isReusable: boolean): void {
    chunks.giveBack(chunk, isReusable);
    this.held--;
    if (this.held === 0) this.lineUp();
    Staging.serve();
  }

  private lineUp(): void {
    (this.queue as Queue<Staging> | undefined)?.remove(this);
    if (this.requests.size > 0) (this.held === 0 ? emptyHanded : wantingMore).add(this);
  }

  /** Returns whether its first request is settled. */
  private serveNext(began: number): boolean {
    const request = this.requests.first as ChunkRequest;
    try {
      const chunk =
        (this.held === 0 ? chunks.take(request.domain, Use.Reserve) : undefined) ??
        chunks.take(request.domain, Use.Spare);
      if (chunk === undefined) {
        if (chunks.count === 0) this.waitForRoom(began);
        return false;
      }
      this.held++;
      chunk.handTo(this);
      request.resolve(chunk);
    } catch (error) {
      request.reject(error as Error);
    }
    this.requests.take();
    this.lineUp();
    return true;
  }

  /** Only the user's own registrations, or other threads, can have taken the reserve. */
  private waitForRoom(began: number): void {
    if (now() - began > MAX_WAIT_FOR_ROOM) throw pinBudget.errorFor('A transfer', LEAST_CHUNK_BYTES);
    pinBudget.reclaim();
    retry = { timer: setTimeout(Staging.serve, LOOK_INTERVAL), began };
  }
}
