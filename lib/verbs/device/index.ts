export * from './events';
export * from './feature-support';
export * from './features';
export * from './locked-memory';
