export * from './server-options';
export * from './server';
