export { type FeatureSet, packFeatures, sharedFeatures, unpackFeatures } from './feature-set';
export { checkRequirements, examine, type Features, probe, type ProbeOptions, requireFeatures } from './probe';
export { connectByAddress, connectLoopback } from './loopback';
export { pageBytes } from './sample';
