export * from './address';
export * from './completion';
export * from './device';
export * from './memory';
export * from './objects';
export * from './queue-pair';
export * from './requests';
export * from './resource';
