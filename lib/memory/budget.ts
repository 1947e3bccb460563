// The process's one budget of locked memory. The kernel's own count is the measure, so it has every thread's
// registrations and the cards' queues in it. docs/memory.md has the rules.
import { addon } from '../binding';
import { now, RdmaError, sleep } from '../support';
import { type LockedMemory, lockedMemory, MEMLOCK_ADVICE } from '../verbs';
import { shortage, trimAll } from './trimming';

const MIB = 2 ** 20;
export const PAGE_BYTES = 4096;
const MAX_RESERVE_BYTES = 4 * MIB;
/** Without a limit, windows and the like still pin no more than this together. */
const MAX_SPARE_BYTES = 1024 * MIB;

/** For how many milliseconds the kernel's figures are good, with a limit and without. */
const READING_LIFE = 50;
const UNLIMITED_READING_LIFE = 10_000;
/** For so long after a shortage nothing spare is pinned, so that what is given back goes to whoever needs it. */
const SHORTAGE_LIFE = 1500;
/** Other threads hear of a shortage within a second, and a window goes only with its peer's help. */
export const MAX_WAIT_FOR_ROOM = 3000;
export const LOOK_INTERVAL = 20;

export const enum Use {
  /** A window, a landing or a snapshot. These have half the budget together. */
  Spare,
  /** The registration of a Memory, which may take more. */
  Kept,
  /** One of the few chunks of staging that the reserve is for. */
  Reserve,
}

/** Leave to pin some bytes that can be given back. */
export class Claim {
  /** `onRelease` is absent where nothing counts the bytes: without a limit, a Memory's take nothing from anybody. */
  constructor(private onRelease?: () => void) {}

  get isCounted(): boolean {
    return this.onRelease !== undefined;
  }

  /** Once they are unpinned. It does nothing the second time. */
  release(): void {
    this.onRelease?.();
    this.onRelease = undefined;
  }
}

/** By all threads. */
const claimedFor = (use: Use.Spare | Use.Kept): number => addon().addClaimedBytes(use, 0);

/** A range can straddle one page more than its length needs. */
const chargeFor = (bytes: number): number => Math.ceil(bytes / PAGE_BYTES + 1) * PAGE_BYTES;

class PinBudget {
  /** Tests put the stand-in's figures here. */
  readKernel: () => LockedMemory = lockedMemory;
  private limit = Infinity;
  /** The kernel's count at the last reading, and all that was under way then or has been allowed since. */
  private pinned = 0;
  private readingExpires = 0;
  /** The bytes of this thread's registrations that the kernel may not have counted yet. */
  private underWay = 0;
  /** How much of the reserve this thread's staging has. */
  private reserveInUse = 0;
  private shortagesSeen: number | undefined = undefined;
  private shortUntil = 0;

  get limitBytes(): number {
    if (now() >= this.readingExpires) this.read();
    return this.limit;
  }

  /** What only staging may use, so that transfers go on whatever else is pinned. */
  get reserveBytes(): number {
    return Math.min(this.limitBytes / 8, MAX_RESERVE_BYTES);
  }

  /** The most that one window or landing may have. */
  get widestBytes(): number {
    return Math.min(2 ** Math.floor(Math.log2(this.limitBytes / 16)), MIB);
  }

  /** Whether any thread has lately lacked room for something that it needs. */
  get isShort(): boolean {
    if (this.limit === Infinity) return false;
    const shortages = addon().addShortages(0);
    if (shortages !== (this.shortagesSeen ?? shortages)) this.shortUntil = now() + SHORTAGE_LIFE;
    this.shortagesSeen = shortages;
    return now() < this.shortUntil;
  }

  read(): void {
    try {
      const { limitBytes, pinnedBytes } = this.readKernel();
      this.limit = limitBytes;
      this.pinned = pinnedBytes + this.underWay;
    } catch {
      // Without /proc, the kernel's refusals are all that there is to go by.
      this.limit = Infinity;
    }
    this.readingExpires = now() + (this.limit === Infinity ? UNLIMITED_READING_LIFE : READING_LIFE);
  }

  hasRoom(bytes: number, use: Use): boolean {
    const { limitBytes: limit, reserveBytes: reserve } = this;
    if (use === Use.Reserve) return this.pinned + bytes <= limit;
    // As much again as the reserve stays free, so that a new connection seldom has to wait.
    if (this.isShort || this.pinned + chargeFor(bytes) > limit - 2 * reserve) return false;
    return use === Use.Kept || claimedFor(Use.Spare) + bytes <= Math.min(limit / 2, MAX_SPARE_BYTES);
  }

  /** For what work can do without. */
  tryClaim(bytes: number, use: Use): Claim | undefined {
    if (!this.hasRoom(bytes, use)) return undefined;
    this.pinned += chargeFor(bytes);
    if (use === Use.Kept && this.limit === Infinity) return new Claim();
    const count = (change: number): unknown =>
      use === Use.Reserve ? (this.reserveInUse += change) : addon().addClaimedBytes(use, change);
    count(bytes);
    return new Claim(() => count(-bytes));
  }

  /** Keeps a registration in the count until the kernel has it. */
  async whilePinning<Result>(bytes: number, pinning: Result | Promise<Result>): Promise<Result> {
    this.underWay += bytes;
    try {
      return await pinning;
    } finally {
      this.underWay -= bytes;
    }
  }

  /** For a connection or a lease. If there is no room, it has what is spare given back, and waits for that. */
  async pinNeeded<Result>(what: string, bytes: number, pin: () => Result | Promise<Result>): Promise<Result> {
    const charge = chargeFor(bytes);
    const lacking = (): number => this.pinned - this.reserveInUse + charge - (this.limit - this.reserveBytes);
    for (const began = now(); this.limitBytes < Infinity && lacking() > 0;) {
      // This comes before the reading, so that what is given back meanwhile is not missed by both.
      const spareBytes = claimedFor(Use.Spare) + claimedFor(Use.Kept);
      this.read();
      if (lacking() <= 0) break;
      // What is under way is counted twice once the kernel has it, and each spare region may have a page more.
      const mayFit = lacking() <= 1.1 * spareBytes + this.underWay;
      if (!mayFit || now() - began > MAX_WAIT_FOR_ROOM) throw this.errorFor(what, bytes);
      this.reclaim();
      await sleep(LOOK_INTERVAL);
    }
    this.pinned += charge;
    return this.whilePinning(charge, pin());
  }

  /** Has every thread give back what it can. */
  reclaim(): void {
    const hasJustAsked = this.shortUntil - now() > SHORTAGE_LIFE - LOOK_INTERVAL;
    if (hasJustAsked) return;
    this.shortagesSeen = addon().addShortages(1);
    this.shortUntil = now() + SHORTAGE_LIFE;
    trimAll(true);
  }

  errorFor(what: string, bytes: number): RdmaError {
    const { limit, underWay, reserveBytes } = this;
    // The kernel may have counted what is under way, or not yet.
    const pinned = Math.max(this.pinned - underWay, underWay);
    const message =
      `${what} needs about ${bytes} bytes of locked memory, but the limit is ${limit} bytes, of which ${pinned} are ` +
      `pinned already and ${reserveBytes} are kept for staging. ${MEMLOCK_ADVICE}`;
    return new RdmaError('ERR_RDMA_MEMLOCK', message, { limit });
  }
}

export const pinBudget = new PinBudget();
shortage.isOn = () => pinBudget.isShort;

/** Whether the kernel or the device has refused to pin any more. */
export function isLackOfRoom(error: unknown): boolean {
  return ['ERR_RDMA_MEMLOCK', 'ENOMEM'].includes((error as RdmaError).code);
}
