import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { type CounterSample, portInodes, sampleOf } from './counter-sample';
import {
  choosePort,
  listDirectory,
  readAttribute,
  requirePorts,
  type SysfsOptions,
  type SysfsPort,
  sysfsSelectionOf,
} from './ports';

/** Each directory of counters by its prefix in `raw`, and its place relative to the port. */
const DIRECTORIES = { 'device/hw_counters': '../../hw_counters', hw_counters: 'hw_counters', counters: 'counters' };
/** Sits among the counters, but is the time for which the kernel caches them. */
const NOT_A_COUNTER = 'lifespan';

async function readPort({ device, port, directory }: SysfsPort): Promise<CounterSample> {
  const raw: Record<string, bigint> = {};
  // One file at a time: a read can wait on firmware, and many at once would fill Node's thread pool.
  for (const [prefix, relative] of Object.entries(DIRECTORIES)) {
    for (const file of await listDirectory(join(directory, relative))) {
      const content = file === NOT_A_COUNTER ? undefined : await readAttribute(join(directory, relative, file));
      // A driver that cannot answer writes text such as "N/A (no PMA)".
      if (content !== undefined && /^\d{1,20}$/.test(content)) raw[`${prefix}/${file}`] = BigInt(content);
    }
  }
  const sample = sampleOf({ device, port }, raw);
  // A port that has just gone has no inode, and is then known by its name alone.
  const status = await stat(directory, { bigint: true }).catch(() => undefined);
  if (status !== undefined) portInodes.set(sample, status.ino);
  return sample;
}

/** Reads the counters of one local InfiniBand, RoCE or iWARP port. It needs only sysfs, and no privileges. */
export async function readCounters(options: SysfsOptions = {}): Promise<CounterSample> {
  return readPort(await choosePort(sysfsSelectionOf(options)));
}

/** Reads the counters of every local port, active or not; `device` and `port` narrow the choice. */
export async function readAllCounters(options: SysfsOptions = {}): Promise<CounterSample[]> {
  const samples: CounterSample[] = [];
  for (const port of await requirePorts(sysfsSelectionOf(options))) samples.push(await readPort(port));
  return samples;
}
