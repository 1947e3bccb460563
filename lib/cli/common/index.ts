export * from './flags';
export * from './output';
