import type { Command } from 'commander';
import { checkRequirements, examine, probe } from '../capabilities';
import { oneOf } from '../support';
import { type FeatureName, featureNames, openDevice } from '../verbs';
import { flagParser, printJson, printTable, secondsFlag } from './common';

interface Flags {
  device?: string;
  verify?: boolean;
  require?: FeatureName[];
  timeout: number;
  json?: boolean;
}

const featuresFlag = flagParser((written) =>
  written
    .split(/[\s,]+/)
    .filter(Boolean)
    .map((name) => oneOf('each', name, featureNames)),
);

async function run({ device: name, verify = false, require: required = [], timeout, json }: Flags): Promise<void> {
  const device = openDevice(name);
  try {
    const options = { timeout: timeout * 1000 };
    const { maxInlineBytes, ...features } = await probe(device, { ...options, verify });
    if (!verify)
      Object.assign(features, Object.fromEntries(await examine(device, required, { ...options, verify: true })));
    if (json) {
      printJson({ device: device.name, transport: device.transport, verified: verify, maxInlineBytes, features });
    } else {
      console.log(`${device.name}: inline data up to ${maxInlineBytes} bytes\n`);
      const rows = Object.entries(features).map(([feature, { status, evidence, reason }]) => [
        feature,
        status,
        evidence,
        reason,
      ]);
      printTable([['feature', 'status', 'evidence', 'reason'], ...rows]);
    }
    checkRequirements(
      device.name,
      required.map((feature) => [feature, features[feature]]),
    );
  } finally {
    device.close();
  }
}

export function addProbeCommand(program: Command): void {
  program
    .command('probe')
    .description('report what a device can do, feature by feature')
    .option('--device <name>', 'the device (default: the first with an active port)')
    .option('--verify', 'run each feature over a loopback connection')
    .option(
      '--require <features>',
      'verify these comma-separated features, and fail unless all are supported',
      (written, earlier: FeatureName[] = []) => [...earlier, ...featuresFlag(written)],
    )
    .option('--timeout <seconds>', 'the time for all of the verifying', secondsFlag, 20)
    .option('--json', 'print JSON')
    .action(run);
}
