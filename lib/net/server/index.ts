export type { ServerStats } from './socket-counter';
export * from './server-options';
export * from './server';
