// What a channel of a group adds to the handshake. docs/socket-protocol.md is the specification.
import { isUtf8 } from 'node:buffer';
import { checkRange, protocolError } from '../../transport';

export const MAX_CHANNELS = 64;
export const MAX_GROUP_ID_BYTES = 255;
const STAMP_BYTES = 16;
const FIXED_BYTES = STAMP_BYTES + 3;

/** Who speaks, and how many dials it has made. */
export interface Stamp {
  /** Random, so that a peer which has restarted is another one. */
  instance: bigint;
  sequence: bigint;
}

/** One channel of one dial. */
export interface ChannelRequest extends Stamp {
  group: string;
  channel: number;
  count: number;
}

export function encodeStamp({ instance, sequence }: Stamp): Buffer {
  const bytes = Buffer.alloc(STAMP_BYTES);
  bytes.writeBigUInt64BE(instance);
  bytes.writeBigUInt64BE(sequence, 8);
  return bytes;
}

export function decodeStamp(bytes: Buffer): Stamp {
  if (bytes.length < STAMP_BYTES) throw protocolError('its channel header is too short');
  return { instance: bytes.readBigUInt64BE(), sequence: bytes.readBigUInt64BE(8) };
}

export function encodeChannelRequest(request: ChannelRequest): Buffer {
  const group = Buffer.from(request.group);
  return Buffer.concat([encodeStamp(request), Buffer.from([request.channel, request.count, group.length]), group]);
}

export function decodeChannelRequest(bytes: Buffer): ChannelRequest {
  if (bytes.length < FIXED_BYTES) throw protocolError('its channel header is too short');
  const [channel, count, length] = bytes.subarray(STAMP_BYTES);
  checkRange('channel count', count, 1, MAX_CHANNELS);
  checkRange('channel ID', channel, 0, count - 1);
  checkRange('group ID length', length, 1, bytes.length - FIXED_BYTES);
  const group = bytes.subarray(FIXED_BYTES, FIXED_BYTES + length);
  if (!isUtf8(group)) throw protocolError('its group ID is not UTF-8');
  return { ...decodeStamp(bytes), group: group.toString(), channel, count };
}
