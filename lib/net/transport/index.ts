export * from './fallback';
export * from './options';
export * from './tcp';
