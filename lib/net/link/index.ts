export * from './link';
export * from './verbs-link';
export * from './tcp-link';
