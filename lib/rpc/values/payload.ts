import { copyBytes } from '../../support';

/** A value as bytes: its structure in CBOR, and then the large byte strings that this refers to. */
export interface Payload {
  readonly length: number;
  /** It is 0 for a value that is a Uint8Array, which needs no structure. */
  readonly structureBytes: number;
  /** Copies out `length` bytes from `start` on. */
  copyTo(target: Uint8Array, at: number, start: number, length: number): void;
  /** The same bytes in memory that nobody else changes. */
  keep(): Pieces;
}

/** A payload in several pieces of its own. */
export class Pieces implements Payload {
  /** The piece that was read last, and the position of its first byte. Reads mostly go on from there. */
  private index = 0;
  private position = 0;

  constructor(
    private readonly pieces: Uint8Array[],
    readonly length: number,
    readonly structureBytes: number,
  ) {}

  copyTo(target: Uint8Array, at: number, start: number, length: number): void {
    if (start < this.position) this.index = this.position = 0;
    for (let done = 0; done < length;) {
      const piece = this.pieces[this.index];
      const from = start + done - this.position;
      const count = Math.min(piece.length - from, length - done);
      if (count > 0) {
        copyBytes(piece, from, count, target, at + done);
        done += count;
      } else {
        this.position += piece.length;
        this.index++;
      }
    }
  }

  keep(): Pieces {
    return this;
  }
}
