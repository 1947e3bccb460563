import type { Batch, MemoryRegion, ProtectionDomain, RemoteMemory } from '../verbs';
import { encodeAnnouncement, MESSAGE_BYTES, Opcode, protocolError, SERVER_RECEIVES } from './protocol';

export const SEND_DEPTH = 64;
const WRITES_PER_SIGNAL = 16;
/** A request's ID is this, plus how many bytes of the ring its completion frees. */
const FIRST_ID = 1;
/** A message that finds no receive breaks the connection, so writes leave a few for control messages. */
const MAX_UNCONFIRMED = SERVER_RECEIVES - 16;
/** Early enough for the answer to come before writes have to wait. */
const ASK_AFTER = SERVER_RECEIVES / 2;
/** The most that UTF-8 takes for one unit of a string. */
const BYTES_PER_UNIT = 3;

/** Where the two control messages lie. Neither ever changes. */
const enum Message {
  Announcement = 0,
  Question = 32,
}

/**
 * What the client sends. Bytes gather in a ring, from which writes take as many as the server's buffer has room for.
 *
 * The protocol has no credit for the server's receives. But the server handles them in order and posts each again, so
 * its answer to a question about its features confirms every message before that question.
 */
export class Outbound {
  /** Whether the server must be told of the client's buffer. */
  announcing = true;
  /** Whether to have the last write confirmed. */
  finishing = false;
  private readonly region: MemoryRegion;
  private readonly ring: Buffer;
  private readonly messages: MemoryRegion;
  private readonly writeOptions = { immediate: 0, signaled: false };
  /** The server's buffer, and how much of it is filled. */
  private target: RemoteMemory | undefined = undefined;
  private filled = 0;
  // Bytes since the start, at each stage of the ring.
  private copied = 0;
  private staged = 0;
  private signaled = 0;
  private freed = 0;
  private unsignaledWrites = 0;
  // Counts of what has taken one of the server's receives.
  private sent = 0;
  private sentByLastWrite = 0;
  private sentBeforeQuestion: number | undefined = undefined;
  private confirmed = 0;

  constructor(
    domain: ProtectionDomain,
    private readonly batch: Batch,
    ringBytes: number,
    ownBuffer: RemoteMemory,
  ) {
    this.region = domain.allocate(ringBytes);
    this.ring = this.region.buffer.subarray(0, ringBytes);
    this.messages = domain.allocate(2 * MESSAGE_BYTES);
    encodeAnnouncement(ownBuffer, this.messages.buffer.subarray(Message.Announcement));
    this.messages.buffer.writeUInt16BE(Opcode.GetServerFeatures, Message.Question);
  }

  /** Whether the server has ever announced its buffer. */
  get hasTarget(): boolean {
    return this.target !== undefined;
  }

  /** Whether every byte has been handed to the device. */
  get isEmpty(): boolean {
    return this.staged === this.copied;
  }

  /** Whether the server has taken every byte. */
  get isConfirmed(): boolean {
    return this.isEmpty && this.confirmed >= this.sentByLastWrite;
  }

  /** How many bytes fit in one piece. */
  private get room(): number {
    const { length } = this.ring;
    return Math.min(length - (this.copied - this.freed), length - (this.copied % length));
  }

  /** Copies what fits, and returns where it stopped. */
  copy(source: Buffer, start: number): number {
    let at = start;
    for (let room; at < source.length && (room = this.room) > 0;) {
      const length = source.copy(this.ring, this.copied % this.ring.length, at, Math.min(at + room, source.length));
      this.copied += length;
      at += length;
    }
    return at;
  }

  /** Encodes a text straight into the ring if it is sure to fit, and says whether it did. */
  copyText(text: string): boolean {
    if (text.length * BYTES_PER_UNIT > this.room) return false;
    this.copied += this.ring.write(text, this.copied % this.ring.length);
    return true;
  }

  /** Stages all that may be sent now. */
  stage(): void {
    const { batch, target } = this;
    if (this.announcing && batch.available > 0) {
      this.announcing = false;
      this.stageMessage(Message.Announcement);
    }
    if (target === undefined) return;
    while (!this.isEmpty && this.filled < target.length && this.mayWrite) this.stageWrite(target);
    if (this.questionIsDue && batch.available > 0) {
      this.sentBeforeQuestion = this.sent;
      this.stageMessage(Message.Question);
    }
  }

  /** An empty write takes no receive, and the server's device acknowledges it even while the server is busy. */
  stageProbe(): void {
    const { batch, target } = this;
    if (target !== undefined && batch.available > 0) batch.write(FIRST_ID, this.region, 0, 0, target);
  }

  complete(id: number): void {
    this.freed += id - FIRST_ID;
  }

  acceptBuffer(buffer: RemoteMemory): void {
    const room = (this.target?.length ?? 0) - this.filled;
    if (room > 0) throw protocolError(`it announced a buffer while the last one had room for ${room} bytes`);
    this.target = buffer;
    this.filled = 0;
  }

  acceptAnswer(): void {
    if (this.sentBeforeQuestion === undefined) throw protocolError('it gave its features without being asked');
    this.confirmed = this.sentBeforeQuestion;
    this.sentBeforeQuestion = undefined;
  }

  private get mayWrite(): boolean {
    return this.sent - this.confirmed < MAX_UNCONFIRMED && this.batch.available > 0;
  }

  private get questionIsDue(): boolean {
    if (this.sentBeforeQuestion !== undefined) return false;
    return this.sent - this.confirmed >= ASK_AFTER || (this.finishing && this.isEmpty && !this.isConfirmed);
  }

  private stageMessage(message: Message): void {
    this.batch.send(FIRST_ID, this.messages, message, MESSAGE_BYTES);
    this.sent++;
  }

  private stageWrite(target: RemoteMemory): void {
    const { ring, writeOptions } = this;
    const offset = this.staged % ring.length;
    const length = Math.min(this.copied - this.staged, ring.length - offset, target.length - this.filled);
    this.staged += length;
    const unsignaledBytes = this.staged - this.signaled;
    writeOptions.immediate = length;
    writeOptions.signaled = ++this.unsignaledWrites === WRITES_PER_SIGNAL || unsignaledBytes * 4 >= ring.length;
    const id = FIRST_ID + (writeOptions.signaled ? unsignaledBytes : 0);
    this.batch.write(id, this.region, offset, length, target, this.filled, writeOptions);
    this.filled += length;
    this.sentByLastWrite = ++this.sent;
    if (!writeOptions.signaled) return;
    this.signaled = this.staged;
    this.unsignaledWrites = 0;
  }
}
