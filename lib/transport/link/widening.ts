// The memory for windows that grow. docs/socket-protocol.md says how two links agree on that.
import { lockedMemory, type MemoryRegion, type ProtectionDomain } from '../../verbs';

export const WIDE_WINDOW_BYTES = 1024 * 1024;
/** A thread's links together pin at most so many wide rings. */
const MAX_WIDE_RINGS = 64;
/** How often a writer must have filled the window before it asks for a wider one. */
export const STALLS_BEFORE_WIDENING = 16;

let wideRings = 0;

/** One link's share of the wide rings. */
export class Widening {
  private rings = 0;

  constructor(
    private readonly domain: ProtectionDomain,
    private readonly allowed: boolean,
  ) {}

  /** Under a limit on locked memory, that is better spent on more sockets. */
  get hasRoom(): boolean {
    try {
      return this.allowed && wideRings < MAX_WIDE_RINGS && lockedMemory().limitBytes === Infinity;
    } catch {
      return false;
    }
  }

  get pinnedBytes(): number {
    return this.rings * WIDE_WINDOW_BYTES;
  }

  /** Without the memory, the link goes on as it is. */
  allocate(access: { remoteWrite: boolean }): MemoryRegion | undefined {
    if (!this.hasRoom) return undefined;
    try {
      const region = this.domain.allocate(WIDE_WINDOW_BYTES, access);
      this.rings++;
      wideRings++;
      return region;
    } catch {
      return undefined;
    }
  }

  /** The regions close with the domain. */
  release(): void {
    wideRings -= this.rings;
    this.rings = 0;
  }
}
