import { formatAddress, ipAddress } from '../cm';
import { abortError, onAbort } from '../support';
import { openDevice } from '../verbs';
import { FarSide, type LayerResult } from './layers';
import { forkServer, loopbackOptions } from './loopback';
import { type MeasureOptions, type MeasureSettings, measureSettingsFrom } from './options';
import { askForControl, measureVerbs, type VerbsResult } from './verbs';

/** What `measure` found. `rdma-verbs bench --json` prints the same. */
export interface Report {
  /** The local device. */
  device: string;
  /** Whether that is Soft-RoCE or Soft-iWARP, whose figures say nothing about a card. */
  softwareDevice: boolean;
  /** The server's address, or `'loopback'`. */
  peer: string;
  /** How the verbs were posted. */
  style: 'promise' | 'batch';
  /** How many operations were under way at once. */
  depth: number;
  /** How many the verbs had. */
  queuePairs: number;
  /** How the two sides found each other. */
  setup: 'cm' | 'tcp';
  /** The verbs, by operation and then by size. */
  results: VerbsResult[];
  /** The other layers, by layer and then by size. */
  layers: LayerResult[];
}

/** All that it opens on the way is closed when `lifetime` fires. */
async function reachServer(settings: MeasureSettings, lifetime: AbortSignal): Promise<FarSide> {
  const { meeting, timeout, signal } = settings;
  let { host, port } = settings;
  if (host === undefined) {
    const options = loopbackOptions(settings.device, meeting.setup);
    host = options.host;
    port = await forkServer(options, { timeout, signal }, lifetime);
  }
  if (meeting.setup === 'tcp') return FarSide.open(host, port, settings);
  const control = await askForControl({ host, port, timeout, signal });
  onAbort(lifetime, () => control.connection.close());
  return FarSide.open(control.connection.remoteAddress.address, control.port, settings);
}

function isSoftware(name: string): boolean {
  const device = openDevice(name);
  const { worksInKernelThreads } = device.quirks;
  device.close();
  return worksInKernelThreads;
}

/** Measures RDMA, and perhaps TCP beside it. It rejects if any byte that arrives is wrong. */
export async function measure(options: MeasureOptions = {}): Promise<Report> {
  const settings = measureSettingsFrom(options);
  const { host, port, style, depth, queuePairs, sizes, signal } = settings;
  const plan = settings.layers.flatMap((layer) => (layer === 'verbs' ? [] : sizes.map((size) => ({ layer, size }))));
  const { setup } = settings.meeting;
  const report: Report = {
    ...{ device: '', softwareDevice: false, peer: 'loopback' },
    ...{ style, depth, queuePairs, setup, results: [], layers: [] },
  };
  let steps = 0;
  const announce = (what: string, verbsSteps: number): void =>
    settings.onProgress?.(`[${++steps}/${verbsSteps + plan.length}] ${what}`);
  const lifetime = new AbortController();
  let farSide;
  try {
    // This comes first, since a server that ends with its client must see one from beginning to end.
    farSide = plan.length > 0 ? await reachServer(settings, lifetime.signal) : undefined;
    if (settings.layers.includes('verbs')) Object.assign(report, await measureVerbs(settings, announce));
    report.device = farSide?.device ?? report.device;
    report.softwareDevice = isSoftware(report.device);
    if (farSide === undefined) return report;
    if (host !== undefined) report.peer = formatAddress(ipAddress(farSide.address, port));
    for (const { layer, size } of plan) {
      announce(`${layer}, ${size} bytes`, report.results.length);
      report.layers.push(await farSide.measure(layer, size));
    }
    return report;
  } catch (error) {
    throw signal?.aborted ? abortError(signal) : error;
  } finally {
    await farSide?.close();
    lifetime.abort();
  }
}
