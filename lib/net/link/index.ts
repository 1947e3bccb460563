export * from './verbs-link';
