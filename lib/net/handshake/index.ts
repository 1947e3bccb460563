export * from './admission';
export { DESTINATION_OPTIONS, type Dialing, type Progress } from './dial';
export * from './exchange';
export * from './handshakes';
export * from './options';
export * from './redirects';
