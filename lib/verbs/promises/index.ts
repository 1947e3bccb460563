export * from './block-transfer';
export * from './dispatcher';
export * from './entry';
export * from './promise-queue';
export * from './promised-receives';
export * from './promised-sends';
export * from './readiness';
