export * from './failures';
export * from './frames';
export * from './opening';
