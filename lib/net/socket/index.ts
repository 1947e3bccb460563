export * from './connect-options';
export * from './socket';
