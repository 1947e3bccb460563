// What travels in private data.
import { packFeatures, unpackFeatures } from '../../capabilities';
import { type FeatureName, RemoteMemory } from '../../verbs';
import { checkRange, protocolError } from './failures';

const MAGIC = Buffer.from('RDVS', 'latin1');
export const VERSION = 1;
/** The magic, the version and the header's length: the same in every version. */
const PREFIX_BYTES = 6;
const FIELD_BYTES = 28;
const AFFINITY_BYTES = 4;
const REFUSAL_BYTES = 8;
const REDIRECT_BYTES = 10;

export const MAX_HANDSHAKE_BYTES = 65_536;
const MAX_CHANNEL_HEADER_BYTES = 1024;
export const MIN_WINDOW_BYTES = 4096;
export const MAX_WINDOW_BYTES = 8 * 1024 * 1024;
const MIN_FRAMES = 4;

/** Why a server says no. A code that this release does not know counts as `Application`. */
export const RefusalCode = {
  Application: 1,
  Protocol: 2,
  Version: 3,
  Busy: 4,
  Retry: 5,
  Redirect: 6,
  NoRoom: 7,
  NoRoute: 8,
} as const;
/** The affinity of a client that any worker may serve. */
export const ANY_WORKER = 0;

/** What each side tells the other first. Only a request has an opening. */
export interface Hello {
  features: FeatureName[];
  /** How many frames the other side may send before it gets credit. */
  frames: number;
  /** The ring that the other side writes to. */
  window: RemoteMemory;
  channelHeaderLength: number;
  handshakeLength: number;
  /** The start of the channel header and the handshake. */
  opening: Buffer;
  /**
   * Present in a request if the client follows a redirect, and requests with the same one belong on one worker. Present
   * in an acceptance if the server shares its port.
   */
  affinity?: number;
}

const prefix = (length: number): Buffer => Buffer.from([...MAGIC, VERSION, length]);

/** The version that the bytes claim, if they are of this protocol at all. */
export function versionOf(bytes: Buffer): number | undefined {
  return bytes.length >= PREFIX_BYTES && MAGIC.equals(bytes.subarray(0, 4)) ? bytes[4] : undefined;
}

/** Takes as much of the opening as fits in `limit` bytes, and says how much that was. */
export function encodeHello(hello: Hello, limit: number): { bytes: Buffer; taken: number } {
  const features = packFeatures(hello.features);
  const fields = Buffer.alloc(FIELD_BYTES + (hello.affinity === undefined ? 0 : AFFINITY_BYTES));
  const length = PREFIX_BYTES + features.length + fields.length;
  const taken = Math.min(hello.opening.length, limit - length);
  fields.set([hello.frames, taken]);
  fields.writeUInt16BE(hello.channelHeaderLength, 2);
  fields.writeUInt32BE(hello.handshakeLength, 4);
  fields.set(hello.window.toBytes(), 8);
  if (hello.affinity !== undefined) fields.writeUInt32BE(hello.affinity, FIELD_BYTES);
  return { bytes: Buffer.concat([prefix(length), features, fields, hello.opening.subarray(0, taken)]), taken };
}

export function decodeHello(bytes: Buffer): Hello {
  const version = versionOf(bytes);
  if (version === undefined) throw protocolError('it does not speak the socket protocol of rdma-verbs/net');
  if (version !== VERSION) throw protocolError(`it speaks version ${version}, and this side version ${VERSION}`);
  const start = PREFIX_BYTES + 2 + (bytes[PREFIX_BYTES + 1] ?? 0);
  const length = checkRange('header length', bytes[5], start + FIELD_BYTES, bytes.length);
  const fields = bytes.subarray(start, length);
  const channelHeaderLength = checkRange('channel header length', fields.readUInt16BE(2), 0, MAX_CHANNEL_HEADER_BYTES);
  const handshakeLength = checkRange('handshake length', fields.readUInt32BE(4), 0, MAX_HANDSHAKE_BYTES);
  const room = Math.min(bytes.length - length, channelHeaderLength + handshakeLength);
  const opening = bytes.subarray(length, length + checkRange('count of opening bytes', fields[1], 0, room));
  const frames = checkRange('frame credit', fields[0], MIN_FRAMES, 255);
  checkRange('window size', Number(fields.readBigUInt64BE(20)), MIN_WINDOW_BYTES, MAX_WINDOW_BYTES);
  try {
    const features = unpackFeatures(bytes.subarray(PREFIX_BYTES, start));
    const window = RemoteMemory.fromBytes(fields.subarray(8));
    const affinity = fields.length < FIELD_BYTES + AFFINITY_BYTES ? undefined : fields.readUInt32BE(FIELD_BYTES);
    return { features, frames, window, channelHeaderLength, handshakeLength, opening, affinity };
  } catch (error) {
    throw protocolError(`its hello cannot be read (${(error as Error).message})`);
  }
}

/** At most `limit` bytes of a text, cut between characters. */
export function encodeText(text: string, limit: number): Buffer {
  const bytes = Buffer.alloc(limit);
  return bytes.subarray(0, bytes.write(text));
}

export function encodeRefusal(code: number, reason: string, limit: number): Buffer {
  const text = encodeText(reason, limit - REFUSAL_BYTES);
  return Buffer.concat([prefix(REFUSAL_BYTES), Buffer.from([code, text.length]), text]);
}

/** A refusal has this form in every version, so that a refusal of the version can be read. */
export function decodeRefusal(bytes: Buffer): { code: number; reason: string } | undefined {
  if (versionOf(bytes) === undefined || bytes[5] < REFUSAL_BYTES || bytes.length < bytes[5] + bytes[7])
    return undefined;
  return bytes.length < REFUSAL_BYTES
    ? undefined
    : { code: bytes[6], reason: bytes.toString('utf8', bytes[5], bytes[5] + bytes[7]) };
}

export function encodeRedirect(port: number): Buffer {
  return Buffer.concat([prefix(REDIRECT_BYTES), Buffer.from([RefusalCode.Redirect, 0, port >> 8, port & 0xff])]);
}

/** The port that a refusal sends its client to, if it is a redirect. */
export function decodeRedirect(bytes: Buffer): number | undefined {
  if (decodeRefusal(bytes)?.code !== RefusalCode.Redirect) return undefined;
  checkRange('header length', bytes[5], REDIRECT_BYTES, bytes.length);
  return checkRange('port to go to', bytes.readUInt16BE(REFUSAL_BYTES), 1, 0xffff);
}
