export type { PeerRequest } from './admission';
export { connect, type ConnectOptions, type RailAddress } from './connect';
export * from './lease';
export * from './options';
export * from './peer';
export * from './pool';
export * from './server';
export * from './types';
export type { PeerStats, ServerStats, Totals, Workload } from './stats';
