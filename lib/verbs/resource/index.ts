export * from './held';
export * from './lifetime';
export * from './resource';
export * from './scheduler';
