export * from './connect-options';
export * from './socket';
export * from './lookup';
export * from './stats';
