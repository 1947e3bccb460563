import { parseUnsigned, rangeError } from '../../support';

const FULL_MEMBER = 0x8000;
const PARTITION = 0x7fff;

/** A 16-bit partition key: a number, or text in decimal or `0x` form. */
export type PkeyLike = number | string;

function bitsOf(pkey: PkeyLike): number {
  return Number(parseUnsigned('pkey', pkey, 0xffff));
}

/** Reads a P_Key. 0x0000 and 0x8000 name no partition and are refused. */
export function parsePkey(pkey: PkeyLike): number {
  const bits = bitsOf(pkey);
  if ((bits & PARTITION) === 0) throw rangeError('pkey', 'a P_Key other than 0x0000 and 0x8000', pkey);
  return bits;
}

/** Writes a P_Key the way sysfs and OpenSM do, such as `0x8010`. */
export function formatPkey(pkey: PkeyLike): string {
  return `0x${bitsOf(pkey).toString(16).padStart(4, '0')}`;
}

/** Whether the key's membership bit is set. */
export function isFullMember(pkey: PkeyLike): boolean {
  return (bitsOf(pkey) & FULL_MEMBER) !== 0;
}

/** Whether both keys name the same valid partition, whatever their membership. */
export function samePartition(first: PkeyLike, second: PkeyLike): boolean {
  const partition = bitsOf(first) & PARTITION;
  return partition === (bitsOf(second) & PARTITION) && partition !== 0;
}

/** Whether holders of these keys may talk: the same partition, and at least one full member. */
export function canCommunicate(first: PkeyLike, second: PkeyLike): boolean {
  return samePartition(first, second) && (isFullMember(first) || isFullMember(second));
}

/** The index of a key's partition in a port's table, preferring full membership; `undefined` if it is not there. */
export function findPkeyIndex(table: readonly number[], pkey: PkeyLike): number | undefined {
  const partition = parsePkey(pkey) & PARTITION;
  return [table.indexOf(partition | FULL_MEMBER), table.indexOf(partition)].find((index) => index >= 0);
}
