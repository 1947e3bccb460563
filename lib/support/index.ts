export * from './abort';
export * from './errors';
export * from './timers';
export * from './validate';
