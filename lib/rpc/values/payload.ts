import { Buffer } from 'node:buffer';
import { type Part, snapshots } from '../../memory';
import { copyBytes } from '../../support';

/** A value as bytes: its structure in CBOR, and then its attachments, the long byte strings that this refers to. */
export interface Payload {
  readonly length: number;
  /** It is 0 for a value that is a Uint8Array, which needs no structure. */
  readonly structureBytes: number;
  /** Only for one that fits in a piece, and so has no attachments. */
  copyTo(target: Uint8Array, at: number): void;
  /** The same bytes, which nobody else changes. Each call needs one of `drop`. */
  keep(): KeptPayload;
}

export class KeptPayload implements Payload {
  private keepers = 1;
  /** The attachment that was read last, and the position of its first byte. Reads mostly go on from there. */
  private index = 0;
  private position: number;

  /** `head` is all that comes before the attachments. */
  constructor(
    private readonly head: Uint8Array,
    private readonly attachments: readonly Part[],
    readonly length: number,
    readonly structureBytes: number,
  ) {
    this.position = head.length;
  }

  /** Whether it has a slice of the user's Memory, which is not copied. */
  get borrows(): boolean {
    return this.attachments.some(({ owner }) => owner !== undefined);
  }

  copyTo(target: Uint8Array, at: number): void {
    copyBytes(this.head, 0, this.length, target, at);
  }

  keep(): KeptPayload {
    this.keepers++;
    return this;
  }

  drop(): void {
    this.keepers--;
    if (this.keepers > 0) return;
    for (const { backing } of this.attachments) if (backing.isSnapshot) snapshots.giveBack(backing);
  }

  /** Some of its bytes, to be used at once. It throws if they are in a Memory that has closed. */
  view(start: number, length: number): Uint8Array {
    const head = this.head.subarray(start, start + length);
    if (head.length === length) return head;
    const parts = this.partsOf(start + head.length, length - head.length);
    const views = parts.map(({ backing, offset, length }) => backing.view(offset, length));
    return head.length === 0 && views.length === 1 ? views[0] : Buffer.concat([head, ...views]);
  }

  /** Where a range of its attachments is. */
  partsOf(start: number, length: number): Part[] {
    if (start < this.position) {
      this.index = 0;
      this.position = this.head.length;
    }
    const parts = [];
    for (let done = 0; done < length;) {
      const attachment = this.attachments[this.index];
      const from = start + done - this.position;
      const count = Math.min(attachment.length - from, length - done);
      if (count > 0) {
        parts.push({ ...attachment, offset: attachment.offset + from, length: count });
        done += count;
      } else {
        this.position += attachment.length;
        this.index++;
      }
    }
    return parts;
  }
}
