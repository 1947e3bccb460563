import { addon } from '../../binding';
import { RdmaError } from '../../support';
import { type Advertised, type FeatureName, type FeatureReport, FEATURES } from './features';
import type { OpenDevice } from './open-device';
import { TRANSPORTS } from './transports';

type Known = Partial<Record<FeatureName, FeatureReport>> & { inlineBytes?: number };

export const MAX_INLINE_BYTES = 65536;

/** Shared by all handles to a device, so that what one probe learns guards every queue pair. */
const knownByDevice = new Map<string, Known>();

export function unsupportedError(feature: string, message: string): RdmaError {
  return new RdmaError('ERR_RDMA_UNSUPPORTED', message, { feature });
}

/** What is known of a device's features, and the guard that refuses the missing ones. */
export class FeatureSupport {
  private readonly known: Known;

  constructor(
    private readonly device: OpenDevice,
    readonly advertised: Advertised,
  ) {
    const key = `${device.name} ${device.guid} ${advertised.flags}`;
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
    let fits = this.known.inlineBytes ?? 0;
    let tooLarge = Math.min(Math.ceil(Number(wanted)), MAX_INLINE_BYTES) + 1;
    for (let size = tooLarge - 1; size > fits; size = (fits + tooLarge) >> 1) {
      try {
        addon().tryQueuePair(this.device.lifetime.handle, TRANSPORTS.rc.code, size, 0);
        this.known.inlineBytes = fits = size;
      } catch (error) {
        // Anything else, such as the locked-memory limit, will also stop the queue pair that this is asked for.
        if ((error as RdmaError).code !== 'EINVAL') return wanted;
        tooLarge = size;
      }
    }
    return Math.min(fits, wanted);
  }

  require(name: FeatureName): void {
    if (this.mayHave(name)) return;
    const advice = 'See `rdma-verbs probe` for what it has.';
    throw unsupportedError(name, `${this.device.name} does not support ${name}. ${this.report(name).reason} ${advice}`);
  }
}
