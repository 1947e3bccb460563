import { onAbort } from '../../support';
import type { Timing } from '../common';
import { batchDriver } from './batch-driver';
import { ATOMIC_BYTES, Bench, isAtomic, type VerbsResult } from './bench';
import { promiseDriver } from './promise-driver';
import { openRig, type Operation, OPERATIONS, type RigSettings } from './rig';

export interface VerbsSettings extends Omit<RigSettings, 'size'>, Timing {
  operations: Operation[] | undefined;
  sizes: number[];
  signal: AbortSignal | undefined;
}

/** `onStep` is called before each measurement, with how many there are in all. */
export async function measureVerbs(
  settings: VerbsSettings,
  onStep: (what: string, count: number) => void,
): Promise<{ device: string; peer: string; results: VerbsResult[] }> {
  const { sizes, signal } = settings;
  const rig = await openRig({ ...settings, size: Math.max(...sizes, ATOMIC_BYTES) });
  const { device, peer } = rig;
  const stopListening = onAbort(signal, () => device.close());
  try {
    signal?.throwIfAborted();
    const operations = settings.operations ?? OPERATIONS.filter((name) => device.support.mayHave(name));
    for (const operation of operations) device.support.require(operation);
    const plan = operations.flatMap((operation) =>
      (isAtomic(operation) ? [ATOMIC_BYTES] : sizes).map((size) => ({ operation, size })),
    );
    const bench = new Bench(rig, (settings.style === 'batch' ? batchDriver : promiseDriver)(rig), settings);
    const results = [];
    for (const { operation, size } of plan) {
      onStep(`${operation}, ${size} bytes`, plan.length);
      results.push(await bench.measure(operation, size));
    }
    return { device: device.name, peer, results };
  } finally {
    stopListening();
    device.close();
  }
}
