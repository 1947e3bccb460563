export * from './events';
export * from './feature-support';
export * from './features';
export * from './identity';
export * from './locked-memory';
export * from './open-device';
export * from './quirks';
export * from './transports';
