export * from './large-receiver';
export * from './large-sender';
