import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { type Figures, loopbackOptions, measure, serve, type ServiceLayer, type VerbsResult } from '../../bench';
import { probe } from '../../capabilities';
import { addressesOf, type Device, listDevices, openDevice } from '../../verbs';
import { toJson, VERSION } from '../common';
import { anonymize } from './anonymize';
import { Examination, examine, type Finding } from './examination';
import { LAYERS } from './layers';
import { describeModel, describeSystem } from './versions';

interface DeviceReport {
  model: object;
  /** The index of an earlier device of the same model, which stands for this one. */
  sameAs?: number;
  features?: object;
  layers?: Finding[];
  measurements?: (VerbsResult & { style: string; depth: number })[];
  services?: ServiceMeasurement[];
}

type Setup = 'cm' | 'tcp';
type ServiceMeasurement = Figures & { layer: ServiceLayer; sizeBytes: number; setup: Setup; depth: number };

const STEP_TIMEOUT = 30_000;
const BRIEFLY = { warmUp: 150, duration: 300, timeout: STEP_TIMEOUT, sizes: [64, 65536] };
const STYLES = [
  { style: 'promise', depth: 1 },
  { style: 'batch', depth: 32 },
] as const;
const SERVICES: { name: string; layer: ServiceLayer; setup: Setup }[] = [
  { name: 'calls', layer: 'call', setup: 'cm' },
  { name: 'transfers', layer: 'transfer', setup: 'cm' },
  { name: 'set-up over TCP', layer: 'transfer', setup: 'tcp' },
];

/** Both sides are in this process, so `cpuPercent` is that of both. */
async function measureService(
  device: string,
  layer: ServiceLayer,
  setup: Setup,
  signal: AbortSignal,
): Promise<ServiceMeasurement[]> {
  const options = loopbackOptions(device, setup);
  const server = await serve(options);
  try {
    const place = { host: options.host, port: server.address().port, setup, device: options.device };
    const { layers, depth } = await measure({ ...place, ...BRIEFLY, layers: [layer], depth: 1, signal });
    return layers.map((result) => ({ ...result, peerCpuPercent: undefined, setup, depth }));
  } finally {
    server.close();
  }
}

async function bounded(step: (signal: AbortSignal) => Promise<string>): Promise<string> {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), STEP_TIMEOUT);
  const late = once(controller.signal, 'abort').then(() => {
    throw new Error(`It did not finish in ${STEP_TIMEOUT / 1000} s.`);
  });
  try {
    return await Promise.race([late, step(controller.signal)]);
  } finally {
    clearTimeout(timer);
    controller.abort();
  }
}

/** One file for a card's owner to send in. It is rewritten at each step, so it also tells where a crash happened. */
export class Report {
  private readonly names = listDevices().map(({ name }) => name);
  private readonly devices: DeviceReport[] = [];
  private findings: Finding[] = [];

  constructor(private readonly file: string) {}

  /** Returns all findings, with the names and addresses that the file leaves out. */
  async run(wanted: string | undefined): Promise<Finding[]> {
    this.save('doctor');
    const { findings, usable } = await examine(wanted);
    this.findings = findings;
    const all = [...findings];
    for (const name of this.names) {
      const { model, device } = this.identify(name);
      const entry: DeviceReport = { model };
      const twin = this.devices.findIndex((other) => other.layers && toJson(other.model) === toJson(model));
      this.devices.push(entry);
      if (twin >= 0) entry.sameAs = twin;
      else if (device && usable.includes(name)) all.push(...(await this.exercise(device, entry)));
      device?.close();
    }
    this.save(undefined);
    return all;
  }

  private identify(name: string): { model: object; device?: Device } {
    try {
      const device = openDevice(name);
      return { model: describeModel(device), device };
    } catch {
      // The findings say why.
      return { model: {} };
    }
  }

  private async exercise(device: Device, entry: DeviceReport): Promise<Finding[]> {
    const examination = new Examination();
    entry.layers = examination.findings;
    const step = (name: string, run: (signal: AbortSignal) => Promise<string>): Promise<boolean> => {
      console.error(`${device.name}: ${name}`);
      this.save(name);
      return examination.check(name, () => bounded(run));
    };
    await step('probe', async (signal) => {
      entry.features = await probe(device, { verify: true, signal });
      return 'Each feature was verified or ruled out, as far as it can be.';
    });
    const { counters, ...byAddress } = LAYERS;
    const layers = { ...(addressesOf(device).length > 0 && byAddress), counters };
    for (const [name, layer] of Object.entries(layers)) await step(name, (signal) => layer(device, signal));
    if (!device.support.mayHave('send')) return examination.findings;
    const measurements: DeviceReport['measurements'] = (entry.measurements = []);
    for (const how of STYLES) {
      await step(`verbs by ${how.style}`, async (signal) => {
        const operations = ['send', 'write', 'read'] as const;
        const { results } = await measure({ device: device.name, operations, ...how, ...BRIEFLY, signal });
        measurements.push(...results.map((result) => ({ ...how, ...result })));
        return 'Sends, writes and reads were measured, and their bytes checked.';
      });
    }
    const services: ServiceMeasurement[] = (entry.services = []);
    for (const { name, layer, setup } of SERVICES) {
      if (setup === 'cm' && addressesOf(device).length === 0) continue;
      await step(name, async (signal) => {
        services.push(...(await measureService(device.name, layer, setup, signal)));
        return `Each ${layer} was measured, and its bytes checked.`;
      });
    }
    return examination.findings;
  }

  private save(unfinishedStep: string | undefined): void {
    const { findings, devices, names } = this;
    const report = { rdmaVerbs: VERSION, unfinishedStep, system: describeSystem(), findings, devices };
    // Only these fields hold free text; a firmware's version, for one, would pass for an address.
    const text = toJson(report, 2, (key, value) =>
      ['message', 'reason'].includes(key) ? anonymize(value, names) : value,
    );
    try {
      writeFileSync(this.file, `${text}\n`);
    } catch (cause) {
      throw new Error(`Cannot write the report: ${(cause as Error).message}. Choose another file.`, { cause });
    }
  }
}
