export * from './callee';
export * from './caller';
export * from './message-reader';
export * from './message-writer';
export * from './values';
