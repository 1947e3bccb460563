export * from './dialer';
export * from './rails';
export * from './session';
export { drain } from './draining';
