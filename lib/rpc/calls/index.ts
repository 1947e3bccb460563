export * from './callee';
export * from './caller';
export * from './failures';
export * from './outgoing';
export * from './prefix';
export * from './start';
