export * from './errors';
export * from './reservation';
export * from './status';
