export * from './access';
export * from './registration';
export * from './remote-memory';
