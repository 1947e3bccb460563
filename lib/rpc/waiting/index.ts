export * from './line';
export * from './patience';
