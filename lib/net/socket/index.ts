export * from './connect-options';
export * from './lookup';
export * from './pool-guard';
export * from './socket';
export * from './socket-options';
export * from './stats';
