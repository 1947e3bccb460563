// A reliable stream of bytes between two processes, and nothing of who uses it.
export * from './link';
export { type ClientMeeting, describePair, type Meeting, type Pair, railsWith } from './meeting';
export { ANY_WORKER, checkRange, MAX_WINDOW_BYTES, MIN_WINDOW_BYTES, protocolError, RefusalCode } from './protocol';
export * from './setup';
export * from './stream';
