import { ignore } from '../support';
import type { MemoryRegion } from '../verbs';
import type { Backing, RegistrationHolder } from './backing';
import type { Claim } from './budget';
import { startTrimming, stopTrimming, type Trimmable } from './trimming';

/** A registration, from the moment that it is asked for. */
export class Pin {
  /** Set once it is made. */
  region: MemoryRegion | undefined = undefined;
  readonly made: Promise<MemoryRegion>;
  private closing: Promise<void> | undefined = undefined;

  /** `onGone` is called once it has been closed, or has failed to come about. */
  constructor(
    making: Promise<MemoryRegion>,
    private readonly onGone: () => void,
  ) {
    this.made = making.then((region) => (this.region = region));
    this.made.catch(onGone);
  }

  /** Resolves once its key is dead, or has failed to come about. It rejects if the driver refuses. */
  close(): Promise<void> {
    const closeRegion = (region: MemoryRegion): Promise<void> => region.closeAsync().finally(this.onGone);
    return (this.closing ??= this.made.then(closeRegion, ignore));
  }
}

/** The registration of a whole backing, which stays for later work. One that has a claim can be given back. */
export class KeptPin implements RegistrationHolder, Trimmable {
  /** How many slices are using it. */
  private users = 0;
  private wasUsed = true;
  /** No new slice gets it, and it closes after the last. */
  private isLeaving = false;

  /** `forget` has its domain hand it out no more. */
  constructor(
    readonly backing: Backing,
    readonly pin: Pin,
    private readonly claim: Claim | undefined,
    private readonly forget: () => void,
  ) {
    backing.holders.add(this);
    pin.made.catch(() => this.release());
    if (claim?.isCounted) startTrimming(this);
  }

  /** Keeps it open until the work has settled. */
  holdFor(work: Promise<unknown>): void {
    this.users++;
    this.wasUsed = true;
    work.then(this.letGo, this.letGo);
  }

  trim(isShort: boolean): void {
    const isIdle = this.backing.isSnapshot && !this.wasUsed && this.users === 0;
    this.wasUsed = false;
    if (!isShort && !isIdle) return;
    this.leave();
    if (this.users === 0) void this.release();
  }

  /** It never rejects. */
  async release(): Promise<void> {
    this.leave();
    await this.pin.close().catch(ignore);
    this.claim?.release();
    this.backing.holders.delete(this);
  }

  private leave(): void {
    if (this.isLeaving) return;
    this.isLeaving = true;
    stopTrimming(this);
    this.forget();
  }

  private readonly letGo = (): void => {
    this.users--;
    if (this.isLeaving && this.users === 0) void this.release();
  };
}
