// What other layers may use: the public API, and the links under it.
export {
  admit,
  type Applicant,
  dial,
  type Established,
  handshakeFrom,
  readExactly,
  settingsFrom,
  writeAll,
} from './handshake';
export type { Link } from './link';
export { quote } from './protocol';
export * from './public';
