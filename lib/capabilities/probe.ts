import {
  abortError,
  clearTimeout,
  duration,
  flag,
  knownOptions,
  now,
  onAbort,
  optionalSignal,
  RdmaError,
  setTimeout,
  typeError,
} from '../support';
import {
  Device,
  type FeatureName,
  featureNames,
  type FeatureReport,
  MAX_INLINE_BYTES,
  openDevice,
  unsupportedError,
} from '../verbs';
import { EXERCISES } from './exercises';
import { namesIn } from './feature-set';

/** Options of `probe`. */
export interface ProbeOptions {
  /** Runs each feature over a private loopback connection, and checks its effect. */
  verify?: boolean;
  /** Milliseconds for all of the verifying, of which a feature gets a quarter at most. The default is 20 seconds. */
  timeout?: number;
  /** Rejects at once, and frees all that was set up. */
  signal?: AbortSignal;
}

/** What a device can do, feature by feature. */
export type Features = { readonly [Name in FeatureName]: FeatureReport } & {
  /** The largest `maxInlineBytes` that a queue pair can have. */
  readonly maxInlineBytes: number;
};

const DEFAULT_TIMEOUT = 20_000;
/** These say that the device would not do it. Any other failure may be the network's or the host's. */
const REFUSALS: (string | undefined)[] = [
  'refused',
  'localOperationError',
  'remoteInvalidRequest',
  'remoteOperationError',
  'remoteAccessError',
  'windowBindError',
];

async function verify(
  device: Device,
  name: FeatureName,
  timeout: number,
  signal?: AbortSignal,
): Promise<FeatureReport> {
  const controller = new AbortController();
  let domain: { close(): void } | undefined;
  const stop = (): void => {
    controller.abort();
    domain?.close();
  };
  const timer = setTimeout(stop, timeout);
  const stopListening = onAbort(signal, stop);
  try {
    const worked = await EXERCISES[name]?.((domain = device.createProtectionDomain()), controller.signal);
    return worked
      ? {
          status: 'supported',
          evidence: 'executed',
          reason: 'It ran over a loopback connection, with the right effect.',
        }
      : {
          status: 'unsupported',
          evidence: 'executed',
          reason:
            'It completed over a loopback connection, but with the wrong effect, such as bytes that did not arrive.',
        };
  } catch (error) {
    const { status, operation, message } = error as RdmaError;
    if (REFUSALS.includes(status)) {
      return {
        status: 'unsupported',
        evidence: 'executed',
        reason: `Over a loopback connection the ${operation} failed with ${status}.`,
      };
    }
    const cause = controller.signal.aborted ? `it did not finish in ${Math.round(timeout)} ms.` : message;
    return { status: 'unknown', evidence: 'none', reason: `It could not be verified: ${cause}` };
  } finally {
    clearTimeout(timer);
    stopListening();
    stop();
  }
}

export async function examine(
  device: Device,
  names: readonly FeatureName[],
  options: ProbeOptions,
): Promise<Map<FeatureName, FeatureReport>> {
  if (!(device instanceof Device)) throw typeError('device', 'a device from openDevice()', device);
  device.lifetime.assertOpen();
  const verifying = flag('verify', options.verify);
  const timeout = duration('timeout', options.timeout ?? DEFAULT_TIMEOUT);
  const signal = optionalSignal(options.signal);
  const deadline = now() + timeout;

  // A handle of its own, so that closing it leaves nothing behind and touches nothing of the caller's.
  const own = openDevice(device.name);
  const reports = new Map<FeatureName, FeatureReport>();
  try {
    for (const name of names) {
      let report = own.support.refresh(name);
      if (verifying && report.status !== 'unsupported' && name in EXERCISES && !signal?.aborted) {
        report = await verify(own, name, Math.max(Math.min(timeout / 4, deadline - now()), 0), signal);
        if (report.status !== 'unknown') own.support.learn(name, report);
      }
      if (signal?.aborted) throw abortError(signal);
      reports.set(name, report);
    }
  } finally {
    own.close();
  }
  return reports;
}

/** Finds out what a device can do. From then on, using a feature found missing fails before anything is posted. */
export async function probe(device: Device, options: ProbeOptions = {}): Promise<Features> {
  const reports = await examine(device, featureNames, knownOptions(options, ['verify', 'timeout', 'signal']));
  return { ...Object.fromEntries(reports), maxInlineBytes: device.support.largestInline(MAX_INLINE_BYTES) } as Features;
}

export function checkRequirements(device: string, reports: Iterable<[FeatureName, FeatureReport]>): void {
  const missing = [...reports].filter(([, { status }]) => status !== 'supported');
  if (missing.length === 0) return;
  const lines = missing.map(([name, { status, reason }]) => `${name} is ${status}: ${reason}`);
  throw unsupportedError(missing[0][0], `${device} lacks what is required. ${lines.join(' ')}`);
}

/** Verifies the named features, and rejects with `ERR_RDMA_UNSUPPORTED` unless all are supported. */
export async function requireFeatures(
  device: Device,
  names: Iterable<FeatureName>,
  options: Omit<ProbeOptions, 'verify'> = {},
): Promise<void> {
  const reports = await examine(device, namesIn(names), {
    ...knownOptions(options, ['timeout', 'signal']),
    verify: true,
  });
  checkRequirements(device.name, reports);
}
