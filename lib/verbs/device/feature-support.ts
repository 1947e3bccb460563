import { addon } from '../../binding';
import { RdmaError } from '../../support';
import { type Advertised, type FeatureName, type FeatureReport, FEATURES } from './features';
import type { OpenDevice } from './open-device';
import { TRANSPORTS } from './transports';

type Known = Partial<Record<FeatureName, FeatureReport>> & { inlineBytes?: number; tooManyInlineBytes?: number };

export const MAX_INLINE_BYTES = 65536;

/** Shared by all handles to a device, so that what one probe learns guards every queue pair. */
const knownByDevice = new Map<string, Known>();

export function unsupportedError(feature: string, message: string): RdmaError {
  return new RdmaError('ERR_RDMA_UNSUPPORTED', message, { feature });
}

/** Searches up to `most`, above what `fits` for certain. It gives nothing if a trial fails other than by a refusal. */
export function largestAccepted(fits: number, most: number, attempt: (size: number) => void): number | undefined {
  let tooLarge = most + 1;
  for (let size = most; size > fits; size = (fits + tooLarge) >> 1) {
    try {
      attempt(size);
      fits = size;
    } catch (error) {
      if ((error as RdmaError).code !== 'EINVAL') return undefined;
      tooLarge = size;
    }
  }
  return fits;
}

/** What is known of a device's features, and the guard that refuses the missing ones. */
export class FeatureSupport {
  private readonly known: Known;

  constructor(
    private readonly device: OpenDevice,
    readonly advertised: Advertised,
  ) {
    const key = `${device.key} ${device.guid} ${advertised.flags}`;
    this.known = knownByDevice.get(key) ?? {};
    knownByDevice.set(key, this.known);
  }

  /** Checks afresh, without sending anything, unless running the feature has told more. */
  refresh(name: FeatureName): FeatureReport {
    const known = this.known[name];
    if (known?.evidence === 'executed') return known;
    return (this.known[name] = Object.freeze(FEATURES[name].check(this.device, this.advertised)));
  }

  report(name: FeatureName): FeatureReport {
    return this.known[name] ?? this.refresh(name);
  }

  learn(name: FeatureName, report: FeatureReport): void {
    this.known[name] = Object.freeze(report);
  }

  mayHave(name: FeatureName): boolean {
    return this.report(name).status !== 'unsupported';
  }

  /** The largest inline size up to `wanted`. No attribute tells it, so it is found by creating queue pairs. */
  largestInline(wanted: number): number {
    const { known, device } = this;
    if (device.quirks.ignoresInline) return 0;
    const { code } = TRANSPORTS[this.mayHave(TRANSPORTS.rc.feature) ? 'rc' : 'ud'];
    const most = Math.min(wanted, MAX_INLINE_BYTES, (known.tooManyInlineBytes ?? Infinity) - 1);
    if (most <= (known.inlineBytes ?? 0)) return most;
    const found = largestAccepted(known.inlineBytes ?? 0, most, (size) =>
      addon().tryQueuePair(device.lifetime.handle, code, size, 0),
    );
    // Whatever else stopped the trials, such as the locked-memory limit, will also stop the queue pair that asks.
    if (found === undefined) return wanted;
    if (found < most) known.tooManyInlineBytes = found + 1;
    return (known.inlineBytes = found);
  }

  require(name: FeatureName): void {
    if (this.mayHave(name)) return;
    const advice = 'See `rdma-verbs probe` for what it has.';
    throw unsupportedError(name, `${this.device.name} does not support ${name}. ${this.report(name).reason} ${advice}`);
  }
}
