import { types } from 'node:util';
import { bytesOf, oneOf, rangeError, typeError } from '../support';
import { type FeatureName, featureNames, FEATURES } from '../verbs';
import type { Features } from './probe';

/** Some features: by name, or the supported ones of a probe's result, or packed. */
export type FeatureSet = Iterable<FeatureName> | Features | ArrayBufferView;

const VERSION = 1;
const HEADER_BYTES = 2;
const BITMAP_BYTES = Math.ceil(featureNames.length / 8);

export function namesIn(set: FeatureSet): FeatureName[] {
  if (types.isArrayBufferView(set)) return unpackFeatures(set);
  if (typeof set === 'object' && set !== null) {
    if (Symbol.iterator in set) return [...set].map((name) => oneOf('each feature', name, featureNames));
    if ('send' in set) return featureNames.filter((name) => set[name]?.status === 'supported');
  }
  throw typeError('features', "an array of names, a probe's result, or packed features", set);
}

/** Packs features into 5 bytes, small enough for private data: a version, the length of a bitmap, and the bitmap. */
export function packFeatures(set: FeatureSet): Buffer {
  const bytes = Buffer.alloc(HEADER_BYTES + BITMAP_BYTES);
  bytes.set([VERSION, BITMAP_BYTES]);
  for (const { bit } of namesIn(set).map((name) => FEATURES[name])) bytes[HEADER_BYTES + (bit >> 3)] |= 1 << (bit & 7);
  return bytes;
}

/** Reads packed features. Bits that this release does not know, and any padding, are ignored. */
export function unpackFeatures(packed: ArrayBufferView): FeatureName[] {
  const bytes = bytesOf('packed', packed);
  const length = HEADER_BYTES + (bytes[1] ?? 0);
  if (bytes.length < length) throw rangeError('the length of packed features', `at least ${length}`, bytes.length);
  if (bytes[0] !== VERSION) throw rangeError('the version of packed features', String(VERSION), bytes[0]);
  const bitmap = bytes.subarray(HEADER_BYTES, length);
  return featureNames.filter((name) => bitmap[FEATURES[name].bit >> 3] & (1 << (FEATURES[name].bit & 7)));
}

/** The features that both sets have. */
export function sharedFeatures(first: FeatureSet, second: FeatureSet): FeatureName[] {
  const [ours, theirs] = [namesIn(first), namesIn(second)];
  return featureNames.filter((name) => ours.includes(name) && theirs.includes(name));
}
