// What TypeScript knows of values. It can tell a plain object from an instance only by whether its type is written out
// as a literal, so the functions of any other type are taken for methods, which stay behind.

import type { MemorySlice } from '../../memory';

/** What travels as it is, and arrives as the same type. */
export type PlainValue =
  null | undefined | void | boolean | number | bigint | string | Date | ArrayBuffer | ArrayBufferView;

/** Any function, whatever it takes. */
export type AnyFunction = (...parameters: never[]) => unknown;

/** What cannot travel at any depth. */
export type NonValue =
  | AnyFunction
  | symbol
  | PromiseLike<unknown>
  | AsyncIterable<unknown>
  | IterableIterator<unknown>
  | RegExp
  | { readonly [Symbol.toStringTag]: string }
  | { arrayBuffer(): Promise<ArrayBuffer> };

/** The names of what travels of an object. */
export type FieldOf<Value, Key extends keyof Value> = Key extends symbol
  ? never
  : Value extends Record<string, unknown>
    ? Key
    : [NonNullable<Value[Key]>] extends [never]
      ? Key
      : NonNullable<Value[Key]> extends AnyFunction
        ? never
        : Key;

/** A value as it arrives. A part that cannot travel is `never`. */
export type Arrived<Value> = unknown extends Value
  ? Value
  : Value extends Uint8Array | MemorySlice
    ? Buffer
    : Value extends PlainValue
      ? Value
      : Value extends SharedArrayBuffer
        ? ArrayBuffer
        : Value extends readonly (infer Item)[]
          ? Item[] extends Value
            ? Arrived<Item>[]
            : { -readonly [Index in keyof Value]: Arrived<Value[Index]> }
          : Value extends ReadonlyMap<infer Key, infer Item>
            ? Map<Arrived<Key>, Arrived<Item>>
            : Value extends ReadonlySet<infer Item>
              ? Set<Arrived<Item>>
              : Value extends NonValue
                ? never
                : Value extends Record<string, unknown>
                  ? Value extends { toJSON(): infer Json }
                    ? Arrived<Json>
                    : { -readonly [Key in keyof Value]: Arrived<Value[Key]> }
                  : Value extends Error
                    ? Error & { code?: Value extends { code?: infer Code } ? Arrived<Code> : unknown }
                    : Value extends { toJSON(): infer Json }
                      ? Arrived<Json>
                      : { -readonly [Key in keyof Value as FieldOf<Value, Key>]: Arrived<Value[Key]> };

/** What may be sent so that a `Value` arrives. A part that nothing arrives as is `never`. */
export type Sendable<Value> = unknown extends Value
  ? Value
  : Value extends Uint8Array
    ? Uint8Array | MemorySlice
    : Value extends PlainValue
      ? Value
      : Value extends readonly (infer Item)[]
        ? Item[] extends Value
          ? readonly Sendable<Item>[]
          : { readonly [Index in keyof Value]: Sendable<Value[Index]> }
        : Value extends ReadonlyMap<infer Key, infer Item>
          ? ReadonlyMap<Sendable<Key>, Sendable<Item>>
          : Value extends ReadonlySet<infer Item>
            ? ReadonlySet<Sendable<Item>>
            : Value extends NonValue | MemorySlice
              ? never
              : { [Key in keyof Value]: Sendable<Value[Key]> };

/** A `Value` with `never` for each part that cannot travel, so that it extends this only if all of it can. */
export type Travelling<Value> = unknown extends Value
  ? Value
  : Value extends PlainValue | SharedArrayBuffer | MemorySlice | { toJSON(): unknown }
    ? Value
    : Value extends readonly (infer Item)[]
      ? readonly Travelling<Item>[]
      : Value extends ReadonlyMap<infer Key, infer Item>
        ? ReadonlyMap<Travelling<Key>, Travelling<Item>>
        : Value extends ReadonlySet<infer Item>
          ? ReadonlySet<Travelling<Item>>
          : Value extends NonValue
            ? never
            : { [Key in keyof Value as FieldOf<Value, Key>]: Travelling<Value[Key]> };
