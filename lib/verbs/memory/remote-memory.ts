import { bytesOf, integer, MAX_UINT32, MAX_UINT64, object, parseUnsigned, rangeError } from '../../support';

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
  // The address again, since bigints are too slow for the hot path.
  readonly #low: number;
  readonly #high: number;

  /** Each number may also be decimal or `0x` text. */
  constructor(fields: { address: bigint | number | string; key: number | string; length: number | string }) {
    this.address = parseUnsigned('address', object('remote memory', fields).address, MAX_UINT64);
    this.key = Number(parseUnsigned('key', fields.key, MAX_UINT32));
    this.length = Number(parseUnsigned('length', fields.length, Number.MAX_SAFE_INTEGER));
    if (this.address + BigInt(this.length) > MAX_UINT64 + 1n) {
      throw rangeError('length', 'within the 64-bit address space', this.length);
    }
    this.#low = Number(BigInt.asIntN(32, this.address)) | 0;
    this.#high = Number(BigInt.asIntN(32, this.address >> 32n)) | 0;
    Object.freeze(this);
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

  /** @internal */
  get low(): number {
    return this.#low;
  }

  /** @internal */
  get high(): number {
    return this.#high;
  }
}
