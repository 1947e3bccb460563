// What travels over the queue pair.
import { putWord } from '../../support';
import { checkRange } from './failures';
import { MAX_HANDSHAKE_BYTES } from './hello';

export const FRAME_BYTES = 256;
export const FRAME_HEADER_BYTES = 8;
/** The most bytes of the stream that a Data frame holds. */
export const MAX_DATA_BYTES = FRAME_BYTES - FRAME_HEADER_BYTES;
/** How many receives this side keeps posted, and how many frames it has under way. */
export const FRAME_SLOTS = 16;

export const FrameType = {
  Credit: 1,
  Data: 2,
  Written: 3,
  End: 4,
  Close: 5,
  Widen: 129,
  Window: 130,
  Moved: 131,
} as const;
export type FrameType = (typeof FrameType)[keyof typeof FrameType];

/** The body of a Widen frame, from a writer that follows every Window. */
export const WIDEN_BYTES = 4;
/** The body of a Window frame. */
export const WINDOW_BYTES = 20;
/** Of a type from here on that a release does not know, only the grant counts. */
export const FIRST_IGNORABLE_TYPE = 128;

/** A grant returns credit. It is one uint32, so that it also fits in immediate data. */
export const grantOf = (frames: number, bytes: number): number => frames * 2 ** 24 + bytes;
export const framesIn = (grant: number): number => grant >>> 24;
export const bytesIn = (grant: number): number => grant & 0xff_ffff;

/** `length` is that of the stream bytes which the frame carries or announces. */
export function writeFrameHeader(target: Buffer, at: number, type: number, length: number, grant: number): void {
  putWord(target, at, (type << 24) | length);
  putWord(target, at + 4, grant);
}

export const VERDICT_BYTES = 8;
export const ACCEPTED = 0;
export const MAX_REASON_BYTES = 1024;

/** The first bytes of the server's stream. The body is its handshake, or its reason to refuse. */
export function encodeVerdict(code: number, channelHeader: Buffer, body: Buffer): Buffer {
  const header = Buffer.alloc(VERDICT_BYTES);
  header.set([code, 0, 0, channelHeader.length]);
  header.writeUInt32BE(body.length, 4);
  return Buffer.concat([header, channelHeader, body]);
}

export function decodeVerdict(header: Buffer): { code: number; channelHeaderLength: number; bodyLength: number } {
  const [code, , , channelHeaderLength] = header;
  const limit = code === ACCEPTED ? MAX_HANDSHAKE_BYTES : MAX_REASON_BYTES;
  return { code, channelHeaderLength, bodyLength: checkRange('reply length', header.readUInt32BE(4), 0, limit) };
}
