export * from './abort';
export * from './diagnostics';
export * from './errors';
export * from './inspect';
export * from './recent';
export * from './spelling';
export * from './timers';
export * from './validate';
