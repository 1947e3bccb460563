export * from './connect';
export * from './lease';
export * from './options';
export * from './peer';
export * from './server';
export * from './types';
