export * from './attributes';
export * from './connect-plan';
export * from './creation';
export * from './engine';
export * from './events';
export * from './managed';
export * from './reservation';
export * from './settings';
