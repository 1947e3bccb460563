import type { Domain, MemoryUser, Part, Pin } from '../../memory';
import { allOf, closedError, inspectAs, limitError, RdmaError, stateError } from '../../support';
import { encodeBuffer, MAX_SENT_BYTES } from '../wire';

/** What a descriptor needs beside its buffers. */
const RESERVED_BYTES = 8192;

/** Some memory that peers can reach, from the moment that it is asked for. */
export class Exposure implements MemoryUser {
  address = 0n;
  /** The same as a number, which compares faster. */
  start = 0;
  /** Its place in the descriptor. It has one from when it is registered until it starts to close. */
  entry: string | undefined = undefined;
  closing: Promise<void> | undefined = undefined;

  constructor(
    readonly part: Part,
    readonly pins: Pin[],
    private readonly withdraw: (exposure: Exposure) => Promise<void>,
  ) {}

  stop(): Promise<void> {
    return (this.closing ??= this.withdraw(this));
  }
}

/** Memory that every admitted peer can reach, from an engine's `expose`. */
export class Exposed {
  /** Where it starts, as a peer must name it. */
  readonly address: bigint;
  /** Its length in bytes. */
  readonly length: number;
  readonly #exposure: Exposure;

  static {
    inspectAs(this, ({ address, length, closed }) => ({ address: `0x${address.toString(16)}`, length, closed }));
  }

  /** @internal */
  constructor(exposure: Exposure) {
    this.#exposure = exposure;
    this.address = exposure.address;
    this.length = exposure.part.length;
  }

  /** Whether it, its memory or its engine has begun to close. */
  get closed(): boolean {
    return this.#exposure.closing !== undefined;
  }

  /** Resolves once no peer can reach the memory through it. */
  close(): Promise<void> {
    return this.#exposure.stop();
  }

  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** All that an engine has exposed. */
export class Exposures {
  readonly all = new Set<Exposure>();
  private entryBytes = 0;

  /** There is a domain for each card. `onLiveKey` is called if a driver will not take a key back. */
  constructor(
    private readonly domains: Domain[],
    private readonly onLiveKey: () => void,
  ) {}

  get entries(): string[] {
    return [...this.all].flatMap(({ entry }) => entry ?? []);
  }

  async add(part: Part, rights: number): Promise<Exposed> {
    const pins = this.domains.map((domain) => domain.pin(part, rights, false));
    const exposure = new Exposure(part, pins, (each) => this.withdraw(each));
    this.all.add(exposure);
    part.backing.users.add(exposure);
    try {
      const remotes = (await Promise.all(pins.map(({ made }) => made))).map((region) => region.remote());
      if (exposure.closing !== undefined) throw closedError('memory or the engine');
      exposure.address = remotes[0].address;
      exposure.start = Number(exposure.address);
      this.checkAddresses(remotes.map(({ address }) => address));
      this.checkOverlap(exposure);
      const keys = remotes.map(({ key }) => key);
      this.list(exposure, encodeBuffer({ name: 'cpu:0', address: exposure.address, length: part.length, keys }));
      return new Exposed(exposure);
    } catch (error) {
      await exposure.stop();
      throw error;
    }
  }

  close(): Promise<void> {
    return allOf([...this.all].map((exposure) => exposure.stop()));
  }

  private checkAddresses(addresses: bigint[]): void {
    if (addresses[0] !== 0n && addresses.every((address) => address === addresses[0])) return;
    const message =
      'The protocol needs one address above 0 on all cards, which a mapped file has only on one card, and a dma-buf only at an offset.';
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', message);
  }

  /** A peer takes the first buffer that has an address, whatever its rights are. */
  private checkOverlap({ start, part }: Exposure): void {
    for (const other of this.all) {
      if (other.entry !== undefined && other.start < start + part.length && start < other.start + other.part.length)
        throw stateError('Some of these addresses are exposed already. Close that first.');
    }
  }

  private list(exposure: Exposure, entry: string): void {
    if (this.entryBytes + entry.length + 1 > MAX_SENT_BYTES - RESERVED_BYTES)
      throw limitError('Another buffer', "the bytes of a descriptor that Mooncake's engines take", MAX_SENT_BYTES);
    this.entryBytes += entry.length + 1;
    exposure.entry = entry;
  }

  private async withdraw(exposure: Exposure): Promise<void> {
    if (exposure.entry !== undefined) this.entryBytes -= exposure.entry.length + 1;
    exposure.entry = undefined;
    await allOf(exposure.pins.map((pin) => pin.close())).catch(this.onLiveKey);
    this.all.delete(exposure);
    exposure.part.backing.users.delete(exposure);
  }
}
