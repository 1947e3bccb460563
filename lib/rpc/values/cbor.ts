// The parts of CBOR (RFC 8949) that values use. docs/rpc-protocol.md has the table.
export const enum Major {
  Unsigned = 0x00,
  Negative = 0x20,
  Bytes = 0x40,
  Text = 0x60,
  Array = 0x80,
  Map = 0xa0,
  Tag = 0xc0,
  Simple = 0xe0,
  /** The last of them has all three bits. */
  Mask = Simple,
}

export const enum Simple {
  False = 0xf4,
  True,
  Null,
  Undefined,
  Float16 = 0xf9,
  Float32,
  Float64,
}

/** The low bits of an item's first byte say that its number follows in 1, 2, 4 or 8 bytes. Less is the number itself. */
export const enum Width {
  One = 24,
  Two,
  Four,
  Eight,
  Mask = 0x1f,
}

export const enum Tag {
  Date = 1,
  BigInt,
  NegativeBigInt,
  /** An array of a type's name and its parts, for what has no tag of its own. */
  Named = 27,
  Set = 258,
  Map,
}

/** The tags of RFC 8746, for little-endian elements. A Uint8Array is a plain byte string. */
export const TYPED_ARRAY_TAGS = new Map(
  Object.entries({
    ...{ Uint8ClampedArray: 68, Uint16Array: 69, Uint32Array: 70, BigUint64Array: 71 },
    ...{ Int8Array: 72, Int16Array: 77, Int32Array: 78, BigInt64Array: 79 },
    ...{ Float16Array: 84, Float32Array: 85, Float64Array: 86 },
  }),
);
