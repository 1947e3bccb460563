export * from './errors';
export * from './ring';
export * from './status';
