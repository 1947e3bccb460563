// V8 hashes numbers and BigInts without a secret, so a peer can choose keys that all collide. Filling a Set or a Map with
// those takes time by the square of their count, and only the clock can tell.
import { now } from '../../support';
import { protocolError } from '../protocol';

const BATCH = 256;
/** A batch is slow if it takes a millisecond, and so many times as long as the quickest ever. */
const SLOW_FACTOR = 100;
/** A garbage collection or a busy machine can slow one batch, but not so many in a row. */
const MAX_SLOW_BATCHES = 8;

let quickest = Infinity;

/** Calls `add` for each key's index. It throws if the peer has made the keys collide. */
export function addKeys(keys: unknown[], add: (index: number) => void): void {
  if (keys.length <= BATCH) return keys.forEach((_, index) => add(index));
  // Hashing a long text takes its time too. V8 keeps the hash, so that is done before the clock runs.
  const probe = new Set(['']);
  for (const key of keys) if (typeof key === 'string') probe.has(key);
  let slowBatches = 0;
  for (let start = 0; start < keys.length; start += BATCH) {
    const end = Math.min(start + BATCH, keys.length);
    const began = now();
    for (let index = start; index < end; index++) add(index);
    const took = now() - began;
    if (end - start === BATCH) quickest = Math.min(quickest, took);
    slowBatches = took > Math.max(1, SLOW_FACTOR * quickest) ? slowBatches + 1 : 0;
    if (slowBatches >= MAX_SLOW_BATCHES) throw protocolError('it sent a Set or a Map whose keys collide');
  }
}
