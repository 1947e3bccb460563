import { randomFillSync } from 'node:crypto';
import { readFileSync } from 'node:fs';
import type { MemoryRegion, ProtectionDomain, RegionOptions, RegionSlice } from '../verbs';

const LARGEST_PACKET_BYTES = 4096;
/** Nothing starts or ends on a round number, so packets straddle pages. */
const ODD_BYTES = 57;
const AT_PAGESZ = 6n;

let knownPageBytes: number | undefined;

export function pageBytes(): number {
  if (knownPageBytes === undefined) {
    const vector = new BigUint64Array(new Uint8Array(readFileSync('/proc/self/auxv')).buffer);
    knownPageBytes = Number(vector[vector.findIndex((word, index) => index % 2 === 0 && word === AT_PAGESZ) + 1]);
  }
  return knownPageBytes;
}

/** Random bytes and a place for them, each across a page boundary and with a margin that must stay as it is. */
export class Sample {
  /** Random bytes, which a peer may read. */
  readonly source: RegionSlice;
  /** Zeros, which a peer may write. */
  readonly sink: RegionSlice;
  private readonly expected: Buffer;

  /** By default it takes a first, a middle and a last packet, and little enough memory for a small limit on pinning. */
  constructor(
    domain: ProtectionDomain,
    options: RegionOptions = {},
    length = pageBytes() + 2 * LARGEST_PACKET_BYTES + ODD_BYTES,
  ) {
    const start = pageBytes() - Math.min(length >> 1, ODD_BYTES);
    const part = (region: MemoryRegion): RegionSlice => region.slice(start, start + length);
    const total = start + length + ODD_BYTES;
    this.source = part(domain.allocate(total, { remoteRead: true, onDemandPaging: options.onDemandPaging }));
    this.sink = part(domain.allocate(total, { remoteWrite: true, ...options }));
    randomFillSync(this.source.region.buffer);
    this.expected = Buffer.alloc(total);
    this.source.buffer.copy(this.expected, start);
  }

  arrived(): boolean {
    return this.sink.region.buffer.equals(this.expected);
  }

  close(): void {
    this.source.region.close();
    this.sink.region.close();
  }
}
