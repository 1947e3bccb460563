import { Purpose, type Span } from '../transport';
import type { Batch, MemoryRegion, QueuePair, RemoteMemory } from '../verbs';
import { encodeAnnouncement, MESSAGE_BYTES, Opcode, protocolError, SERVER_RECEIVES } from './protocol';

export const SEND_DEPTH = 64;
const WRITES_PER_SIGNAL = 16;
/** A message that finds no receive breaks the connection, so writes leave a few for control messages. */
const MAX_UNCONFIRMED = SERVER_RECEIVES - 16;
/** Early enough for the answer to come before writes have to wait. */
const ASK_AFTER = SERVER_RECEIVES / 2;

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
  isAnnouncing = true;
  /** Whether to have the last write confirmed. */
  isEnding = false;
  private readonly region: MemoryRegion;
  private readonly ring: Buffer;
  private readonly messages: MemoryRegion;
  private readonly writeOptions = { immediate: 0, signaled: false };
  /** The server's buffer, and how much of it is filled. */
  private target: RemoteMemory | undefined = undefined;
  private filled = 0;
  private readonly batch: Batch;
  // Positions in the stream: `arrived <= signaled <= staged <= copied <= arrived + ring.length`.
  /** The server's device has acknowledged the bytes up to here, which frees their room. */
  private arrived = 0;
  /** A completion will report the bytes up to here. */
  private signaled = 0;
  /** The bytes up to here have been handed to the device. */
  private staged = 0;
  /** The bytes up to here are in the ring. */
  private copied = 0;
  /** What `signaled` was at each request whose completion has not come, oldest first. */
  private readonly marks: number[] = [];
  private unsignaledWrites = 0;
  // Counts of the writes and messages that take one of the server's receives. None is above `sent`.
  private sent = 0;
  /** Up to the last write. */
  private sentByLastWrite = 0;
  /** Up to the question that has no answer yet, if there is one. */
  private sentBeforeQuestion: number | undefined = undefined;
  /** Those that the server is known to have handled. */
  private confirmed = 0;

  constructor(
    { protectionDomain: domain, batch }: QueuePair,
    private readonly id: number,
    ringBytes: number,
    ownBuffer: RemoteMemory,
  ) {
    this.batch = batch;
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

  /** Whether the server's device has every byte, which its program may not have taken. */
  get allArrived(): boolean {
    return this.arrived === this.copied || this.isConfirmed;
  }

  reserve(wanted: number, span: Span): Span {
    const { ring, copied } = this;
    const at = copied % ring.length;
    return span.set(ring, at, Math.min(wanted, this.arrived + ring.length - copied, ring.length - at));
  }

  commit(length: number): void {
    this.copied += length;
  }

  /** Stages all that may be sent now. */
  stage(): void {
    const { batch, target } = this;
    if (this.isAnnouncing && batch.available > 0) {
      this.isAnnouncing = false;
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
    if (target === undefined || batch.available === 0) return;
    batch.write(this.id | Purpose.Probe, this.region, 0, 0, target);
    this.expectCompletion();
  }

  complete(): void {
    this.arrived = this.marks.shift() as number;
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
    return this.sent - this.confirmed >= ASK_AFTER || (this.isEnding && this.isEmpty && !this.isConfirmed);
  }

  private stageMessage(message: Message): void {
    this.batch.send(this.id | Purpose.Send, this.messages, message, MESSAGE_BYTES);
    this.expectCompletion();
    this.sent++;
  }

  private stageWrite(target: RemoteMemory): void {
    const { ring, writeOptions } = this;
    const offset = this.staged % ring.length;
    const length = Math.min(this.copied - this.staged, ring.length - offset, target.length - this.filled);
    this.staged += length;
    this.unsignaledWrites++;
    const ringIsFilling = 4 * (this.staged - this.signaled) >= ring.length;
    const isLast = this.isEnding && this.isEmpty;
    writeOptions.immediate = length;
    writeOptions.signaled = this.unsignaledWrites === WRITES_PER_SIGNAL || ringIsFilling || isLast;
    this.batch.write(this.id | Purpose.Send, this.region, offset, length, target, this.filled, writeOptions);
    this.filled += length;
    this.sent++;
    this.sentByLastWrite = this.sent;
    if (writeOptions.signaled) this.expectCompletion();
  }

  /** A request's completion also reports the writes before it. */
  private expectCompletion(): void {
    this.signaled = this.staged;
    this.marks.push(this.staged);
    this.unsignaledWrites = 0;
  }
}
