// Set-up over TCP: a second way to a connected queue pair. docs/setup-protocol.md specifies it.
export { type CardWait, ClientMeeting } from './client-meeting';
export { findWay } from './endpoint-connection';
export { Host, type HostSettings } from './host';
export { Meeting } from './meeting';
export {
  type Card,
  type Cards,
  foreignServerError,
  isMeetingRefusal,
  MAX_PRIVATE_DATA_BYTES,
  setupError,
} from './messages';
export { currentCard, devicesFrom, type OwnCard, requireCards } from './own-cards';
export { describePair, type Pair, railsWith, rankPairs } from './pairing';
export { ServerMeeting } from './server-meeting';
