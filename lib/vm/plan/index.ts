export * from './folders';
export * from './network';
export * from './settings';
