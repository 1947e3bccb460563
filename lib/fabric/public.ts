/**
 * Port counters on every link type, and InfiniBand's partitions, paths and service levels.
 *
 * @packageDocumentation
 */

export type { Path } from '../verbs';
export { canCommunicate, findPkeyIndex, formatPkey, isFullMember, parsePkey, samePartition } from '../verbs';
export type { PkeyLike } from '../verbs';
export type { Counters } from './counter-names';
export { type CounterRates, counterRates } from './counter-rates';
export type { CounterSample } from './counter-sample';
export { readAllCounters, readCounters } from './local-counters';
export type { SubnetPath } from './path-record';
export { readPkeyTable } from './pkey-table';
export type { PortOptions, SysfsOptions } from './ports';
export { type PathQuery, queryPath } from './query-path';
export { readRemoteCounters, type RemoteCounterQuery } from './remote-counters';
export type { QueryOptions } from './subnet';
