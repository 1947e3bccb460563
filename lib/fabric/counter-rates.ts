import { rangeError, typeError } from '../support';
import { type Counters, sourcesIn } from './counter-names';
import { type CounterSample, portInodes } from './counter-sample';

/** How fast a port's counters rose. A rate that cannot be known is absent, and its name is listed with the reason. */
export interface CounterRates {
  /** The time between the two samples. */
  readonly intervalMilliseconds: number;
  /** The common counters' rates. */
  readonly perSecond: Counters<number>;
  /** The raw counters' rates, in their own units. */
  readonly rawPerSecond: Readonly<Record<string, number>>;
  /** The common and raw counters that fell, because they were cleared or the driver was reloaded. */
  readonly reset: readonly string[];
  /** The common and raw counters that are stuck at their maximum. */
  readonly saturated: readonly string[];
}

function portOf(name: string, sample: CounterSample): string {
  const valid =
    Number.isFinite(sample?.timeMilliseconds) &&
    Array.isArray(sample.saturated) &&
    Object.values(sample.raw ?? [undefined]).every((value) => typeof value === 'bigint');
  if (!valid) throw typeError(name, 'a sample from readCounters or readRemoteCounters', sample);
  const { device, port, lid, remotePort } = sample;
  return lid === undefined ? `${device} port ${port}` : `LID ${lid} port ${remotePort}, from ${device} port ${port}`;
}

/** Works out the rates between two samples of one port. */
export function counterRates(before: CounterSample, after: CounterSample): CounterRates {
  const [earlier, later] = [portOf('before', before), portOf('after', after)];
  const sameInode = portInodes.has(before) && portInodes.get(before) === portInodes.get(after);
  if (earlier !== later && !sameInode) throw rangeError('after', `a sample of ${earlier}`, later);
  const intervalMilliseconds = after.timeMilliseconds - before.timeMilliseconds;
  if (intervalMilliseconds <= 0) {
    throw rangeError('the milliseconds from before to after', 'more than 0', intervalMilliseconds);
  }

  const rawPerSecond: Record<string, number> = {};
  const rawReset: string[] = [];
  for (const [name, value] of Object.entries(after.raw)) {
    if (!(name in before.raw) || after.saturated.includes(name)) continue;
    // Subtracting as bigints keeps a small rise exact in a count above 2^53.
    const rise = value - before.raw[name];
    if (rise < 0n) rawReset.push(name);
    else rawPerSecond[name] = (Number(rise) * 1000) / intervalMilliseconds;
  }

  // Built from the raw rates, because one term of a sum can be reset while the sum still rises.
  const perSecond: Partial<Record<keyof Counters, number>> = {};
  const reset: string[] = [];
  for (const [name, { terms, unit }] of sourcesIn(after.raw)) {
    if (terms.some((term) => rawReset.includes(term))) reset.push(name);
    if (terms.every((term) => term in rawPerSecond)) {
      perSecond[name] = terms.reduce((sum, term) => sum + rawPerSecond[term], 0) * Number(unit);
    }
  }
  return { intervalMilliseconds, perSecond, rawPerSecond, reset: [...reset, ...rawReset], saturated: after.saturated };
}
