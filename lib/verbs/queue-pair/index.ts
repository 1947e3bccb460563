export * from './attributes';
export * from './connect-plan';
export * from './events';
export * from './handle';
export * from './settings';
