// This side's leases. docs/rpc-protocol.md says why nothing gets through one that has ended.
import { randomInt } from 'node:crypto';
import { clearTimeout, setTimeout } from '../../support';
import type { RemoteMemory } from '../../verbs';
import { Domain, type Grant, type Part, type User } from '../memory';
import { encodeNumbers, Frame, leaseEndedError, Limit, limitError } from '../protocol';
import type { Outbox } from '../stream';
import { Deferred } from '../waiting';

export interface LenderSettings {
  maxLeases: number;
  maxLentBytes: number;
  revokeTimeout: number;
  trustPeers: boolean;
}

export interface LenderOwner {
  /** Gives the way to close the lanes that the peer may be using by now. */
  prepareCut(): () => void;
  fail(error: Error): void;
}

/** One of the session's domains. */
export interface Place {
  readonly number: number;
  readonly deviceName: string;
  readonly domain: Domain;
  /** Resolves once the peer has been sent the key of every open lease. */
  covered: Promise<unknown>;
}

/** A random start keeps a token of another process, or of this one before it restarted, from naming a lease. */
let nextId = randomInt(2 ** 48 - 1);

export class Loan implements User {
  readonly id = nextId++;
  state: 'opening' | 'open' | 'draining' | 'closing' = 'opening';
  readonly grants = new Map<Place, Grant>();
  readonly ended = new Deferred();
  /** First for its timeout, and then for the peer to drain. */
  timer: NodeJS.Timeout | undefined = undefined;
  reason: Error | undefined = undefined;

  constructor(
    private readonly lender: Lender,
    readonly part: Part,
    readonly rights: number,
  ) {}

  stop(reason?: Error): Promise<void> {
    this.reason ??= reason;
    this.lender.revoke(this);
    return this.ended.promise;
  }
}

export class Lender {
  lentBytes = 0;
  draining = 0;
  /** Each counts against the limits until its registrations are closed. */
  readonly loans = new Map<number, Loan>();
  private readonly places = new Set<Place>();
  private readonly leaving = new Set<Promise<void>>();

  constructor(
    private readonly outbox: Outbox,
    private readonly settings: LenderSettings,
    private readonly owner: LenderOwner,
  ) {}

  async lend(part: Part, rights: number, timeout: number | undefined): Promise<Loan> {
    const { maxLeases, maxLentBytes } = this.settings;
    if (this.loans.size >= maxLeases) throw limitError('Another lease to this peer', 'maxLeases', maxLeases);
    if (this.lentBytes + part.length > maxLentBytes) {
      throw limitError(`Lending this peer ${part.length} more bytes`, 'maxLentBytes', maxLentBytes);
    }
    const loan = new Loan(this, part, rights);
    this.loans.set(loan.id, loan);
    this.lentBytes += part.length;
    part.backing.users.add(loan);
    const keys = new Map<Place, RemoteMemory | undefined>();
    try {
      // A rail may join meanwhile. Nothing waits between the last look at the domains and the announcement.
      for (
        let missing;
        loan.state === 'opening' && (missing = this.openPlaces().filter((it) => !keys.has(it))).length;
      ) {
        await Promise.all(missing.map(async (place) => keys.set(place, await this.grant(loan, place))));
      }
      if (loan.state !== 'opening') throw loan.reason ?? leaseEndedError();
    } catch (error) {
      await loan.stop();
      throw loan.reason ?? error;
    }
    loan.state = 'open';
    this.outbox.send(Frame.Lease, rights, encodeNumbers(loan.id, part.length));
    for (const [place, key] of keys) this.sendKey(loan, place, key);
    if (timeout !== undefined) loan.timer = setTimeout(() => this.revoke(loan), timeout).unref();
    return loan;
  }

  revoke(loan: Loan): void {
    if (loan.state === 'opening') void this.close(loan);
    if (loan.state !== 'open') return;
    loan.state = 'draining';
    this.draining++;
    this.outbox.send(Frame.Revoke, 0, encodeNumbers(loan.id));
    clearTimeout(loan.timer);
    const cut = this.owner.prepareCut();
    loan.timer = setTimeout(() => {
      cut();
      void this.close(loan);
    }, this.settings.revokeTimeout);
  }

  acceptDrained(id: number): void {
    const loan = this.loans.get(id);
    if (loan?.state === 'draining') void this.close(loan);
  }

  find(id: number, right: number): Part | undefined {
    const loan = this.loans.get(id);
    return (loan?.state === 'open' || loan?.state === 'draining') && loan.rights & right ? loan.part : undefined;
  }

  /** The session's domain on a device. */
  placeOn(deviceName: string): Place {
    const places = this.openPlaces();
    const known = places.find((place) => place.deviceName === deviceName);
    if (known !== undefined) return known;
    let number = 0;
    while (places.some((place) => place.number === number)) number++;
    if (number >= Limit.Domains) throw limitError('Another device', "the limit on a peer's devices", Limit.Domains);
    const domain = Domain.on(deviceName, this.settings.trustPeers);
    const place: Place = { number, deviceName, domain, covered: Promise.resolve() };
    this.places.add(place);
    const open = [...this.loans.values()].filter(({ state }) => state === 'open');
    place.covered = Promise.all(open.map(async (loan) => this.sendKey(loan, place, await this.grant(loan, place))));
    // No lane has begun in it, and the next attempt starts afresh.
    place.covered.catch(() => this.leave(place));
    return place;
  }

  /** The lanes must be closed. It resolves once nothing of the session is registered. */
  async end(reason: Error): Promise<void> {
    const loans = [...this.loans.values()];
    for (const loan of loans) loan.reason ??= reason;
    await Promise.all(loans.map((loan) => this.close(loan)));
    for (const place of this.places) this.leave(place);
    await Promise.all(this.leaving);
  }

  /** A domain closes when its device is removed. */
  private openPlaces(): Place[] {
    for (const place of this.places) if (place.domain.protectionDomain.closed) this.leave(place);
    return [...this.places];
  }

  private leave(place: Place): void {
    if (!this.places.delete(place)) return;
    const leaving: Promise<void> = place.domain.leave().finally(() => this.leaving.delete(leaving));
    this.leaving.add(leaving);
  }

  /** It gives nothing if the domain has gone meanwhile. */
  private async grant(loan: Loan, place: Place): Promise<RemoteMemory | undefined> {
    const grant = place.domain.grant(loan.part, loan.rights);
    for (const old of loan.grants.keys()) if (old.domain.protectionDomain.closed) loan.grants.delete(old);
    loan.grants.set(place, grant);
    try {
      return await grant.remote;
    } catch (error) {
      if (loan.state !== 'closing' && !place.domain.protectionDomain.closed) throw error;
      return undefined;
    }
  }

  private sendKey(loan: Loan, place: Place, key: RemoteMemory | undefined): void {
    if (key === undefined || loan.state !== 'open' || !this.places.has(place)) return;
    this.outbox.send(Frame.Key, place.number, encodeNumbers(loan.id), key.toBytes());
  }

  private async close(loan: Loan): Promise<void> {
    if (loan.state === 'closing') return loan.ended.promise;
    if (loan.state === 'draining') this.draining--;
    loan.state = 'closing';
    clearTimeout(loan.timer);
    // A key that the driver would not take back is of no use without a lane.
    await Promise.all([...loan.grants.values()].map((grant) => grant.close().catch((error) => this.owner.fail(error))));
    this.loans.delete(loan.id);
    this.lentBytes -= loan.part.length;
    loan.part.backing.users.delete(loan);
    loan.ended.resolve();
  }
}
