export * from './capacity';
export * from './stopwatch';
