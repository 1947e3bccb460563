export const NO_BYTES: Buffer = Buffer.alloc(0);

/** Reads a big-endian uint32. Buffer's own method checks its arguments, at several times the cost. */
export function wordAt(bytes: Uint8Array, at: number): number {
  return ((bytes[at] << 24) | (bytes[at + 1] << 16) | (bytes[at + 2] << 8) | bytes[at + 3]) >>> 0;
}

/** Writes a big-endian uint32, and checks nothing either. */
export function putWord(bytes: Uint8Array, at: number, word: number): void {
  bytes[at] = word >>> 24;
  bytes[at + 1] = word >>> 16;
  bytes[at + 2] = word >>> 8;
  bytes[at + 3] = word;
}

/** Up to so many bytes a loop is quicker than `set`, and up to the second, than `set` with the view that a part needs. */
const SHORT_WHOLE = 16;
const SHORT_PART = 64;

export function copyBytes(source: Uint8Array, start: number, length: number, target: Uint8Array, at: number): void {
  if (length > SHORT_WHOLE && length === source.length) return target.set(source, at);
  if (length > SHORT_PART) return target.set(new Uint8Array(source.buffer, source.byteOffset + start, length), at);
  let index = 0;
  for (; index + 4 <= length; index += 4) {
    const from = start + index;
    const to = at + index;
    target[to] = source[from];
    target[to + 1] = source[from + 1];
    target[to + 2] = source[from + 2];
    target[to + 3] = source[from + 3];
  }
  for (; index < length; index++) target[at + index] = source[start + index];
}
