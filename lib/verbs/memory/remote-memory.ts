import {
  bytesOf,
  inspectAs,
  integer,
  MAX_UINT32,
  MAX_UINT64,
  object,
  parseUnsigned,
  rangeError,
  typeError,
} from '../../support';

const ENCODED_BYTES = 20;

/** The JSON form of {@link RemoteMemory}. The address is hexadecimal text, since JSON has no 64-bit integers. */
export interface RemoteMemoryJson {
  /** The address, such as `'0x7f0000001000'`. */
  address: string;
  /** The remote key. */
  key: number;
  /** The length in bytes. */
  length: number;
}

/** Remote memory as a descriptor has it: the halves of its address and its key as signed words. */
export interface Place {
  readonly low: number;
  readonly high: number;
  readonly key: number;
  readonly length: number;
}

/** Checks a range, and returns its length. */
export function lengthOfRange(start: number, end: number, total: number): number {
  return integer('end', end, integer('start', start, 0, total), total) - start;
}

/** A range of a peer's memory, and the key that opens it. It is a plain value: it keeps nothing alive. */
export class RemoteMemory {
  /** The address of the first byte, as the peer's device knows it. */
  readonly address: bigint;
  /** The remote key. */
  readonly key: number;
  /** The length in bytes. */
  readonly length: number;
  // The same again, where nothing can intercept it, and in words, since bigints are too slow for the hot path.
  readonly #place: Place;

  static {
    inspectAs(this, ({ address, length }) => ({ address: `0x${address.toString(16)}`, length }));
  }

  /** Each number may also be decimal or `0x` text. */
  constructor(fields: { address: bigint | number | string; key: number | string; length: number | string }) {
    const address = parseUnsigned('address', object('remote memory', fields).address, MAX_UINT64);
    const key = Number(parseUnsigned('key', fields.key, MAX_UINT32));
    const length = Number(parseUnsigned('length', fields.length, Number.MAX_SAFE_INTEGER));
    if (address + BigInt(length) > MAX_UINT64 + 1n)
      throw rangeError('length', 'within the 64-bit address space', length);
    this.address = address;
    this.key = key;
    this.length = length;
    const [low, high] = [Number(BigInt.asIntN(32, address)) | 0, Number(BigInt.asIntN(32, address >> 32n)) | 0];
    this.#place = { low, high, key: key | 0, length };
    Object.freeze(this);
  }

  /**
   * Runs nobody's code, and so gives nothing for a proxy or a copy.
   * @internal
   */
  static placeOf(value: unknown): Place | undefined {
    return typeof value === 'object' && value !== null && #place in value ? value.#place : undefined;
  }

  /** Reads what `toJSON` made, after `JSON.parse`. */
  static fromJSON(json: RemoteMemoryJson): RemoteMemory {
    return new RemoteMemory(json);
  }

  /** Reads what `toBytes` made, and ignores any padding after it. */
  static fromBytes(bytes: ArrayBufferView): RemoteMemory {
    const encoded = bytesOf('bytes', bytes);
    if (encoded.length < ENCODED_BYTES) throw rangeError('the number of bytes', 'at least 20', encoded.length);
    const length = String(encoded.readBigUInt64BE(12));
    return new RemoteMemory({ address: encoded.readBigUInt64BE(0), key: encoded.readUInt32BE(8), length });
  }

  /** A part of the range, in bytes from its start. It never clamps. */
  slice(start = 0, end = this.length): RemoteMemory {
    const length = lengthOfRange(start, end, this.length);
    return new RemoteMemory({ address: this.address + BigInt(start), key: this.key, length });
  }

  /** Lets `JSON.stringify` write it. */
  toJSON(): RemoteMemoryJson {
    return { address: `0x${this.address.toString(16)}`, key: this.key, length: this.length };
  }

  /** 20 big-endian bytes: the address (8), the key (4) and the length (8). */
  toBytes(): Buffer {
    const bytes = Buffer.alloc(ENCODED_BYTES);
    bytes.writeBigUInt64BE(this.address, 0);
    bytes.writeUInt32BE(this.key, 8);
    bytes.writeBigUInt64BE(BigInt(this.length), 12);
    return bytes;
  }
}

/** Also takes what is left of a RemoteMemory after JSON or a structured clone, or behind a proxy. */
export function readPlace(value: unknown): Place {
  const place = RemoteMemory.placeOf(value);
  if (place !== undefined) return place;
  const fields = value as RemoteMemory | undefined;
  if (fields?.key === undefined) throw typeError('remote', "remote memory, from a region's remote()", value);
  return RemoteMemory.placeOf(new RemoteMemory(fields)) as Place;
}
