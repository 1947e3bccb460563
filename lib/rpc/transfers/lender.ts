// This side's leases. docs/rpc-protocol.md says why nothing gets through one that has ended.
import { randomInt } from 'node:crypto';
import { clearTimeout, Deferred, limitError, setTimeout } from '../../support';
import type { Device, RemoteMemory } from '../../verbs';
import { Domain, type Grant, type MemoryUser, type Part, Right } from '../../memory';
import { encodeNumbers, type Fields, Frame, leaseEndedError, Limit, type Outbox } from '../protocol';

export interface LenderSettings {
  maxLeases: number;
  maxLentBytes: number;
  revokeTimeout: number;
  trustPeers: boolean;
}

export interface LenderOwner {
  /** A lease is about to be made. It gives the devices of the rails that are up. */
  prepareLease(): Device[];
  /** Present until the session's first lanes are up. */
  awaitLanes(): Promise<unknown> | undefined;
  /** Gives the way to close the lanes that the peer may be using by now. */
  prepareCut(): () => void;
  fail(error: Error): void;
}

/** One of the session's domains, with the number that the peer knows it by. */
export interface NumberedDomain {
  readonly number: number;
  /** Its device's, which stays the same through a rename. */
  readonly firstName: string;
  readonly domain: Domain;
  /** For the lanes on which this side posts. On iWARP cards it is the same one. */
  readonly posting: Domain;
  /** Resolves once the peer has been sent the key of every open lease. */
  covered: Promise<unknown>;
}

/** Where a read opens its destination to the peer, no other peer may share that domain. */
function postingDomainBeside(domain: Domain, device: Device): Domain {
  try {
    return domain.readsNeedRemoteWrite ? domain : Domain.on(device, 'posting');
  } catch (error) {
    void domain.leave();
    throw error;
  }
}

/** A random start keeps a token of another process, or of this one before it restarted, from naming a lease. */
let nextId = randomInt(2 ** 48 - 1);

export class Loan implements MemoryUser {
  readonly id = nextId++;
  state: 'opening' | 'open' | 'draining' | 'closing' = 'opening';
  readonly grants = new Map<NumberedDomain, Grant>();
  readonly ended = new Deferred();
  /** First for its timeout, and then for the peer to drain. */
  timer: NodeJS.Timeout | undefined = undefined;
  reason: Error | undefined = undefined;

  constructor(
    private readonly lender: Lender,
    readonly part: Part,
    readonly rights: number,
    /** The library's own, for a large message. The budget has allowed it, and it counts against no limit of the user's. */
    readonly isOwn: boolean,
  ) {}

  stop(reason?: Error): Promise<void> {
    this.reason ??= reason;
    this.lender.revoke(this);
    return this.ended.promise;
  }
}

export class Lender {
  /** These two count the user's leases, each until its registrations are closed. */
  count = 0;
  lentBytes = 0;
  draining = 0;
  /** What the peer says that it has moved through the user's leases. Nothing on this side sees a card do that. */
  bytesReadByPeer = 0;
  bytesWrittenByPeer = 0;
  private readonly loans = new Map<number, Loan>();
  private readonly domains = new Set<NumberedDomain>();
  private readonly leaving = new Set<Promise<unknown>>();

  constructor(
    private readonly outbox: Outbox,
    private readonly settings: LenderSettings,
    private readonly owner: LenderOwner,
  ) {}

  async lend(part: Part, rights: number, timeout: number | undefined): Promise<Loan> {
    const { maxLeases, maxLentBytes } = this.settings;
    if (this.count >= maxLeases) throw limitError('Another lease to this peer', 'maxLeases', maxLeases);
    if (this.lentBytes + part.length > maxLentBytes) {
      throw limitError(`Lending this peer ${part.length} more bytes`, 'maxLentBytes', maxLentBytes);
    }
    this.count++;
    this.lentBytes += part.length;
    const loan = await this.open(new Loan(this, part, rights, false));
    // Opening lanes needs this side's event loop, which whoever has a token must not have to wait for.
    await this.owner.awaitLanes();
    if (loan.reason !== undefined) throw await loan.stop().then(() => loan.reason);
    if (timeout !== undefined && loan.state === 'open')
      loan.timer = setTimeout(() => this.revoke(loan), timeout).unref();
    return loan;
  }

  /** Lets the peer write a part of a large message there. */
  lendOwn(part: Part): Promise<Loan> {
    return this.open(new Loan(this, part, Right.Write, true));
  }

  /** For a lease of the library's own that an honest peer is not using, so that there is nothing to drain. */
  endAtOnce(loan: Loan): Promise<void> {
    if (loan.state === 'open') this.outbox.send(Frame.Revoke, 0, encodeNumbers(loan.id));
    return this.close(loan);
  }

  /** The peer has given it back. */
  acceptRelease(id: number): void {
    const loan = this.loans.get(id);
    if (loan?.state === 'open' && !loan.isOwn) this.revoke(loan);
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

  acceptMoved(fields: Fields): void {
    this.bytesReadByPeer = Math.max(fields.number(), this.bytesReadByPeer);
    this.bytesWrittenByPeer = Math.max(fields.number(), this.bytesWrittenByPeer);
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
  domainOn(device: Device): NumberedDomain {
    const { firstName } = device;
    const domains = this.openDomains();
    const known = domains.find((numbered) => numbered.firstName === firstName);
    if (known !== undefined) return known;
    let number = 0;
    while (domains.some((numbered) => numbered.number === number)) number++;
    if (number >= Limit.Domains) throw limitError('Another device', "the limit on a peer's devices", Limit.Domains);
    const domain = Domain.on(device, this.settings.trustPeers ? 'trusted' : 'own');
    const numbered: NumberedDomain = {
      number,
      firstName,
      domain,
      posting: postingDomainBeside(domain, device),
      covered: Promise.resolve(),
    };
    this.domains.add(numbered);
    const open = [...this.loans.values()].filter(({ state }) => state === 'open');
    numbered.covered = Promise.all(
      open.map(async (loan) => this.sendKey(loan, numbered, await this.grant(loan, numbered))),
    );
    // No lane has begun in it, and the next attempt starts afresh.
    numbered.covered.catch(() => this.leave(numbered));
    return numbered;
  }

  /** The lanes must be closed. It resolves once nothing of the session is registered. */
  async end(reason: Error): Promise<void> {
    const loans = [...this.loans.values()];
    for (const loan of loans) loan.reason ??= reason;
    await Promise.all(loans.map((loan) => this.close(loan)));
    for (const numbered of this.domains) this.leave(numbered);
    await Promise.all(this.leaving);
  }

  private async open(loan: Loan): Promise<Loan> {
    const { part, rights } = loan;
    this.loans.set(loan.id, loan);
    part.backing.users.add(loan);
    const keys = new Map<NumberedDomain, RemoteMemory | undefined>();
    try {
      // The lanes may not be there yet, and memory that cannot be registered must fail the lease and not those.
      for (const device of this.owner.prepareLease()) this.domainOn(device);
      // A rail may join meanwhile. Nothing waits between the last look at the domains and the announcement.
      while (loan.state === 'opening') {
        const missing = this.openDomains().filter((numbered) => !keys.has(numbered));
        if (missing.length === 0) break;
        await Promise.all(missing.map(async (numbered) => keys.set(numbered, await this.grant(loan, numbered))));
      }
      if (loan.state !== 'opening') throw loan.reason ?? leaseEndedError();
    } catch (error) {
      await loan.stop();
      throw loan.reason ?? error;
    }
    loan.state = 'open';
    this.outbox.send(Frame.Lease, rights, encodeNumbers(loan.id, part.length));
    for (const [numbered, key] of keys) this.sendKey(loan, numbered, key);
    return loan;
  }

  /** A domain closes when its device is removed. */
  private openDomains(): NumberedDomain[] {
    for (const numbered of this.domains) if (numbered.domain.protectionDomain.closed) this.leave(numbered);
    return [...this.domains];
  }

  private leave(numbered: NumberedDomain): void {
    if (!this.domains.delete(numbered)) return;
    const domains = new Set([numbered.domain, numbered.posting]);
    const leaving: Promise<unknown> = Promise.all([...domains].map((domain) => domain.leave())).finally(() =>
      this.leaving.delete(leaving),
    );
    this.leaving.add(leaving);
  }

  /** It gives nothing if the domain has gone meanwhile. */
  private async grant(loan: Loan, numbered: NumberedDomain): Promise<RemoteMemory | undefined> {
    const grant = numbered.domain.grant(loan.part, loan.rights, loan.isOwn);
    for (const old of loan.grants.keys()) if (old.domain.protectionDomain.closed) loan.grants.delete(old);
    loan.grants.set(numbered, grant);
    try {
      return await grant.remote;
    } catch (error) {
      if (loan.state !== 'closing' && !numbered.domain.protectionDomain.closed) throw error;
      return undefined;
    }
  }

  private sendKey(loan: Loan, numbered: NumberedDomain, key: RemoteMemory | undefined): void {
    if (key === undefined || loan.state !== 'open' || !this.domains.has(numbered)) return;
    this.outbox.send(Frame.Key, numbered.number, encodeNumbers(loan.id), key.toBytes());
  }

  private async close(loan: Loan): Promise<void> {
    if (loan.state === 'closing') return loan.ended.promise;
    if (loan.state === 'draining') this.draining--;
    loan.state = 'closing';
    clearTimeout(loan.timer);
    // A key that the driver would not take back is of no use without a lane.
    await Promise.all([...loan.grants.values()].map((grant) => grant.close().catch((error) => this.owner.fail(error))));
    this.loans.delete(loan.id);
    if (!loan.isOwn) {
      this.count--;
      this.lentBytes -= loan.part.length;
    }
    loan.part.backing.users.delete(loan);
    loan.ended.resolve();
  }
}
