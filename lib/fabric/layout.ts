/** A big-endian wire structure: each field's offset and width, both in bits. */
export type Layout<Field extends string = string> = Readonly<Record<Field, readonly [offset: number, bits: number]>>;

/** The bytes needed to hold every field. */
export function byteLengthOf(layout: Layout): number {
  return Math.ceil(Math.max(...Object.values(layout).map(([offset, bits]) => offset + bits)) / 8);
}

/** The caller has checked that `bytes` holds {@link byteLengthOf} the layout. */
export function decode<Field extends string>(layout: Layout<Field>, bytes: Buffer): Record<Field, bigint> {
  const values = {} as Record<Field, bigint>;
  for (const field in layout) {
    const [offset, bits] = layout[field];
    const end = Math.ceil((offset + bits) / 8);
    let value = 0n;
    for (let index = offset >> 3; index < end; index++) value = (value << 8n) | BigInt(bytes.readUInt8(index));
    values[field] = BigInt.asUintN(bits, value >> BigInt(end * 8 - offset - bits));
  }
  return values;
}

/** Writes the given fields and leaves every other bit as it is. */
export function encode<Field extends string>(
  layout: Layout<Field>,
  values: Partial<Record<NoInfer<Field>, bigint | number>>,
  bytes: Buffer = Buffer.alloc(byteLengthOf(layout)),
): Buffer {
  for (const field of Object.keys(values) as Field[]) {
    const given = values[field];
    if (given === undefined) continue;
    const [offset, bits] = layout[field];
    const end = Math.ceil((offset + bits) / 8);
    const shift = BigInt(end * 8 - offset - bits);
    let mask = BigInt.asUintN(bits, -1n) << shift;
    let value = (BigInt(given) << shift) & mask;
    for (let index = end - 1; index >= offset >> 3; index--, mask >>= 8n, value >>= 8n) {
      bytes[index] = (bytes[index] & ~Number(mask & 0xffn)) | Number(value & 0xffn);
    }
  }
  return bytes;
}
