// What a Call has before its argument: its flags, depth, timeout, name and metadata.
import { copyBytes, NO_BYTES, object, putWord, rangeError, typeError, wordAt } from '../../support';
import type { FirstFrame } from '../messages';
import { CallFlag, checkRange, Limit, protocolError, Size } from '../protocol';
import { ANY_RECEIVER, decode, encode } from '../values';

/** A small record of strings that goes with a call. */
export type Metadata = Readonly<Record<string, string>>;

export const NO_METADATA: Metadata = Object.freeze({});

/** A method's name, with the prefix of a call that has nothing else to say. */
export interface MethodName {
  readonly text: string;
  readonly bytes: Buffer;
  readonly plainPrefix: Buffer;
}

function prefixWith(name: Buffer, flags: number, depth: number, timeout: number, metadata: Uint8Array): Buffer {
  const prefix = Buffer.allocUnsafe(Size.CallHeader + name.length + metadata.length);
  putWord(prefix, 0, timeout);
  putWord(prefix, 4, (flags << 24) | (depth << 16) | metadata.length);
  prefix[8] = name.length;
  copyBytes(name, 0, name.length, prefix, Size.CallHeader);
  copyBytes(metadata, 0, metadata.length, prefix, Size.CallHeader + name.length);
  return prefix;
}

/** `timeout` is the milliseconds that are left. */
export function prefixOf(
  name: MethodName,
  flags: number,
  depth: number,
  timeout: number | undefined,
  metadata: Uint8Array,
): Buffer {
  if (timeout !== undefined) return prefixWith(name.bytes, flags | CallFlag.HasTimeout, depth, timeout, metadata);
  return flags + depth + metadata.length === 0 ? name.plainPrefix : prefixWith(name.bytes, flags, depth, 0, metadata);
}

let lastName: MethodName | undefined;

/** Calls of one method tend to follow each other. */
export function methodNameFrom(text: unknown): MethodName {
  if (lastName !== undefined && text === lastName.text) return lastName;
  if (typeof text !== 'string') throw typeError("the method's name", 'a string', text);
  const bytes = Buffer.from(text);
  if (bytes.length > Limit.NameBytes) throw rangeError("the method's name", `at most ${Limit.NameBytes} bytes`, text);
  lastName = { text, bytes, plainPrefix: prefixWith(bytes, 0, 0, 0, NO_BYTES) };
  return lastName;
}

/** A checked copy. A field that is undefined is left out, so that a header which may be absent can be passed on. */
export function metadataFrom(given: unknown): Record<string, string> {
  const entries = Object.entries(object('metadata', given)).filter(([, value]) => value !== undefined);
  for (const [key, value] of entries)
    if (typeof value !== 'string') throw typeError(`metadata.${key}`, 'a string', value);
  return Object.fromEntries(entries);
}

export function encodeMetadata(metadata: Record<string, string>): Uint8Array {
  if (Object.keys(metadata).length === 0) return NO_BYTES;
  const payload = encode('metadata', metadata, ANY_RECEIVER);
  if (payload.length > Limit.MetadataBytes)
    throw rangeError('metadata', `at most ${Limit.MetadataBytes} bytes`, payload.length);
  const bytes = Buffer.allocUnsafe(payload.length);
  payload.copyTo(bytes, 0);
  return bytes;
}

/** Reads the prefixes of one session's calls, each into its own fields. */
export class PrefixReader {
  flags = 0;
  depth = 0;
  timeout: number | undefined = undefined;
  name = '';
  metadata = NO_METADATA;
  private nameBytes = NO_BYTES;

  /** It throws if the peer broke a rule. */
  read(first: FirstFrame): this {
    const { bytes } = first;
    const at = first.skip(Size.CallHeader);
    const fields = wordAt(bytes, at + 4);
    const nameLength = bytes[at + 8];
    const metadataLength = checkRange('metadata length', fields & 0xffff, 0, Limit.MetadataBytes);
    this.flags = fields >>> 24;
    this.depth = checkRange('depth', (fields >>> 16) & 0xff, 0, Limit.Depth);
    this.timeout = this.flags & CallFlag.HasTimeout ? wordAt(bytes, at) : undefined;
    this.readName(bytes, first.skip(nameLength), nameLength);
    this.metadata =
      metadataLength === 0 ? NO_METADATA : decodeMetadata(bytes, first.skip(metadataLength), metadataLength);
    return this;
  }

  /** Comparing with the last name is much cheaper than making a string. */
  private readName(bytes: Buffer, start: number, length: number): void {
    const { nameBytes } = this;
    let isSame = nameBytes.length === length;
    for (let index = 0; isSame && index < length; index++) isSame = nameBytes[index] === bytes[start + index];
    if (isSame) return;
    this.nameBytes = Buffer.from(bytes.subarray(start, start + length));
    this.name = this.nameBytes.toString();
  }
}

function decodeMetadata(bytes: Buffer, start: number, length: number): Metadata {
  const metadata = decode(bytes, start, start + length, length);
  const isRecord =
    typeof metadata === 'object' && metadata !== null && Object.getPrototypeOf(metadata) === Object.prototype;
  if (isRecord && Object.values(metadata).every((value) => typeof value === 'string')) return metadata as Metadata;
  throw protocolError('its metadata is not a record of strings');
}
