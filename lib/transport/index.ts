// A reliable stream of bytes between two processes, and nothing of who uses it.
export * from './link';
export {
  type Card,
  type ClientMeeting,
  currentCard,
  describePair,
  devicesFrom,
  findWay,
  type Meeting,
  type OwnCard,
  type Pair,
  railsWith,
  rankPairs,
  requireCards,
} from './meeting';
export { ANY_WORKER, checkRange, MAX_WINDOW_BYTES, MIN_WINDOW_BYTES, protocolError, RefusalCode } from './protocol';
export * from './setup';
export * from './stream';
