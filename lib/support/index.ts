export * from './abort';
export * from './errors';
export * from './validate';
