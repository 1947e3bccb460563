export * from './barrier';
export * from './failures';
export * from './frames';
export * from './greeting';
export * from './inbox';
export * from './opening';
export * from './outbox';
