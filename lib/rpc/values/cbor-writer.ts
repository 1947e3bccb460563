// The global one is a getter.
import { Buffer } from 'node:buffer';
import { copyBytes, putWord } from '../../support';
import { Limit } from '../protocol';
import { Major, Simple, Width } from './cbor';

const USUAL_BYTES = Limit.Piece;
/** The longest head of an item, which is also the length of a float. */
const HEAD_BYTES = 9;
/** Up to this length, a loop over an ASCII text is quicker than a call into Node. */
const SHORT_TEXT = 64;

const float = new DataView(new ArrayBuffer(8));

/** Writes CBOR's items into a buffer that grows. */
export class CborWriter {
  buffer = Buffer.allocUnsafeSlow(USUAL_BYTES);
  length = 0;

  /** `onGrowth` hears of each length that needs a larger buffer, and throws to refuse it. */
  constructor(private readonly onGrowth: (length: number) => void) {}

  /** The bytes so far, which are the caller's to keep. It starts afresh. */
  take(): Buffer {
    const bytes = this.buffer.subarray(0, this.length);
    const kept = this.buffer.length > USUAL_BYTES ? bytes : Buffer.from(bytes);
    this.clear();
    return kept;
  }

  clear(): void {
    if (this.buffer.length > USUAL_BYTES) this.buffer = Buffer.allocUnsafeSlow(USUAL_BYTES);
    this.length = 0;
  }

  simple(byte: Simple): void {
    this.makeRoom(1);
    this.buffer[this.length++] = byte;
  }

  /** `number` is a uint32. */
  head(major: Major, number: number): void {
    this.makeRoom(HEAD_BYTES);
    const { buffer, length: at } = this;
    if (number < Width.One) {
      buffer[at] = major | number;
      this.length = at + 1;
    } else if (number <= 0xff) {
      buffer[at] = major | Width.One;
      buffer[at + 1] = number;
      this.length = at + 2;
    } else if (number <= 0xffff) {
      buffer[at] = major | Width.Two;
      buffer[at + 1] = number >>> 8;
      buffer[at + 2] = number;
      this.length = at + 3;
    } else {
      buffer[at] = major | Width.Four;
      putWord(buffer, at + 1, number);
      this.length = at + 5;
    }
  }

  number(value: number): void {
    if (value >>> 0 === value && !Object.is(value, -0)) return this.head(Major.Unsigned, value);
    if (value < 0 && (value | 0) === value) return this.head(Major.Negative, -1 - value);
    this.makeRoom(HEAD_BYTES);
    const { buffer, length: at } = this;
    float.setFloat64(0, value);
    buffer[at] = Simple.Float64;
    putWord(buffer, at + 1, float.getUint32(0));
    putWord(buffer, at + 5, float.getUint32(4));
    this.length = at + HEAD_BYTES;
  }

  bytes(bytes: Uint8Array): void {
    this.head(Major.Bytes, bytes.length);
    this.makeRoom(bytes.length);
    copyBytes(bytes, 0, bytes.length, this.buffer, this.length);
    this.length += bytes.length;
  }

  /** It writes nothing, and returns false, for a text with half a surrogate pair. UTF-8 cannot hold that. */
  text(text: string): boolean {
    if (text.length <= SHORT_TEXT && this.ascii(text)) return true;
    if (!text.isWellFormed()) return false;
    const length = Buffer.byteLength(text);
    this.head(Major.Text, length);
    this.makeRoom(length);
    this.length += this.buffer.write(text, this.length);
    return true;
  }

  private ascii(text: string): boolean {
    const before = this.length;
    this.head(Major.Text, text.length);
    this.makeRoom(text.length);
    const { buffer, length: at } = this;
    let allBits = 0;
    for (let index = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      buffer[at + index] = code;
      allBits |= code;
    }
    const isAscii = allBits < 0x80;
    this.length = isAscii ? at + text.length : before;
    return isAscii;
  }

  private makeRoom(bytes: number): void {
    if (this.length + bytes > this.buffer.length) this.grow(this.length + bytes);
  }

  private grow(needed: number): void {
    this.onGrowth(needed - HEAD_BYTES);
    const buffer = Buffer.allocUnsafeSlow(Math.max(needed, 2 * this.buffer.length));
    this.buffer.copy(buffer, 0, 0, this.length);
    this.buffer = buffer;
  }
}
