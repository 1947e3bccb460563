export { Deferred } from '../../support';
export * from './line';
export * from './patience';
