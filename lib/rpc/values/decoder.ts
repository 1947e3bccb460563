// Turns a peer's structure into a value. Beside the attachments, which its caller has allowed, it allocates only for bytes
// that have arrived.
import { Buffer } from 'node:buffer';
import { copyBytes, NO_BYTES, quote, type RdmaError } from '../../support';
import { checkRange, Limit, protocolError } from '../protocol';
import { Major, Simple, Tag, TYPED_ARRAY_TAGS } from './cbor';
import { addKeys } from './collisions';
import { CborReader } from './cbor-reader';

const TYPED_ARRAY_NAMES = new Map([...TYPED_ARRAY_TAGS].map(([name, tag]) => [tag, name]));
const ERROR_CLASSES = new Map(
  [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError].map((it) => [it.name, it]),
);

/** Each byte string gets an ArrayBuffer of its own. It is then aligned, and keeping it keeps nothing else alive. */
function copyOf(bytes: Buffer, start: number, length: number): Buffer {
  const copy = Buffer.allocUnsafeSlow(length);
  copyBytes(bytes, start, length, copy, 0);
  return copy;
}

/** The caller fills every byte, except that a peer may skip some of those that it is let to write itself. */
function roomFor(length: number): Buffer {
  return length >= Limit.DirectBytes ? Buffer.alloc(length) : Buffer.allocUnsafeSlow(length);
}

function wrongPart(what: string): RdmaError {
  return protocolError(`it sent a value with ${what}`);
}

/** No users' code runs while it works, so one serves all. */
class Decoder {
  private readonly reader = new CborReader();
  private attachments: Buffer[] | undefined = undefined;
  /** The bytes of attachments that the structure has not named yet. */
  private unnamedBytes = 0;
  private depth = 0;
  private items = 0;
  private objects = 0;
  private errors = 0;

  decode(bytes: Buffer, start: number, end: number, attachedBytes: number, attachments?: Buffer[]): unknown {
    const { reader } = this;
    reader.start(bytes, start, end);
    this.attachments = attachments;
    this.unnamedBytes = attachedBytes;
    this.depth = this.items = this.objects = this.errors = 0;
    try {
      const value = this.read();
      if (reader.remaining > 0 || this.unnamedBytes > 0) throw wrongPart('bytes left over');
      return value;
    } catch (error) {
      // A text or a BigInt can be longer than JavaScript allows.
      throw (error as RdmaError).code === 'ERR_RDMA_PROTOCOL'
        ? error
        : protocolError('it sent a value that cannot be held', error);
    } finally {
      reader.start(NO_BYTES, 0, 0);
      this.attachments = undefined;
    }
  }

  private read(): unknown {
    this.items = checkRange("value's count of items", this.items + 1, 1, Limit.ValueItems);
    return this.readFrom(this.reader.byte());
  }

  private readFrom(first: number): unknown {
    const { reader } = this;
    const major = first & Major.Mask;
    if (major === Major.Simple) return this.readSimple(first);
    const number = reader.argument(first);
    if (major === Major.Text) return reader.text(number);
    if (major === Major.Unsigned) return number;
    if (major === Major.Negative) return -1 - number;
    if (major === Major.Tag) return this.readTagged(number);
    this.enter();
    let value;
    if (major === Major.Map) value = this.readObject(number);
    else if (major === Major.Array) value = this.readList(number);
    else value = copyOf(reader.bytes, reader.skip(number), number);
    this.depth--;
    return value;
  }

  private enter(): void {
    this.depth = checkRange("value's depth", this.depth + 1, 1, Limit.ValueDepth);
    this.objects = checkRange("value's count of objects", this.objects + 1, 1, Limit.ValueObjects);
  }

  private readSimple(first: number): unknown {
    if (first === Simple.Float64) return this.reader.float64();
    if (first === Simple.False || first === Simple.True) return first === Simple.True;
    if (first === Simple.Undefined) return undefined;
    if (first === Simple.Null) return null;
    if (first === Simple.Float32) return this.reader.float32();
    if (first === Simple.Float16) return this.reader.float16();
    throw wrongPart(`the unknown item ${first}`);
  }

  private readList(count: number): unknown[] {
    const list = [];
    while (list.length < count) list.push(this.read());
    return list;
  }

  private readObject(count: number): object {
    const { reader } = this;
    const object: Record<string, unknown> = {};
    for (let index = 0; index < count; index++) {
      const first = reader.byte();
      const key = (first & Major.Mask) === Major.Text ? reader.key(reader.argument(first)) : this.readFrom(first);
      if (typeof key !== 'string') throw wrongPart('a key that is no text');
      const value = this.read();
      // Assigning to such a key would run a setter, as for `__proto__`, or fail where the prototype is frozen.
      if (key in Object.prototype)
        Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
      else object[key] = value;
    }
    return object;
  }

  /** The number of an item that must be of this kind. */
  private expect(major: Major): number {
    const first = this.reader.byte();
    if ((first & Major.Mask) !== major) throw wrongPart('a tag on the wrong kind of item');
    return this.reader.argument(first);
  }

  private readName(): string {
    const parts = this.expect(Major.Array) - 1;
    const name = this.reader.key(this.expect(Major.Text));
    if (parts !== (name === 'Error' ? 3 : 1)) throw wrongPart('a type that has the wrong count of parts');
    return name;
  }

  /** A byte string that is part of another item. */
  private readBytes(): Buffer {
    const { reader } = this;
    const first = reader.byte();
    const number = reader.argument(first);
    if ((first & Major.Mask) === Major.Bytes) return copyOf(reader.bytes, reader.skip(number), number);
    const isAttached = (first & Major.Mask) === Major.Tag && number === Tag.Named && this.readName() === 'Attached';
    if (!isAttached) throw wrongPart('a tag on the wrong kind of item');
    return this.readAttachment();
  }

  private readAttachment(): Buffer {
    const length = checkRange("attachment's length", this.expect(Major.Unsigned), 1, this.unnamedBytes);
    const bytes = roomFor(length);
    this.attachments?.push(bytes);
    this.unnamedBytes -= length;
    return bytes;
  }

  private readUtf16(): string {
    const length = this.expect(Major.Bytes);
    const start = this.reader.skip(length);
    return this.reader.bytes.toString('utf16le', start, start + length);
  }

  private readTagged(tag: number): unknown {
    const kind = tag === Tag.Named ? this.readName() : tag;
    if (kind === 'Utf16') return this.readUtf16();
    if (kind === Tag.BigInt) return this.readMagnitude();
    if (kind === Tag.NegativeBigInt) return -1n - this.readMagnitude();
    this.enter();
    const value = this.readBuiltIn(kind);
    this.depth--;
    return value;
  }

  private readMagnitude(): bigint {
    const { reader } = this;
    const length = this.expect(Major.Bytes);
    const start = reader.skip(length);
    if (length > 0 && length <= 6) return BigInt(reader.bytes.readUIntBE(start, length));
    return BigInt(`0x0${reader.bytes.toString('hex', start, start + length)}`);
  }

  private readBuiltIn(kind: number | string): object {
    if (kind === 'Attached') return this.readAttachment();
    if (kind === 'ArrayBuffer') return this.readBytes().buffer;
    if (kind === 'DataView') return new DataView(this.readBytes().buffer);
    if (kind === 'Error') return this.readError();
    if (kind === Tag.Set) return this.readSet(this.expect(Major.Array));
    if (kind === Tag.Map) return this.readMap(this.expect(Major.Map));
    if (kind === Tag.Date || kind === 'Date') {
      const time = this.readFrom(this.reader.byte());
      if (typeof time !== 'number') throw wrongPart('a date that is no number');
      return new Date(kind === 'Date' ? time : Math.round(time * 1000));
    }
    // Float16Array is missing in older releases of Node.
    const TypedArray = Reflect.get(globalThis, TYPED_ARRAY_NAMES.get(kind as number) ?? '') as
      Int8ArrayConstructor | undefined;
    if (TypedArray === undefined) throw wrongPart(`the unknown type ${quote(String(kind).slice(0, 40))}`);
    return new TypedArray(this.readBytes().buffer);
  }

  private readSet(count: number): Set<unknown> {
    const [set, keys] = [new Set(), this.readList(count)];
    addKeys(keys, (index) => set.add(keys[index]));
    return set;
  }

  private readMap(count: number): Map<unknown, unknown> {
    const map = new Map();
    const keys: unknown[] = [];
    const values: unknown[] = [];
    while (keys.length < count) {
      keys.push(this.read());
      values.push(this.read());
    }
    addKeys(keys, (index) => map.set(keys[index], values[index]));
    return map;
  }

  private readError(): Error {
    this.errors = checkRange("value's count of errors", this.errors + 1, 1, Limit.ValueErrors);
    const [name, message, code] = this.readList(3);
    if (typeof name !== 'string' || typeof message !== 'string') throw wrongPart('an error that has no text');
    const error = new (ERROR_CLASSES.get(name) ?? Error)(message);
    if (error.name !== name) Object.defineProperty(error, 'name', { value: name, writable: true, configurable: true });
    return code === undefined ? error : Object.assign(error, { code });
  }
}

const decoder = new Decoder();

/** A payload that is whole in one frame. It throws if the peer broke a rule. */
export function decode(bytes: Buffer, start: number, end: number, structureBytes: number): unknown {
  if (structureBytes === 0) return copyOf(bytes, start, end - start);
  checkRange("structure's length", structureBytes, end - start, end - start);
  return decoder.decode(bytes, start, end, 0);
}

/** A value whose attachments are yet to be filled, in this order. Nobody may see it before. */
export interface Unfilled {
  readonly value: unknown;
  readonly attachments: Buffer[];
}

export function decodeStructure(structure: Buffer, attachedBytes: number): Unfilled {
  if (structure.length === 0) {
    const value = roomFor(attachedBytes);
    return { value, attachments: [value] };
  }
  const attachments: Buffer[] = [];
  return { value: decoder.decode(structure, 0, structure.length, attachedBytes, attachments), attachments };
}
