// What an engine does to reach the memory of others.
export * from './dialer';
export * from './segment';
export * from './targets';
