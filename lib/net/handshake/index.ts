export * from './admission';
export * from './dial';
export * from './exchange';
export * from './options';
