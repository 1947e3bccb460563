export * from './lifetime';
export * from './resource';
