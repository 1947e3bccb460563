/** Words to share with the addon. It takes only a SharedArrayBuffer, which nobody can detach. */
export function createRing(words: number): Int32Array {
  return new Int32Array(new SharedArrayBuffer(words * Int32Array.BYTES_PER_ELEMENT));
}
