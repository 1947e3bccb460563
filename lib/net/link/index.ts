export * from './link';
export * from './verbs-link';
