import { RdmaError } from '../../support';
import { type MemoryRegion, type QueuePair, type Received, RemoteMemory } from '../../verbs';

// The protocol of rdma-core's rping. In a round the client advertises a buffer of text, which the server reads, and
// then another, which the server writes the text back to. The server answers each advertisement when it is done.

export const DEFAULT_PORT = 7174;
/** rping's own bounds. */
export const MIN_SIZE = 26;
export const MAX_SIZE = 65535;
/** An address (8), a key (4) and a length (4), big-endian. */
const MESSAGE_BYTES = 16;

/** One side's messages. A receive is always posted before the peer can send. */
export class Messenger {
  private readonly incoming: MemoryRegion;
  private readonly outgoing: MemoryRegion;
  private expected: Promise<Received>;

  constructor(private readonly queuePair: QueuePair) {
    this.incoming = queuePair.protectionDomain.allocate(MESSAGE_BYTES);
    this.outgoing = queuePair.protectionDomain.allocate(MESSAGE_BYTES);
    this.expected = this.expect();
  }

  /** Without `memory`, the message only says to go ahead. */
  send(memory?: RemoteMemory): Promise<void> {
    this.outgoing.buffer.writeBigUInt64BE(memory?.address ?? 0n, 0);
    this.outgoing.buffer.writeUInt32BE(memory?.key ?? 0, 8);
    this.outgoing.buffer.writeUInt32BE(memory?.length ?? 0, 12);
    return this.queuePair.send(this.outgoing);
  }

  async receive(): Promise<RemoteMemory> {
    const { byteLength } = await this.expected;
    if (byteLength !== MESSAGE_BYTES) throw protocolError(`a message of ${byteLength} bytes, not ${MESSAGE_BYTES}`);
    const { buffer } = this.incoming;
    const fields = { address: buffer.readBigUInt64BE(0), key: buffer.readUInt32BE(8), length: buffer.readUInt32BE(12) };
    this.expected = this.expect();
    return new RemoteMemory(fields);
  }

  private expect(): Promise<Received> {
    const receiving = this.queuePair.receive(this.incoming);
    // The last one is never awaited.
    receiving.catch(() => {});
    return receiving;
  }
}

export function protocolError(what: string): RdmaError {
  return new RdmaError(
    'ERR_RDMA_PROTOCOL',
    `The peer sent ${what}. Check that it is rping or rdma-verbs ping, with a --size no smaller than the client's.`,
  );
}
