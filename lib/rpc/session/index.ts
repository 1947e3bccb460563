export * from './dialer';
export * from './rails';
export * from './session';
export { drain } from './draining';
export { needsLanesAtOnce } from './lane-keeper';
