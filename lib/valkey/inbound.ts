import type { Span } from '../transport';
import type { Batch, Completions, MemoryRegion, QueuePair, RemoteMemory } from '../verbs';
import type { Outbound } from './outbound';
import { decodeAnnouncement, MESSAGE_BYTES, Opcode, protocolError } from './protocol';

/**
 * The server drops a client that runs out of receives, but waits for one whose buffer is full. With the default buffer,
 * these last for writes of 32 bytes, about the shortest published message, however long the event loop is blocked.
 */
export const RECEIVE_DEPTH = 4096;
const RECEIVES_PER_POST = 64;

/** What the server sends: bytes into the buffer, and control messages. */
export class Inbound {
  /** The buffer, as the server is told of it. */
  readonly remote: RemoteMemory;
  private readonly bytes: Buffer;
  private readonly slots: MemoryRegion;
  private readonly batch: Batch;
  // Places in the buffer: `consumed <= arrived <= bytes.length`.
  private consumed = 0;
  private arrived = 0;
  // Counts of receives, which complete in order: `receivesTaken <= receivesStaged <= receivesTaken + RECEIVE_DEPTH`.
  private receivesTaken = 0;
  private receivesStaged = 0;

  constructor(
    { protectionDomain: domain, batch }: QueuePair,
    private readonly id: number,
    bufferBytes: number,
  ) {
    this.batch = batch;
    const region = domain.allocate(bufferBytes, { remoteWrite: true });
    this.remote = region.remote(0, bufferBytes);
    this.bytes = region.buffer.subarray(0, bufferBytes);
    this.slots = domain.allocate(RECEIVE_DEPTH * MESSAGE_BYTES);
  }

  /** How many bytes wait to be read. */
  get available(): number {
    return this.arrived - this.consumed;
  }

  stageReceives(): void {
    const end = this.receivesTaken + RECEIVE_DEPTH;
    if (end - this.receivesStaged < RECEIVES_PER_POST) return;
    while (this.receivesStaged < end) {
      this.batch.receive(this.id, this.slots, offsetOf(this.receivesStaged++), MESSAGE_BYTES);
    }
  }

  /** Takes a receive that has succeeded. It throws if the server has broken the protocol. */
  accept(completions: Completions, index: number, outbound: Outbound): void {
    const receive = this.receivesTaken++;
    // Plain writes may have come first, so the completion's own length says nothing.
    if (completions.remoteWrite(index)) return this.acceptBytes(completions.immediate(index) as number);
    const length = completions.byteLength(index);
    if (length !== MESSAGE_BYTES) throw protocolError(`it sent a message of ${length} bytes, not ${MESSAGE_BYTES}`);
    const message = this.slots.buffer.subarray(offsetOf(receive), offsetOf(receive) + MESSAGE_BYTES);
    const opcode = message.readUInt16BE();
    switch (opcode) {
      case Opcode.GetServerFeatures:
        return outbound.acceptAnswer();
      case Opcode.AnnounceBuffer:
        return outbound.acceptBuffer(decodeAnnouncement(message));
      case Opcode.SetClientFeatures:
      case Opcode.KeepAlive:
        return;
      default:
        throw protocolError(`it sent the unknown opcode ${opcode}`);
    }
  }

  peek(span: Span): Span {
    return span.set(this.bytes, this.consumed, this.available);
  }

  /** Starts again at the buffer's beginning once its last byte has been read, and says whether it did. */
  skip(length: number): boolean {
    this.consumed += length;
    if (this.consumed < this.bytes.length) return false;
    this.arrived = this.consumed = 0;
    return true;
  }

  private acceptBytes(count: number): void {
    const room = this.bytes.length - this.arrived;
    if (count > room) throw protocolError(`it counted ${count} bytes where the buffer had room for ${room}`);
    this.arrived += count;
  }
}

function offsetOf(receive: number): number {
  return (receive % RECEIVE_DEPTH) * MESSAGE_BYTES;
}
