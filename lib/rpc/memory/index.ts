export * from './backing';
export * from './domain';
export * from './memory';
