// The memory for windows and rings that grow. docs/socket-protocol.md says how two links agree on that.
import { type Claim, countPinned, pinBudget, startTrimming, stopTrimming, type Trimmable, Use } from '../../memory';
import type { MemoryRegion, ProtectionDomain } from '../../verbs';

/** A window or a ring beyond a link's first. */
export interface WideRing {
  readonly region: MemoryRegion;
  readonly claim: Claim;
  readonly uncount: () => void;
}

/** One link's wide rings. While it has any, the link is asked now and then whether it still needs them. */
export class Widening {
  pinnedBytes = 0;
  private readonly rings = new Set<WideRing>();

  constructor(
    private readonly domain: ProtectionDomain,
    private readonly link: Trimmable,
    readonly isAllowed: boolean,
  ) {}

  /** As much of that as a ring could have now, or 0. */
  roomFor(bytes: number): number {
    if (!this.isAllowed) return 0;
    const allowed = Math.min(bytes, pinBudget.widestBytes);
    return pinBudget.hasRoom(allowed, Use.Spare) ? allowed : 0;
  }

  /** One of up to `bytes` and of more than `leastBytes`. Without the memory, the link goes on as it is. */
  allocate(bytes: number, leastBytes: number, access: { remoteWrite: boolean }): WideRing | undefined {
    const length = this.roomFor(bytes);
    const claim = length > leastBytes ? pinBudget.tryClaim(length, Use.Spare) : undefined;
    if (claim === undefined) return undefined;
    try {
      const ring = { region: this.domain.allocate(length, access), claim, uncount: countPinned('windows', length) };
      this.rings.add(ring);
      this.pinnedBytes += length;
      startTrimming(this.link);
      return ring;
    } catch {
      claim.release();
      return undefined;
    }
  }

  /** No work may have it. Its bytes stay readable. */
  free(ring: WideRing): void {
    if (!this.rings.delete(ring)) return;
    ring.region.close();
    ring.uncount();
    ring.claim.release();
    this.pinnedBytes -= ring.region.length;
    if (this.rings.size === 0) stopTrimming(this.link);
  }

  /** Once the queue pair is closed. */
  freeAll(): void {
    for (const ring of this.rings) this.free(ring);
  }
}
