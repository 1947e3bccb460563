// What an engine does for the peers that call it.
export * from './exposures';
export * from './listener';
export * from './peers';
