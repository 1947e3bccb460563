import { performance } from 'node:perf_hooks';
import { now } from '../support';
import { CEILINGS, type Counters, sourcesIn } from './counter-names';

/** A port's counters at one moment. */
export interface CounterSample {
  /** The local device: the one that was read, or the one that asked a remote port. */
  readonly device: string;
  /** That device's port. */
  readonly port: number;
  /** For a remote port: its LID. */
  readonly lid?: number;
  /** For a remote port: its number on its own adapter or switch. */
  readonly remotePort?: number;
  /** When it was read, since the Unix epoch, on a clock that never steps back. */
  readonly timeMilliseconds: number;
  /** The common counters that the port has. */
  readonly counters: Counters;
  /** Every counter as the port gave it, by names such as `hw_counters/sent_pkts` and `PortCounters.PortXmitData`. */
  readonly raw: Readonly<Record<string, bigint>>;
  /** The common and raw counters that are stuck at their maximum, and so show less than the truth. */
  readonly saturated: readonly string[];
}

export type PortIdentity = Pick<CounterSample, 'device' | 'port' | 'lid' | 'remotePort'>;

/** The inode of each local sample's port in sysfs. Unlike the device's name, it outlasts a rename. */
export const portInodes = new WeakMap<CounterSample, bigint>();

export function sampleOf(identity: PortIdentity, raw: Record<string, bigint>): CounterSample {
  const stuck = Object.keys(raw).filter((name) => raw[name] === CEILINGS.get(name));
  const sources = sourcesIn(raw);
  const counters = sources.map(([name, { terms, unit }]) => [
    name,
    terms.reduce((sum, term) => sum + raw[term], 0n) * unit,
  ]);
  const stuckCommon = sources.filter(([, { terms }]) => terms.some((term) => stuck.includes(term)));
  return {
    ...identity,
    timeMilliseconds: performance.timeOrigin + now(),
    counters: Object.fromEntries(counters),
    raw,
    saturated: [...stuckCommon.map(([name]) => name), ...stuck],
  };
}
