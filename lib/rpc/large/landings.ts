// The places to which a peer writes the attachments of its large messages.
import {
  Backing,
  ownSource,
  pagesSource,
  pinBudget,
  type Source,
  startTrimming,
  stopTrimming,
  type Trimmable,
  Use,
} from '../../memory';
import { Limit } from '../protocol';
import type { Lender, Loan } from '../transfers';

const LEAST_LANDING_BYTES = 64 * 1024;
const TCP_LANDING_BYTES = 2 ** 20;
const MAX_DIRECT_BYTES = 64 * 2 ** 20;

/** Pages of its own, which were zeros at first, and which no other peer ever gets. */
export class Landing {
  isIdle = false;
  wasUsed = true;

  constructor(
    readonly loan: Loan,
    readonly buffer: Buffer,
  ) {}
}

export interface LandingsOwner {
  readonly lender: Lender;
  readonly ended: boolean;
  /** On how many devices a lease may be registered. With TCP it is 0. */
  readonly deviceCount: number;
  /** Whether a peer's write can outlast its lease, as on Soft-iWARP. */
  readonly writesLate: boolean;
}

/** One session's. None is needed, so each method gives nothing where the budget has no room. */
export class Landings implements Trimmable {
  private readonly all = new Set<Landing>();
  private readonly directLoans = new Set<Loan>();

  constructor(private readonly owner: LandingsOwner) {}

  takeIdle(): Landing | undefined {
    const landing = [...this.all].find(({ isIdle, loan }) => isIdle && loan.state === 'open');
    return landing && Object.assign(landing, { isIdle: false, wasUsed: true });
  }

  async open(): Promise<Landing | undefined> {
    const { deviceCount } = this.owner;
    let bytes = deviceCount === 0 ? TCP_LANDING_BYTES : pinBudget.widestBytes;
    while (bytes >= LEAST_LANDING_BYTES && !this.hasRoom(bytes)) bytes /= 2;
    if (bytes < LEAST_LANDING_BYTES) return undefined;
    const loan = await this.lend(bytes, () => pagesSource(bytes));
    if (loan === undefined) return undefined;
    const landing = new Landing(loan, loan.part.backing.source.buffer as Buffer);
    this.track(this.all, landing, loan);
    return landing;
  }

  /** How much of an attachment can be lent as it is, or 0. */
  directBytesOf(length: number): number {
    const { deviceCount, writesLate } = this.owner;
    if (length < Limit.DirectBytes || writesLate) return 0;
    const bytes = Math.floor(
      Math.min(length, MAX_DIRECT_BYTES, deviceCount === 0 ? Infinity : pinBudget.limitBytes / 8),
    );
    return bytes >= Limit.DirectBytes && this.hasRoom(bytes) ? bytes : 0;
  }

  /** No user's code may see the bytes before the lease has ended. */
  async lendDirectly(bytes: Buffer): Promise<Loan | undefined> {
    const loan = await this.lend(bytes.length, () => ownSource(bytes));
    if (loan !== undefined) this.track(this.directLoans, loan, loan);
    return loan;
  }

  trim(isShort: boolean): void {
    for (const landing of this.all) {
      if (landing.isIdle && (isShort || !landing.wasUsed)) void this.owner.lender.endAtOnce(landing.loan);
      else if (isShort && this.owner.deviceCount > 0) void landing.loan.stop();
      landing.wasUsed = !landing.isIdle;
    }
    if (isShort && this.owner.deviceCount > 0) for (const loan of this.directLoans) void loan.stop();
  }

  /** Keeps an item in its set until its loan has ended. */
  private track<Item>(set: Set<Item>, item: Item, loan: Loan): void {
    set.add(item);
    startTrimming(this);
    void loan.ended.promise.then(() => {
      set.delete(item);
      if (this.all.size + this.directLoans.size === 0) stopTrimming(this);
    });
  }

  private hasRoom(bytes: number): boolean {
    const { deviceCount } = this.owner;
    return deviceCount === 0 || pinBudget.hasRoom(bytes * deviceCount, Use.Spare);
  }

  private async lend(length: number, makeSource: () => Source): Promise<Loan | undefined> {
    const { deviceCount, ended, lender } = this.owner;
    if (ended) return undefined;
    const claim = deviceCount === 0 ? undefined : pinBudget.tryClaim(length * deviceCount, Use.Spare);
    if (deviceCount > 0 && claim === undefined) return undefined;
    try {
      const loan = await lender.lendOwn({ backing: new Backing(makeSource()), offset: 0, length });
      void loan.ended.promise.then(() => claim?.release());
      return loan;
    } catch {
      claim?.release();
      return undefined;
    }
  }
}
