import { NO_BYTES, wordAt } from '../../support';
import { protocolError } from '../protocol';
import { Width } from './cbor';

/** Keys up to this length are remembered, since making a string costs far more than comparing one. */
const SHORT_KEY = 24;
const knownKeys = Array<string>(512).fill('');

const float = new DataView(new ArrayBuffer(8));

/** Reads CBOR's parts from some bytes, and never past their end. A peer may be changing them meanwhile. */
export class CborReader {
  bytes = NO_BYTES;
  private at = 0;
  private end = 0;

  get remaining(): number {
    return this.end - this.at;
  }

  start(bytes: Buffer, start: number, end: number): void {
    this.bytes = bytes;
    this.at = start;
    this.end = end;
  }

  /** Passes over so many bytes, and returns where they start. */
  skip(length: number): number {
    const { at } = this;
    if (length > this.end - at) throw protocolError('it sent a value that is cut short');
    this.at = at + length;
    return at;
  }

  byte(): number {
    return this.bytes[this.skip(1)];
  }

  /** The number that goes with an item's first byte. */
  argument(first: number): number {
    const width = first & Width.Mask;
    if (width < Width.One) return width;
    if (width === Width.One) return this.byte();
    if (width === Width.Two) return (this.byte() << 8) | this.byte();
    if (width === Width.Four) return this.word();
    const number = width === Width.Eight ? this.word() * 2 ** 32 + this.word() : NaN;
    if (!Number.isSafeInteger(number)) throw protocolError('it sent a value with an open length or an inexact integer');
    return number;
  }

  /** This library writes none, but other encoders choose the shortest form that is exact. */
  float16(): number {
    const bits = (this.byte() << 8) | this.byte();
    const exponent = (bits >> 10) & 0x1f;
    const fraction = bits & 0x3ff;
    const sign = bits & 0x8000 ? -1 : 1;
    if (exponent === 0x1f) return fraction === 0 ? sign * Infinity : NaN;
    return sign * (exponent === 0 ? fraction * 2 ** -24 : (fraction + 0x400) * 2 ** (exponent - 25));
  }

  float32(): number {
    float.setUint32(0, this.word());
    return float.getFloat32(0);
  }

  float64(): number {
    float.setUint32(0, this.word());
    float.setUint32(4, this.word());
    return float.getFloat64(0);
  }

  text(length: number): string {
    const start = this.skip(length);
    return this.bytes.toString('utf8', start, start + length);
  }

  /** Like `text`, for one that is likely to come again. */
  key(length: number): string {
    if (length > SHORT_KEY) return this.text(length);
    const { bytes } = this;
    const start = this.skip(length);
    let hash = length;
    for (let index = 0; index < length; index++) hash = (Math.imul(hash, 31) + bytes[start + index]) | 0;
    const place = hash & (knownKeys.length - 1);
    const known = knownKeys[place];
    let isSame = known.length === length;
    for (let index = 0; isSame && index < length; index++) isSame = known.charCodeAt(index) === bytes[start + index];
    if (isSame) return known;
    const key = bytes.toString('utf8', start, start + length);
    // Only in ASCII are the characters the bytes.
    if (Buffer.byteLength(key) === key.length) knownKeys[place] = key;
    return key;
  }

  private word(): number {
    return wordAt(this.bytes, this.skip(4));
  }
}
