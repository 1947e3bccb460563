import type { Lifetime } from '../resource';
import type { FeatureSupport } from './feature-support';
import type { DeviceInfo, DeviceLimits } from './identity';
import type { Quirks } from './quirks';

/** As much of a Device as the folders below it need. */
export interface OpenDevice extends DeviceInfo {
  /** What to remember it by, since its name can change. */
  readonly key: string;
  /** The name under which libibverbs knows it. */
  readonly firstName: string;
  readonly limits: DeviceLimits;
  readonly portCount: number;
  readonly support: FeatureSupport;
  readonly quirks: Quirks;
  readonly lifetime: Lifetime;
}

/** The same for a ProtectionDomain. */
export interface Domain {
  readonly device: OpenDevice;
  readonly lifetime: Lifetime;
}
