export * from './barrier';
export * from './inbox';
export * from './outbox';
