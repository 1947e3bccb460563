export * from './addon';
export * from './layout';
export * from './load';
export * from './management';
export * from './packages';
export * from './ring';
export * from './types';
