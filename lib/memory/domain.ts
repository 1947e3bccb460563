import { markHandled } from '../support';
import { type Device, type MemoryRegion, openDevice, type ProtectionDomain, type RemoteMemory } from '../verbs';
import { countPinned, type Purpose } from './accounts';
import type { Backing, Part, Source } from './backing';
import { type Claim, pinBudget, Use } from './budget';
import { chunks } from './chunks';
import { KeptPin, Pin } from './pin';

export const enum Right {
  Read = 1,
  Write = 2,
}

/** A way for a peer into some bytes. */
export interface Grant {
  readonly remote: Promise<RemoteMemory>;
  close(): Promise<void>;
}

/**
 * - `own`: one peer's, for what it may reach.
 * - `trusted`: that of all trusted peers on a device.
 * - `posting`: for the queue pairs of a device on which only this side posts. **Nothing in it has a remote right.**
 */
export type DomainKind = 'own' | 'trusted' | 'posting';

function purposeOf(backing: Backing, rights: number, isClaimed: boolean): Purpose {
  if (rights === 0) return backing.isSnapshot ? 'snapshots' : 'memories';
  return isClaimed ? 'landings' : 'leases';
}

const sharedDomains = new Map<string, Domain>();

/** A protection domain with the registrations in it. */
export class Domain {
  readonly protectionDomain: ProtectionDomain;
  /** How many sessions have it. A shared one stays after the last for as long as a Memory is registered in it. */
  private users = 1;
  private readonly pins = new Set<Pin>();
  /** Whole backings, by their rights. Only a trusted domain has any with rights. */
  private readonly kept = [0, Right.Read, Right.Write, Right.Read | Right.Write].map(() => new Map<Backing, KeptPin>());
  private scratchRegion: MemoryRegion | undefined = undefined;

  private constructor(
    { name }: Device,
    private readonly kind: DomainKind,
  ) {
    const device = openDevice(name);
    try {
      this.protectionDomain = device.createProtectionDomain();
    } catch (error) {
      device.close();
      throw error;
    }
  }

  /** Each call needs one of `leave`. */
  static on(device: Device, kind: DomainKind): Domain {
    if (kind === 'own') return new Domain(device, kind);
    const key = `${kind} ${device.firstName}`;
    const known = sharedDomains.get(key);
    if (known?.protectionDomain.closed === false) {
      known.users++;
      return known;
    }
    const domain = new Domain(device, kind);
    sharedDomains.set(key, domain);
    return domain;
  }

  /** Whether the place where a read lands must be open to the peer, as on iWARP cards. No posting domain is used there. */
  get readsNeedRemoteWrite(): boolean {
    return this.protectionDomain.device.quirks.readsNeedRemoteWrite;
  }

  /** Two bytes that mean nothing: one for peers to read, and one for this side's reads to land in. */
  get scratch(): MemoryRegion {
    const access = this.kind === 'posting' ? {} : { remoteRead: true, remoteWrite: this.readsNeedRemoteWrite };
    return (this.scratchRegion ??= this.protectionDomain.allocate(2, access));
  }

  /** A registration of just these bytes, which the caller closes. With `isClaimed`, the budget has allowed it already. */
  pin({ backing, offset, length }: Part, rights: number, isClaimed: boolean): Pin {
    const access = { remoteRead: (rights & Right.Read) !== 0, remoteWrite: (rights & Right.Write) !== 0 };
    const register = backing.source.register as NonNullable<Source['register']>;
    const make = (): Promise<MemoryRegion> => register(this.protectionDomain, offset, offset + length, access);
    let making;
    if (!backing.isInHostMemory) making = make();
    else if (isClaimed) making = pinBudget.whilePinning(length, make());
    else making = pinBudget.pinNeeded('A lease', length, make);
    const uncount = countPinned(purposeOf(backing, rights, isClaimed), backing.isInHostMemory ? length : 0);
    const pin: Pin = new Pin(making, () => {
      uncount();
      this.pins.delete(pin);
      this.closeIfUnused();
    });
    this.pins.add(pin);
    return pin;
  }

  /** The registration to post from and into. There is none for an ordinary Buffer, or while the budget has no room. */
  keep(backing: Backing): KeptPin | undefined {
    const known = this.kept[0].get(backing);
    if (known !== undefined || backing.source.register === undefined) return known;
    if (!backing.isInHostMemory) return this.keepWhole(backing, 0, undefined);
    const claim = pinBudget.tryClaim(backing.source.length, backing.isSnapshot ? Use.Spare : Use.Kept);
    return claim && this.keepWhole(backing, 0, claim);
  }

  /** With `isClaimed` it is for the library's own use, and opens only these bytes even to a trusted peer. */
  grant(part: Part, rights: number, isClaimed: boolean): Grant {
    const { backing, offset, length } = part;
    const isWhole = this.kind === 'trusted' && !isClaimed;
    const pin = isWhole
      ? (this.kept[rights].get(backing) ?? this.keepWhole(backing, rights, undefined)).pin
      : this.pin(part, rights, isClaimed);
    const start = isWhole ? offset : 0;
    const remote = pin.made.then((region) => region.remote(start, start + length));
    markHandled(remote);
    return { remote, close: async () => (isWhole ? undefined : pin.close()) };
  }

  /** A session is done with it. The regions go first, since closing the device would unpin them on the event loop. */
  async leave(): Promise<void> {
    this.users--;
    if (this.users > 0) return;
    const keepsMemory = this.kind !== 'own' && !this.protectionDomain.closed;
    const leaving = this.kept
      .flatMap((map) => [...map.values()])
      .filter(({ backing }) => !keepsMemory || backing.isSnapshot);
    chunks.closeFree(({ region }) => region.protectionDomain === this.protectionDomain);
    const others = keepsMemory ? [] : [...this.pins].map((pin) => pin.close());
    await Promise.allSettled([...leaving.map((kept) => kept.release()), ...others]);
    this.closeIfUnused();
  }

  private keepWhole(backing: Backing, rights: number, claim: Claim | undefined): KeptPin {
    const pin = this.pin({ backing, offset: 0, length: backing.source.length }, rights, claim !== undefined);
    const kept = new KeptPin(backing, pin, claim, () => this.kept[rights].delete(backing));
    this.kept[rights].set(backing, kept);
    return kept;
  }

  private closeIfUnused(): void {
    if (this.users === 0 && this.pins.size === 0) this.protectionDomain.device.close();
  }
}
