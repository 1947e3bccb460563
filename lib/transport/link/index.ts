export * from './carrier';
export * from './exchange';
export * from './link';
export * from './pump';
export * from './queue-pair-link';
export * from './tcp-link';
export * from './verbs-link';
