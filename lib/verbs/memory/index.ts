export * from './access';
export * from './existing-memory';
export * from './registering';
export * from './registration';
export * from './remote-memory';
export * from './window';
