// Valkey's protocol for RDMA, as its src/rdma.c has it. docs/valkey.md describes it.
import { MAX_UINT64, protocolChecks } from '../support';
import { RemoteMemory } from '../verbs';

/** The length of every control message. */
export const MESSAGE_BYTES = 32;
/** How many receives the server keeps posted. Each message, and each write with immediate data, takes one. */
export const SERVER_RECEIVES = 1024;

/** The first two bytes of a control message. */
export const enum Opcode {
  GetServerFeatures = 0,
  SetClientFeatures = 1,
  KeepAlive = 2,
  AnnounceBuffer = 3,
}

/** Where the fields of an announcement are. */
const enum Field {
  Address = 16,
  Length = 24,
  Key = 28,
}

export const { protocolError } = protocolChecks("The server broke Valkey's RDMA protocol");

export function encodeAnnouncement({ address, length, key }: RemoteMemory, message: Buffer): void {
  message.writeUInt16BE(Opcode.AnnounceBuffer);
  message.writeBigUInt64BE(address, Field.Address);
  message.writeUInt32BE(length, Field.Length);
  message.writeUInt32BE(key, Field.Key);
}

export function decodeAnnouncement(message: Buffer): RemoteMemory {
  const address = message.readBigUInt64BE(Field.Address);
  const length = message.readUInt32BE(Field.Length);
  if (length === 0) throw protocolError('it announced an empty buffer');
  if (address + BigInt(length) > MAX_UINT64) throw protocolError('it announced a buffer beyond the last address');
  return new RemoteMemory({ address, length, key: message.readUInt32BE(Field.Key) });
}
