// The registered chunks of a thread's staging, and the budget's part in making them.
import type { MemoryRegion, ProtectionDomain } from '../verbs';
import { countPinned } from './accounts';
import { type Claim, isLackOfRoom, pinBudget, Use } from './budget';
import { startTrimming, stopTrimming, type Trimmable } from './trimming';

export const LEAST_CHUNK_BYTES = 4096;
/** So many chunks of a thread may come from the reserve, which has room for those of four threads. */
const RESERVED_CHUNKS = 4;
const MAX_SPARE_CHUNKS = 60;

export class Chunk {
  wasUsed = true;
  /** Its first so many bytes may be those of `lastUser`. The rest are zeros. */
  private dirtyBytes = 0;
  private lastUser: object | undefined = undefined;
  readonly uncount: () => void;

  constructor(
    readonly region: MemoryRegion,
    readonly claim: Claim,
    readonly use: Use.Reserve | Use.Spare,
  ) {
    this.uncount = countPinned('staging', region.length);
  }

  /** A read can succeed without storing anything, since Soft-RoCE takes a bare acknowledgement for its answer. */
  handTo(user: object): void {
    this.wasUsed = true;
    if (user === this.lastUser) return;
    this.region.buffer.fill(0, 0, this.dirtyBytes);
    this.dirtyBytes = 0;
    this.lastUser = user;
  }

  /** To be called before anything is stored in its first so many bytes. */
  noteUse(bytes: number): void {
    this.dirtyBytes = Math.max(this.dirtyBytes, bytes);
  }
}

class Chunks implements Trimmable {
  /** How many there are of each use, held or free. */
  private readonly counts = { [Use.Reserve]: 0, [Use.Spare]: 0 };
  private free: Chunk[] = [];

  get count(): number {
    return this.counts[Use.Reserve] + this.counts[Use.Spare];
  }

  /** It gives nothing if there is no room for one of that use now. */
  take(domain: ProtectionDomain, use: Chunk['use']): Chunk | undefined {
    const index = this.free.findLastIndex((chunk) => chunk.use === use && chunk.region.protectionDomain === domain);
    if (index >= 0) return this.free.splice(index, 1)[0];
    const fresh = this.allocate(domain, use);
    const other = this.free.find((chunk) => chunk.use === use);
    if (fresh !== undefined || other === undefined) return fresh;
    // A chunk never passes to another domain. It makes way for one with fresh pages.
    this.closeFree((chunk) => chunk === other);
    pinBudget.read();
    return this.take(domain, use);
  }

  /** A chunk whose work has failed may still be read or written, by Soft-iWARP or a file's read, so nobody gets it again. */
  giveBack(chunk: Chunk, isReusable: boolean): void {
    const isNeededElsewhere = chunk.use === Use.Spare && pinBudget.isShort;
    if (isReusable && !isNeededElsewhere && !chunk.region.closed) this.free.push(chunk);
    else this.close(chunk);
  }

  trim(isShort: boolean): void {
    this.closeFree((chunk) => isShort || !chunk.wasUsed);
    for (const chunk of this.free) chunk.wasUsed = false;
  }

  closeFree(isUnwanted: (chunk: Chunk) => boolean): void {
    const unwanted = this.free.filter(isUnwanted);
    this.free = this.free.filter((chunk) => !unwanted.includes(chunk));
    for (const chunk of unwanted) this.close(chunk);
  }

  private close({ region, claim, use, uncount }: Chunk): void {
    region.close();
    uncount();
    claim.release();
    this.counts[use]--;
    if (this.count === 0) stopTrimming(this);
  }

  /** Only the first chunk is made smaller to fit. */
  private allocate(domain: ProtectionDomain, use: Chunk['use']): Chunk | undefined {
    if (this.counts[use] >= (use === Use.Reserve ? RESERVED_CHUNKS : MAX_SPARE_CHUNKS)) return undefined;
    const share = 2 ** Math.floor(Math.log2(pinBudget.reserveBytes / (4 * RESERVED_CHUNKS)));
    const chunk = this.allocateBytes(domain, Math.max(share, LEAST_CHUNK_BYTES), use);
    return chunk ?? (this.count === 0 ? this.allocateBytes(domain, LEAST_CHUNK_BYTES, use) : undefined);
  }

  private allocateBytes(domain: ProtectionDomain, bytes: number, use: Chunk['use']): Chunk | undefined {
    const claim = pinBudget.tryClaim(bytes, use);
    if (claim === undefined) return undefined;
    try {
      // Where reads need that right, the domain is one peer's own.
      const region = domain.allocate(bytes, { remoteWrite: domain.device.quirks.readsNeedRemoteWrite });
      this.counts[use]++;
      startTrimming(this);
      return new Chunk(region, claim, use);
    } catch (error) {
      claim.release();
      if (isLackOfRoom(error)) return undefined;
      throw error;
    }
  }
}

export const chunks = new Chunks();
