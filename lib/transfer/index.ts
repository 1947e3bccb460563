// Moves bytes between this side's memory and a peer's, whichever protocol has given the keys.
export * from './load';
export * from './plan';
export * from './poster';
export * from './slice';
export * from './transfer';
export * from './timeline';
