import { ignore, markHandled } from '../../support';
import { type MemoryRegion, openDevice, type ProtectionDomain, type RemoteMemory } from '../../verbs';
import { Right } from '../protocol';
import type { Backing, Part, RegistrationHolder } from './backing';

/** A registration, from the moment that it is asked for. */
export class Pin {
  /** Set once it is made. */
  region: MemoryRegion | undefined = undefined;
  readonly made: Promise<MemoryRegion>;
  private closing: Promise<void> | undefined = undefined;

  constructor(
    making: Promise<MemoryRegion>,
    private readonly all: Set<Pin>,
  ) {
    all.add(this);
    this.made = making.then((region) => (this.region = region));
    this.made.catch(() => all.delete(this));
  }

  /** Resolves once its key is dead, or has failed to come about. It rejects if the driver refuses. */
  close(): Promise<void> {
    const closeRegion = (region: MemoryRegion): Promise<void> =>
      region.closeAsync().finally(() => this.all.delete(this));
    return (this.closing ??= this.made.then(closeRegion, ignore));
  }
}

/** A way for a peer into some bytes. */
export interface Grant {
  readonly remote: Promise<RemoteMemory>;
  close(): Promise<void>;
}

const sharedDomains = new Map<string, Domain>();

/** A protection domain with the registrations in it: one peer's, or that of all trusted peers on a device. */
export class Domain implements RegistrationHolder {
  readonly protectionDomain: ProtectionDomain;
  private readonly pins = new Set<Pin>();
  /** Whole backings, by their rights. Only a shared domain has any with rights. */
  private readonly kept = new Map<Backing, (Pin | undefined)[]>();

  private constructor(
    deviceName: string,
    private readonly shared: boolean,
  ) {
    const device = openDevice(deviceName);
    try {
      this.protectionDomain = device.createProtectionDomain();
    } catch (error) {
      device.close();
      throw error;
    }
  }

  static on(deviceName: string, shared: boolean): Domain {
    if (!shared) return new Domain(deviceName, false);
    if (sharedDomains.get(deviceName)?.protectionDomain.closed !== false) {
      sharedDomains.set(deviceName, new Domain(deviceName, true));
    }
    return sharedDomains.get(deviceName) as Domain;
  }

  /** A registration of just these bytes, which the caller closes. */
  pin({ backing, offset, length }: Part, rights: number): Pin {
    const access = { remoteRead: (rights & Right.Read) !== 0, remoteWrite: (rights & Right.Write) !== 0 };
    return new Pin(backing.source.register(this.protectionDomain, offset, offset + length, access), this.pins);
  }

  /** The registration of a whole backing, which stays until either closes. */
  keep(backing: Backing, rights = 0): Pin {
    const pins = this.kept.get(backing) ?? [];
    if (pins[rights] !== undefined) return pins[rights];
    const pin = this.pin({ backing, offset: 0, length: backing.source.length }, rights);
    pins[rights] = pin;
    pin.made.catch(() => (pins[rights] = undefined));
    this.kept.set(backing, pins);
    backing.holders.add(this);
    return pin;
  }

  grant(part: Part, rights: number): Grant {
    const { shared } = this;
    const pin = shared ? this.keep(part.backing, rights) : this.pin(part, rights);
    const start = shared ? part.offset : 0;
    const remote = pin.made.then((region) => region.remote(start, start + part.length));
    markHandled(remote);
    return { remote, close: async () => (shared ? undefined : pin.close()) };
  }

  async release(backing: Backing): Promise<void> {
    await Promise.allSettled((this.kept.get(backing) ?? []).map((pin) => pin?.close()));
    this.kept.delete(backing);
    backing.holders.delete(this);
  }

  /** Its peer is done with it. The regions go first, since closing the device would unpin them on the event loop. */
  async leave(): Promise<void> {
    if (this.shared) return;
    await Promise.allSettled([...this.pins].map((pin) => pin.close()));
    for (const backing of this.kept.keys()) backing.holders.delete(this);
    this.kept.clear();
    this.protectionDomain.device.close();
  }
}
