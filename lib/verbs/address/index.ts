export * from './endpoint';
export * from './gid';
export * from './path';
export * from './pkey';
export * from './port';
export * from './routing';
export * from './units';
