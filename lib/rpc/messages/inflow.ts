// The receiving side of messages: their first frames, their pieces, and the credit that is owed for them.
import { Buffer } from 'node:buffer';
import { copyBytes, ignore, NO_BYTES, wordAt } from '../../support';
import { checkRange, encodeNumbers, type Frame, Limit, type Outbox, protocolError, Size } from '../protocol';
import { decode, decodePieces, Pieces } from '../values';
import type { Budget, Claim } from './budget';

/** A message's first frame, where it lies. A session reuses one, so it holds only until users' code runs. */
export class FirstFrame {
  bytes = NO_BYTES;
  /** What has not been read yet: first the prefix, and then the first piece. */
  start = 0;
  end = 0;
  /** Of the whole payload. */
  length = 0;
  structureBytes = 0;
  /** What it has cost in credit. */
  cost = 0;

  get isWhole(): boolean {
    return this.length === this.end - this.start;
  }

  /** Like all here, it throws if the peer broke a rule. */
  read(bytes: Buffer, start: number, end: number, maxBytes: number): this {
    this.bytes = bytes;
    this.start = start;
    this.end = end;
    this.cost = Size.FrameCost + end - start;
    this.skip(Size.MessageHeader);
    this.length = checkRange('message length', wordAt(bytes, start), 0, maxBytes);
    this.structureBytes = checkRange("structure's length", wordAt(bytes, start + 4), 0, this.length);
    return this;
  }

  /** Passes over so many bytes of the prefix, and returns where they start. */
  skip(length: number): number {
    const { start } = this;
    if (length > this.end - start) throw protocolError('it sent a frame that is too short');
    this.start = start + length;
    return start;
  }

  /** Only if it is whole. */
  decode(): unknown {
    return decode(this.bytes, this.start, this.end, this.structureBytes);
  }
}

/** The credit of one flow from the peer. `owed <= outstanding`, and a frame may come while `outstanding` is below the window. */
export class Inflow {
  /** What the frames have cost that have not been granted again. */
  private outstanding = 0;
  /** How much of that could be. */
  private owed = 0;

  constructor(
    private readonly outbox: Outbox,
    private readonly creditFrame: Frame,
    private readonly subject: number,
  ) {}

  receive(cost: number): void {
    if (this.outstanding >= Limit.Window) throw protocolError('it sent a message without credit');
    this.outstanding += cost;
  }

  release(cost: number): void {
    this.owed += cost;
    if (2 * this.owed < Limit.Window) return;
    this.outbox.send(this.creditFrame, this.subject, encodeNumbers(this.owed));
    this.outstanding -= this.owed;
    this.owed = 0;
  }
}

/**
 * A message that is arriving in pieces, or that has to wait. Until it is admitted its frames keep their credit, so the
 * peer can send no more than a window of it.
 */
export class Gathering implements Claim {
  queue: object | undefined = undefined;
  ahead: this | undefined = undefined;
  behind: this | undefined = undefined;
  readonly length: number;
  /** What it asks of a budget, and at which depth. */
  bytes = 0;
  depth = 0;
  isAdmitted = false;
  /** The credit that its frames keep. */
  heldCredit = 0;
  private filled = 0;
  private readonly structureBytes: number;
  private readonly pieces: Uint8Array[] = [];
  private afterAdmission: () => void = ignore;

  /** A result has no `inflow`, since its caller has asked for it. */
  constructor(
    first: FirstFrame,
    private readonly inflow: Inflow | undefined,
  ) {
    this.length = first.length;
    this.structureBytes = first.structureBytes;
    this.addPiece(first.bytes, first.start, first.end, first.cost);
  }

  get isWhole(): boolean {
    return this.filled === this.length;
  }

  /** Takes a More frame. */
  add(bytes: Buffer, start: number, end: number): void {
    if (this.isWhole) throw protocolError('it continued a message that is whole');
    const cost = Size.FrameCost + end - start;
    this.inflow?.receive(cost);
    this.addPiece(bytes, start, end, cost);
  }

  /** Lets the rest of it come. */
  admit(): void {
    this.isAdmitted = true;
    this.releaseCredit();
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

  decode(): unknown {
    return decodePieces(new Pieces(this.pieces, this.length, this.structureBytes));
  }

  private addPiece(bytes: Buffer, start: number, end: number, cost: number): void {
    const expected = Math.min(this.length - this.filled, Limit.Piece);
    const piece = Buffer.allocUnsafeSlow(checkRange('piece length', end - start, expected, expected));
    copyBytes(bytes, start, expected, piece, 0);
    this.pieces.push(piece);
    this.filled += expected;
    this.heldCredit += cost;
    if (this.isAdmitted) this.releaseCredit();
  }
}
