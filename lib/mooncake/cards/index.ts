export * from './bundle';
export * from './cards';
