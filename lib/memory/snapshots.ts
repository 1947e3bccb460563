// Copies of users' long bytes, the larger ones in pages that a device can send from. They are used again, since a fresh
// buffer costs more in garbage collection than the copy does, and so does a registration.
import { markHandled } from '../support';
import { Backing, type Part, type Source } from './backing';
import { pagesSource } from './pages';
import { startTrimming, stopTrimming, type Trimmable } from './trimming';

const MAX_FREE_BYTES = 64 * 2 ** 20;
/** Up to this size, a second copy is cheaper than a registration. */
const MAX_UNREGISTERED_BYTES = 128 * 1024;

/** One of four sizes in each power of two, so that at most a fifth is wasted. */
function sizeFor(length: number): number {
  const step = 2 ** (Math.floor(Math.log2(length)) - 2);
  return Math.ceil(length / step) * step;
}

function sourceOf(length: number): Source {
  return length > MAX_UNREGISTERED_BYTES ? pagesSource(length) : { length, buffer: Buffer.allocUnsafeSlow(length) };
}

class Snapshots implements Trimmable {
  /** Those that nobody is using, the oldest first. The first `idleCount` have been so since the last trim. */
  private readonly free: Backing[] = [];
  private idleCount = 0;
  private freeBytes = 0;

  /** No peer can reach it, and only the part is ever sent, so what earlier bytes lie behind that does not matter. */
  take(bytes: Uint8Array): Part {
    const size = sizeFor(bytes.length);
    const index = this.free.findLastIndex(({ source }) => source.length === size);
    const backing = index < 0 ? new Backing(sourceOf(size), true) : this.remove(index);
    backing.source.buffer?.set(bytes);
    return { backing, offset: 0, length: bytes.length };
  }

  /** Nothing may be using it any more. */
  giveBack(backing: Backing): void {
    const { length } = backing.source;
    if (backing.isSpoiled || length > MAX_FREE_BYTES) return markHandled(backing.close());
    this.free.push(backing);
    this.freeBytes += length;
    while (this.freeBytes > MAX_FREE_BYTES) markHandled(this.remove(0).close());
    startTrimming(this);
  }

  trim(): void {
    while (this.idleCount > 0) markHandled(this.remove(0).close());
    this.idleCount = this.free.length;
    if (this.idleCount === 0) stopTrimming(this);
  }

  private remove(index: number): Backing {
    const [backing] = this.free.splice(index, 1);
    this.freeBytes -= backing.source.length;
    if (index < this.idleCount) this.idleCount--;
    return backing;
  }
}

export const snapshots = new Snapshots();
