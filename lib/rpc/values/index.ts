export * from './decoder';
export * from './encoder';
export * from './payload';
export * from './types';
