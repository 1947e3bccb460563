import type { Command } from 'commander';
import { examine } from './examination';
import { Report } from './report';
import { printJson, printTable } from '../common';

interface Flags {
  device?: string;
  report?: string;
  json?: boolean;
}

async function run({ device, report, json }: Flags): Promise<void> {
  const findings = report === undefined ? (await examine(device)).findings : await new Report(report).run(device);
  const healthy =
    findings.some(({ check }) => check === 'loopback') && findings.every(({ status }) => status !== 'failed');
  if (json) printJson({ healthy, findings });
  else printTable(findings.map(({ status, check, message }) => [status, check, message]));
  if (report !== undefined) console.error(`Wrote ${report}. It has no addresses, GUIDs or host names.`);
  process.exitCode = healthy ? 0 : 1;
}

export function addDoctorCommand(program: Command): void {
  program
    .command('doctor')
    .description('find out why RDMA does not work here, and end with a loopback transfer')
    .option('--device <name>', 'only this device')
    .option('--report <file>', 'also try every layer, measure, and write an anonymous JSON report to send in')
    .option('--json', 'print JSON')
    .action(run);
}
