// Turns a value into a payload, or says which part of it cannot travel.
import { Buffer } from 'node:buffer';
import { types } from 'node:util';
import { MemorySlice, type Part, snapshots } from '../../memory';
import { bytesOf, copyBytes, NO_BYTES, quote, RdmaError } from '../../support';
import { type Allowance, Feature, Limit, OWN_VALUE_FEATURES } from '../protocol';
import { Major, Simple, Tag, TYPED_ARRAY_TAGS } from './cbor';
import { CborWriter } from './cbor-writer';
import { KeptPayload, type Payload } from './payload';

const NO_ATTACHMENTS: readonly Part[] = [];

type Fields = Record<PropertyKey, unknown>;

/** What the receiver of a value takes. */
export type Receiving = Pick<Allowance, 'maxMessageBytes' | 'features'>;

/** For a value whose receiver is not known yet, or that is sure to be small. */
export const ANY_RECEIVER: Receiving = { maxMessageBytes: Limit.MessageBytes, features: OWN_VALUE_FEATURES };

/** Thrown from the part that cannot travel. Each level on the way up adds its step to the path. */
class Unsendable {
  path = '';

  constructor(readonly what: string) {}
}

/** A value is past one of the limits. */
export class ValueLimitError extends RdmaError {
  constructor(name: string, what: string, limit: number) {
    super('ERR_RDMA_LIMIT', `The ${name} would exceed ${what}, which is ${limit}.`, { limit });
  }
}

function withStep(error: unknown, step: string): unknown {
  if (error instanceof Unsendable) error.path = step + error.path;
  return error;
}

const stepTo = (key: string): string => (/^[a-z_$][\w$]*$/i.test(key) ? `.${key}` : `[${quote(key)}]`);

/** Why an object that is none of the listed kinds cannot travel as its fields, if it cannot. */
function objectionTo(object: Fields, hasFields: boolean): string | undefined {
  const prototype = Object.getPrototypeOf(object);
  if (typeof object.then === 'function') return 'a promise';
  if (Symbol.asyncIterator in object) return 'an async iterable';
  if (Symbol.iterator in object && typeof object.next === 'function') return 'an iterator';
  // A plain object of another realm has another prototype.
  const isPlain = prototype === null || Object.getPrototypeOf(prototype) === null;
  if (isPlain || (hasFields && !types.isRegExp(object) && !types.isBoxedPrimitive(object))) return undefined;
  return `an instance of ${object.constructor?.name || 'a class'} with neither toJSON nor enumerable fields that hold its state`;
}

/** It is also the payload of the last value that it encoded. */
class Encoder implements Payload {
  length = 0;
  structureBytes = 0;
  private readonly writer = new CborWriter((length) => this.checkLength(length));
  /** A value that is a short Uint8Array. It is still its owner's. */
  private plainBytes: Uint8Array = NO_BYTES;
  /** The long byte strings, and their total. */
  private readonly attachments: Part[] = [];
  private attachedBytes = 0;
  /** The objects that are being written, the outermost first. */
  private readonly ancestors: object[] = [];
  private items = 0;
  private objects = 0;
  private errors = 0;
  private name = '';
  private limit = 0;
  private features = 0;

  encode(name: string, value: unknown, { maxMessageBytes, features }: Receiving): void {
    this.name = name;
    this.limit = maxMessageBytes;
    this.features = features;
    this.items = this.objects = this.errors = 0;
    this.clear();
    try {
      if (value instanceof Uint8Array) this.plainBytes = this.shortOrAttached(value) ?? NO_BYTES;
      else if (MemorySlice.is(value)) this.plainBytes = this.shortOrBorrowed(value) ?? NO_BYTES;
      else this.write(value);
      this.structureBytes = this.writer.length;
      this.length = this.structureBytes + this.attachedBytes + this.plainBytes.length;
      this.checkLength(this.length - this.attachedBytes);
    } catch (error) {
      this.clear();
      if (!(error instanceof Unsendable)) throw error;
      throw new TypeError(`Expected ${name}${error.path} to be a value that can travel, but it is ${error.what}`);
    }
  }

  /** Only once. */
  copyTo(target: Uint8Array, at: number): void {
    copyBytes(this.structureBytes > 0 ? this.writer.buffer : this.plainBytes, 0, this.length, target, at);
    this.plainBytes = NO_BYTES;
  }

  keep(): KeptPayload {
    const head = this.structureBytes > 0 ? this.writer.take() : Buffer.from(this.plainBytes);
    const attachments = this.attachments.length === 0 ? NO_ATTACHMENTS : [...this.attachments];
    const kept = new KeptPayload(head, attachments, this.length, this.structureBytes);
    this.clear();
    return kept;
  }

  private clear(): void {
    this.writer.clear();
    this.plainBytes = NO_BYTES;
    this.attachedBytes = 0;
    if (this.attachments.length + this.ancestors.length > 0) this.attachments.length = this.ancestors.length = 0;
  }

  private checkLength(unattachedBytes: number): void {
    if (unattachedBytes + this.attachedBytes <= this.limit) return;
    throw new ValueLimitError(this.name, "the receiver's maxMessageBytes", this.limit);
  }

  private countLimit(what: string, limit: number): Error {
    return new ValueLimitError(this.name, `the limit on a value's ${what}`, limit);
  }

  private write(value: unknown): void {
    const { writer } = this;
    this.items++;
    if (this.items > Limit.ValueItems) throw this.countLimit('items', Limit.ValueItems);
    if (typeof value === 'string') this.writeText(value);
    else if (typeof value === 'number') writer.number(value);
    else if (typeof value === 'boolean') writer.simple(value ? Simple.True : Simple.False);
    else if (value === undefined) writer.simple(Simple.Undefined);
    else if (value === null) writer.simple(Simple.Null);
    else if (typeof value === 'object') this.writeNested(value);
    else if (typeof value === 'bigint') this.writeBigInt(value);
    else throw new Unsendable(`a ${typeof value}`);
  }

  private writeText(text: string): void {
    if (this.writer.text(text)) return;
    this.beginNamed('Utf16', 1);
    this.writer.bytes(Buffer.from(text, 'utf16le'));
  }

  private writeBigInt(value: bigint): void {
    const digits = (value < 0n ? -1n - value : value).toString(16);
    this.writer.head(Major.Tag, value < 0n ? Tag.NegativeBigInt : Tag.BigInt);
    this.writer.bytes(Buffer.from(digits.length % 2 === 0 ? digits : `0${digits}`, 'hex'));
  }

  /** Gives the bytes back if they are short, and otherwise attaches a copy. */
  private shortOrAttached(bytes: Uint8Array): Uint8Array | undefined {
    if (bytes.length <= Limit.Piece) return bytes;
    this.attachedBytes += bytes.length;
    this.checkLength(this.writer.length);
    this.attachments.push(snapshots.take(bytes));
    return undefined;
  }

  /** The same for a slice of a Memory, which is attached as it is. */
  private shortOrBorrowed(slice: MemorySlice): Uint8Array | undefined {
    const part = MemorySlice.partOf(this.name, slice);
    if (!part.backing.isInHostMemory) throw new Unsendable('a dma-buf, which only a lease or a transfer can move');
    part.backing.check(false, true);
    if (part.length <= Limit.Piece) return part.backing.view(part.offset, part.length);
    this.attachedBytes += part.length;
    this.attachments.push(part);
    return undefined;
  }

  private writeBytes(bytes: Uint8Array | MemorySlice): void {
    const short = MemorySlice.is(bytes) ? this.shortOrBorrowed(bytes) : this.shortOrAttached(bytes);
    if (short !== undefined) return this.writer.bytes(short);
    this.beginNamed('Attached', 1);
    this.writer.number(bytes.length);
  }

  private beginNamed(name: string, parts: number): void {
    this.writer.head(Major.Tag, Tag.Named);
    this.writer.head(Major.Array, 1 + parts);
    this.writer.text(name);
  }

  private writeNested(object: object): void {
    const { ancestors } = this;
    this.objects++;
    if (this.objects > Limit.ValueObjects) throw this.countLimit('objects', Limit.ValueObjects);
    if (ancestors.length >= Limit.ValueDepth) throw this.countLimit('depth', Limit.ValueDepth);
    if (ancestors.includes(object)) throw new Unsendable('part of a cycle');
    ancestors.push(object);
    if (Array.isArray(object)) this.writeList(object);
    else if (Object.getPrototypeOf(object) === Object.prototype || !this.writeBuiltIn(object))
      this.writeObject(object as Fields);
    ancestors.pop();
  }

  private writeList(list: readonly unknown[]): void {
    const { length } = list;
    let index = 0;
    this.writer.head(Major.Array, length);
    try {
      for (; index < length; index++) this.write(list[index]);
    } catch (error) {
      throw withStep(error, `[${index}]`);
    }
  }

  /** Returns false if it is none of the built-in kinds that travel. */
  private writeBuiltIn(object: object): boolean {
    const { writer } = this;
    if (ArrayBuffer.isView(object)) {
      const kind = Reflect.get(object, Symbol.toStringTag) as string;
      if (kind === 'Float16Array' && !(this.features & Feature.Float16))
        throw new Unsendable("a Float16Array, which the receiver's Node lacks");
      const tag = TYPED_ARRAY_TAGS.get(kind);
      if (tag !== undefined) writer.head(Major.Tag, tag);
      else if (types.isDataView(object)) this.beginNamed('DataView', 1);
      this.writeBytes(kind === 'Uint8Array' ? (object as Uint8Array) : bytesOf(this.name, object));
    } else if (MemorySlice.is(object)) {
      this.writeBytes(object);
    } else if (types.isAnyArrayBuffer(object)) {
      this.beginNamed('ArrayBuffer', 1);
      this.writeBytes(new Uint8Array(object));
    } else if (types.isDate(object)) {
      this.writeDate(object.getTime());
    } else if (types.isSet(object)) {
      writer.head(Major.Tag, Tag.Set);
      this.writeList([...object]);
    } else if (types.isMap(object)) {
      this.writeMap([...object]);
    } else if (types.isNativeError(object) || object instanceof Error) {
      this.writeError(object);
    } else {
      return false;
    }
    return true;
  }

  private writeError({ name, message, code }: NodeJS.ErrnoException): void {
    this.errors++;
    if (this.errors > Limit.ValueErrors) throw this.countLimit('errors', Limit.ValueErrors);
    this.beginNamed('Error', 3);
    this.write(String(name));
    this.write(String(message));
    this.writeField('code', code);
  }

  /** CBOR counts seconds, in which a time that is thousands of years away can lose a millisecond. */
  private writeDate(time: number): void {
    const fitsSeconds = Object.is(Math.round((time / 1000) * 1000), time);
    if (fitsSeconds) this.writer.head(Major.Tag, Tag.Date);
    else this.beginNamed('Date', 1);
    this.writer.number(fitsSeconds ? time / 1000 : time);
  }

  private writeMap(entries: [unknown, unknown][]): void {
    this.writer.head(Major.Tag, Tag.Map);
    this.writer.head(Major.Map, entries.length);
    entries.forEach(([key, value], index) => {
      let isKey = true;
      try {
        this.write(key);
        isKey = false;
        this.write(value);
      } catch (error) {
        if (isKey) throw withStep(error, `.keys()[${index}]`);
        throw withStep(error, typeof key === 'string' ? `.get(${quote(key)})` : `.values()[${index}]`);
      }
    });
  }

  private writeObject(object: Fields): void {
    if (typeof object.toJSON === 'function') return this.write(object.toJSON());
    const keys = Object.keys(object);
    const isUsual = keys.length > 0 && Object.getPrototypeOf(object) === Object.prototype;
    const objection = isUsual ? undefined : objectionTo(object, keys.length > 0);
    if (objection !== undefined) throw new Unsendable(objection);
    this.writer.head(Major.Map, keys.length);
    for (const key of keys) {
      this.writeText(key);
      this.writeField(key, object[key]);
    }
  }

  private writeField(key: string, value: unknown): void {
    try {
      this.write(value);
    } catch (error) {
      throw withStep(error, stepTo(key));
    }
  }
}

/** Absent while it is in use, since a getter or a `toJSON` may make a call of its own. */
let spare: Encoder | undefined;

/**
 * `name` says in errors what the value is. The payload must be copied or kept before
 * anything else is encoded, and before users' code runs.
 */
export function encode(name: string, value: unknown, receiver: Receiving): Payload {
  const encoder = spare ?? new Encoder();
  spare = undefined;
  try {
    encoder.encode(name, value, receiver);
    return encoder;
  } finally {
    spare = encoder;
  }
}
