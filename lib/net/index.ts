// What other layers may use: the public API, and the links under it.
export { admit, type Applicant, dial, type Established, settingsFrom } from './handshake';
export type { Link } from './link';
export * from './public';
