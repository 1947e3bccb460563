export { type FeatureSet, packFeatures, sharedFeatures, unpackFeatures } from './feature-set';
export { type Features, probe, type ProbeOptions, requireFeatures } from './probe';
