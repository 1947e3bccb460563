export * from './agent';
export * from './connector';
export * from './serve';
export * from './tls';
