export type { VerbsResult } from './bench';
export { listenForVerbs } from './listener';
export { measureVerbs, type VerbsSettings } from './measure';
export { MAX_QUEUE_PAIRS, MAX_SIZE } from './protocol';
export { askForControl, type Operation, OPERATIONS } from './rig';
