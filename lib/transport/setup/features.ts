import { probe, requireFeatures } from '../../capabilities';
import { now } from '../../support';
import { type Device, type FeatureName, featureNames } from '../../verbs';

interface Finding {
  /** A device that is removed and added again may be another under the old name. */
  identity: string;
  features: Promise<FeatureName[]>;
  expires: number;
}

/** How long a trial that had no result stands. A lack of memory or of an address can pass. */
const RETRY_DELAY = 30_000;
const findings = new Map<string, Finding>();

async function examine(device: Device, onDoubt: () => void): Promise<FeatureName[]> {
  // On iWARP, immediate data is a message of its own, which need not tell the length of the write.
  const wanted = device.transport === 'infiniband';
  // No flag tells of immediate data. Whatever stops the trial, sockets work without it.
  const verified =
    wanted &&
    (await requireFeatures(device, ['writeWithImmediate']).then(
      () => true,
      () => false,
    ));
  const features = await probe(device);
  if (wanted && !verified && features.writeWithImmediate.status !== 'unsupported') onDoubt();
  return featureNames.filter((name) =>
    name === 'writeWithImmediate' ? verified : features[name].status === 'supported',
  );
}

/** What a hello offers for a device. It is found out once. */
export function featuresOf(device: Device): Promise<FeatureName[]> {
  const identity = `${device.transport} ${device.guid}`;
  const known = findings.get(device.firstName);
  if (known?.identity === identity && now() < known.expires) return known.features;
  const features = examine(device, () => (finding.expires = now() + RETRY_DELAY));
  const finding: Finding = { identity, features, expires: Infinity };
  findings.set(device.firstName, finding);
  features.catch(() => (finding.expires = 0));
  return features;
}
