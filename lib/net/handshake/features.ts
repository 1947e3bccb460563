import { probe, requireFeatures } from '../../capabilities';
import { type Device, type FeatureName, featureNames } from '../../verbs';

const known = new Map<string, Promise<FeatureName[]>>();

async function examine(device: Device): Promise<FeatureName[]> {
  // No flag tells of immediate data. Whatever stops the trial, sockets work without it.
  const verified = await requireFeatures(device, ['writeWithImmediate']).then(
    () => true,
    () => false,
  );
  const features = await probe(device);
  // On iWARP, immediate data is a message of its own, which need not tell the length of the write.
  const immediates = verified && device.transport === 'infiniband';
  return featureNames.filter((name) =>
    name === 'writeWithImmediate' ? immediates : features[name].status === 'supported',
  );
}

/** What a hello offers for a device. It is found out once. */
export function featuresOf(device: Device): Promise<FeatureName[]> {
  let features = known.get(device.name);
  if (features === undefined) {
    known.set(device.name, (features = examine(device)));
    features.catch(() => known.delete(device.name));
  }
  return features;
}
