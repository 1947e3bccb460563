export type { ServerStats } from './census';
export * from './gate';
export * from './server-options';
export * from './server';
