import type { DescribedBuffer, Descriptor } from '../wire';

const endOf = ({ address, length }: DescribedBuffer): bigint => address + BigInt(length);

/** Finds the buffer of a descriptor that has some bytes. */
export class Directory {
  private readonly starts: bigint[];
  /** For each start: of the buffers that begin there or before, the one that ends last. Buffers may overlap. */
  private readonly furthest: DescribedBuffer[] = [];

  constructor(readonly descriptor: Descriptor) {
    const sorted = descriptor.buffers.toSorted((first, second) => Number(first.address - second.address));
    this.starts = sorted.map(({ address }) => address);
    for (const buffer of sorted) {
      const before = this.furthest.at(-1);
      this.furthest.push(before !== undefined && endOf(before) > endOf(buffer) ? before : buffer);
    }
  }

  find(address: bigint, length: number): DescribedBuffer | undefined {
    let [low, high] = [0, this.starts.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.starts[middle] <= address) low = middle + 1;
      else high = middle;
    }
    const buffer = this.furthest[low - 1] as DescribedBuffer | undefined;
    return buffer !== undefined && address + BigInt(length) <= endOf(buffer) ? buffer : undefined;
  }
}
