// All that touches Node's private fields. The tests named service-* run it on each release of Node.
export * from './handle';
export * from './servers';
export * from './wrappers';
