// Bounds what the calls of a whole server, or of one client or pool, hold in memory.
import { clearInterval, nextTick, Queue, type QueueItem, RdmaError, setInterval } from '../../support';
import { Limit } from '../protocol';

/** While memory is short, a peer is closed once so many checks in a row, 2 seconds, have found that it took nothing. */
const STALLED_CHECKS = 4;
const CHECK_INTERVAL = 500;

/** A message that waits for room. */
export interface Claim extends QueueItem {
  readonly bytes: number;
  readonly depth: number;
  /** It has been admitted. This comes in a tick of its own. */
  onAdmitted(): void;
}

/** A server's session. */
export interface Holder {
  /** The bytes that are held only because its peer has not taken them, or has not sent the rest of them. */
  readonly heldBytes: number;
  /** It changes whenever its peer does either. */
  readonly progress: number;
  fail(error: Error): void;
}

/**
 * What a peer sends is admitted before it is gathered, and only up to three quarters of the limit. What this side sends
 * cannot be refused once a handler has run, so it is only counted.
 */
export class Budget {
  used = 0;
  /** Each with the progress that it had at the last check, and for how many checks that has been so. */
  private readonly holders = new Map<Holder, { progress: number; checks: number }>();
  /** For each depth, how many messages are admitted. A call's input counts one deeper than the call. */
  private readonly admitted = Array<number>(Limit.Depth + 2).fill(0);
  /** For each depth, those that wait. `waitingCount` is their total. */
  private readonly waiting = this.admitted.map(() => new Queue<Claim>());
  private waitingCount = 0;
  private wakeIsDue = false;
  /** Runs only while memory is short. */
  private checking: NodeJS.Timeout | undefined = undefined;

  constructor(readonly limit: number) {}

  private get isShort(): boolean {
    return this.waitingCount > 0 || this.used > this.limit;
  }

  join(holder: Holder): void {
    this.holders.set(holder, { progress: -1, checks: 0 });
  }

  leave(holder: Holder): void {
    this.holders.delete(holder);
  }

  add(bytes: number): void {
    this.used += bytes;
    if (this.used > this.limit) this.startChecking();
  }

  remove(bytes: number): void {
    this.used -= bytes;
    if (this.waitingCount > 0) this.wakeSoon();
  }

  /** Admits a message if there is room, and none of its depth waits. */
  tryAdmit(bytes: number, depth: number): boolean {
    if (this.waiting[depth].size > 0 || !this.fits(bytes, depth)) return false;
    this.admitted[depth]++;
    this.used += bytes;
    return true;
  }

  /** For what work can do without, which may take half the limit. */
  tryAdd(bytes: number): boolean {
    if (2 * (this.used + bytes) > this.limit) return false;
    this.used += bytes;
    return true;
  }

  /** For one that was admitted. */
  release(bytes: number, depth: number): void {
    this.admitted[depth]--;
    this.remove(bytes);
  }

  wait(claim: Claim): void {
    if (claim.queue !== undefined) return;
    this.waiting[claim.depth].add(claim);
    this.waitingCount++;
    this.startChecking();
  }

  stopWaiting(claim: Claim): void {
    if (!this.waiting[claim.depth].remove(claim)) return;
    this.waitingCount--;
    this.wakeSoon();
  }

  private fits(bytes: number, depth: number): boolean {
    const { used, limit } = this;
    // The second lets in a message that is too large ever to fit beside others.
    if (4 * (used + bytes) <= 3 * limit || 4 * used <= limit) return true;
    // Handlers that wait for nested calls could hold all the room, and neither would ever finish. So each depth may
    // always have one message. The deepest then finishes, and after it the one above.
    return depth > 0 && this.admitted[depth] === 0;
  }

  private wakeSoon(): void {
    if (this.wakeIsDue) return;
    this.wakeIsDue = true;
    nextTick(() => this.wake());
  }

  /** The deepest go first, since the others may be waiting for them. */
  private wake(): void {
    this.wakeIsDue = false;
    for (const queue of this.waiting.toReversed()) {
      while (queue.first !== undefined && this.fits(queue.first.bytes, queue.first.depth)) {
        const claim = queue.take() as Claim;
        this.waitingCount--;
        this.admitted[claim.depth]++;
        this.used += claim.bytes;
        claim.onAdmitted();
      }
    }
  }

  private startChecking(): void {
    if (this.checking !== undefined || this.holders.size === 0) return;
    for (const holder of this.holders.keys()) this.join(holder);
    this.checking = setInterval(() => this.check(), CHECK_INTERVAL).unref();
  }

  /** Closes stalled peers, the one that holds most first, until memory is no longer short. */
  private check(): void {
    const stalled = [];
    for (const [holder, seen] of this.holders) {
      const { progress, heldBytes } = holder;
      seen.checks = progress === seen.progress && heldBytes > 0 ? seen.checks + 1 : 0;
      seen.progress = progress;
      if (seen.checks >= STALLED_CHECKS) stalled.push({ holder, heldBytes });
    }
    const message = `The peer has taken nothing for 2 seconds, while the server is short of maxBufferedBytes, which is ${this.limit}.`;
    for (const { holder } of stalled.sort((a, b) => b.heldBytes - a.heldBytes)) {
      if (!this.isShort) break;
      holder.fail(new RdmaError('ERR_RDMA_LIMIT', message, { limit: this.limit }));
      this.wake();
    }
    if (this.isShort) return;
    clearInterval(this.checking);
    this.checking = undefined;
  }
}
