import { Buffer } from 'node:buffer';
import { copyBytes, ignore } from '../../support';
import { checkRange, Limit, protocolError, Size } from '../protocol';
import { decodeStructure, type Unfilled } from '../values';
import type { Budget, Claim } from './budget';
import { type FirstFrame, type Inflow, isLarge } from './inflow';

/** Brings in the attachments of large messages. */
export interface Fetcher {
  /** For one that is admitted and has its structure. */
  fetch(message: Gathering): void;
}

/**
 * A message that is arriving in pieces, or that has to wait. Until it is admitted its frames keep their credit, so the
 * peer can send no more than a window of it. `filled <= linkEnd <= length`, where lanes do not bring it.
 */
export class Gathering implements Claim {
  queue: object | undefined = undefined;
  ahead: this | undefined = undefined;
  behind: this | undefined = undefined;
  readonly length: number;
  /** Only a large one has a use for it. */
  readonly serial: number;
  /** What it asks of a budget, and at which depth. */
  bytes = 0;
  depth = 0;
  isAdmitted = false;
  isAbandoned = false;
  /** The credit that its frames keep. */
  heldCredit = 0;
  /** For its fetcher: called once it is whole or abandoned. */
  onEnd: () => void = ignore;
  private filled = 0;
  /** Pieces may come up to here. */
  private linkEnd: number;
  private readonly structureBytes: number;
  /** What has come before it was opened. Later bytes go straight to their attachments. */
  private readonly pieces: Uint8Array[] = [];
  private unfilled: Unfilled | undefined = undefined;
  /** The attachment that is being filled, and how much of it is. */
  private index = 0;
  private offset = 0;
  private afterAdmission: () => void = ignore;

  /** A result has no `inflow`, since its caller has asked for it. `onWhole` is for a frame after the first. */
  constructor(
    first: FirstFrame,
    private readonly inflow: Inflow | undefined,
    private readonly fetcher: Fetcher,
    private readonly onWhole: () => void,
  ) {
    this.length = first.length;
    this.serial = first.largeCount;
    this.structureBytes = first.structureBytes;
    this.linkEnd = isLarge(first) ? first.structureBytes : first.length;
    this.isAdmitted = inflow === undefined;
    this.addPiece(first.bytes, first.start, first.end, first.cost);
  }

  get isWhole(): boolean {
    return this.filled === this.length;
  }

  get missingBytes(): number {
    return this.length - this.filled;
  }

  /** The rest of the attachment that is being filled. It must be open, and not whole. */
  get nextRoom(): Buffer {
    return (this.unfilled as Unfilled).attachments[this.index].subarray(this.offset);
  }

  /** Takes a More frame. It throws if the peer broke a rule. */
  add(bytes: Buffer, start: number, end: number): void {
    if (this.filled >= this.linkEnd) throw protocolError('it continued a message out of turn');
    const cost = Size.FrameCost + end - start;
    this.inflow?.receive(cost);
    this.addPiece(bytes, start, end, cost);
    this.endIfWhole();
  }

  /** Takes bytes that came by lanes. Without `bytes`, they have been put in `nextRoom`. */
  addPlaced(length: number, bytes?: Buffer): void {
    this.fill(bytes, 0, length);
    this.filled += length;
    this.endIfWhole();
  }

  /** Lets the rest come in pieces. */
  expectPieces(): void {
    this.linkEnd = this.length;
  }

  /** Lets the rest of it come. */
  admit(): void {
    if (this.isAdmitted) return;
    this.isAdmitted = true;
    this.releaseCredit();
    this.fetchIfReady();
  }

  /** Admits it now, or else calls back once the budget has had room and has admitted it. */
  admitWithin(budget: Budget, bytes: number, depth: number, afterAdmission: () => void): void {
    if (this.isAdmitted || this.queue !== undefined) return;
    this.bytes = bytes;
    this.depth = depth;
    if (budget.tryAdmit(bytes, depth)) return this.admit();
    this.afterAdmission = afterAdmission;
    budget.wait(this);
  }

  onAdmitted(): void {
    this.admit();
    this.afterAdmission();
  }

  releaseCredit(): void {
    this.inflow?.release(this.heldCredit);
    this.heldCredit = 0;
  }

  /** Nobody wants the rest. */
  abandon(): void {
    this.isAbandoned = true;
    this.onEnd();
  }

  /** Decodes the structure, which must have come, and allocates the attachments. It throws if the peer broke a rule. */
  open(): Unfilled {
    if (this.unfilled !== undefined) return this.unfilled;
    const { pieces, structureBytes } = this;
    this.unfilled = decodeStructure(Buffer.concat(pieces, structureBytes), this.length - structureBytes);
    let position = 0;
    for (const piece of pieces.splice(0)) {
      const start = Math.max(structureBytes - position, 0);
      this.fill(piece, start, piece.length - start);
      position += piece.length;
    }
    return this.unfilled;
  }

  /** Only if it is whole. */
  decode(): unknown {
    return this.open().value;
  }

  private addPiece(bytes: Buffer, start: number, end: number, cost: number): void {
    const expected = Math.min(this.linkEnd - this.filled, Limit.Piece);
    checkRange('piece length', end - start, expected, expected);
    // The attachments of one that is not large are few enough to be allocated before they have come.
    if (this.isAdmitted && this.filled >= this.structureBytes && this.linkEnd === this.length) this.open();
    if (this.unfilled !== undefined) {
      this.fill(bytes, start, expected);
    } else {
      const piece = Buffer.allocUnsafeSlow(expected);
      copyBytes(bytes, start, expected, piece, 0);
      this.pieces.push(piece);
    }
    this.filled += expected;
    this.heldCredit += cost;
    if (this.isAdmitted) this.releaseCredit();
    this.fetchIfReady();
  }

  private fetchIfReady(): void {
    if (this.isAdmitted && this.filled === this.linkEnd && !this.isWhole) this.fetcher.fetch(this);
  }

  private fill(source: Uint8Array | undefined, start: number, length: number): void {
    const { attachments } = this.unfilled as Unfilled;
    for (let done = 0; done < length;) {
      const attachment = attachments[this.index];
      const count = Math.min(attachment.length - this.offset, length - done);
      if (source !== undefined) copyBytes(source, start + done, count, attachment, this.offset);
      done += count;
      this.offset += count;
      if (this.offset < attachment.length) continue;
      this.index++;
      this.offset = 0;
    }
  }

  private endIfWhole(): void {
    if (!this.isWhole) return;
    this.onEnd();
    this.onWhole();
  }
}
