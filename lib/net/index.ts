// What other layers may use: the public API, and the links under it.
export {
  admit,
  type Applicant,
  dial,
  type Established,
  handshakeFrom,
  Handshakes,
  isSharedPort,
  type PendingHandshake,
  type Progress,
  readExactly,
  RETRY_PAUSES,
  settingsFrom,
  writeAll,
} from './handshake';
export { type Link, tcpAddress } from './link';
export { Port } from './listening';
export { ANY_WORKER, asRefusal, isRefusal, quote } from './protocol';
export * from './public';
export { type Gate, gateFrom } from './server';
export { type Choice, choiceFrom, dialBy, dialTcp, guardOf } from './transport';
