export * from './connect-options';
export * from './socket';
export * from './lookup';
export * from './pool-guard';
export * from './stats';
export * from './summary';
