import { setTimeout as delay } from 'node:timers/promises';
import { type Command, Option } from 'commander';
import {
  type CounterRates,
  counterRates,
  type CounterSample,
  deviceNameOf,
  MAX_REMOTE_PORT,
  MAX_UNICAST_LID,
  readAllCounters,
  readRemoteCounters,
} from '../fabric';
import { flagParser, integerFlag, printJson, printTable, secondsFlag } from './common';

interface Flags {
  device?: string;
  port?: number;
  sysfs?: string;
  lid?: number;
  remotePort?: number;
  timeout: number;
  watch?: number;
  count?: number;
  raw?: boolean;
  json?: boolean;
}

type Report = CounterSample & { rates?: CounterRates };

async function read({ device, port, sysfs, lid, remotePort, timeout }: Flags): Promise<CounterSample[]> {
  if (lid === undefined) return readAllCounters({ device, port, sysfs });
  return [await readRemoteCounters({ device, port, lid, remotePort, timeout: timeout * 1000 })];
}

function titleOf({ device, port, lid, remotePort }: CounterSample): string {
  return lid === undefined ? `${device} port ${port}` : `LID ${lid} port ${remotePort}`;
}

function printPort(report: Report, withRaw = false): void {
  const { counters, raw, saturated, rates } = report;
  const perSecond: Record<string, number | undefined> = { ...rates?.perSecond, ...rates?.rawPerSecond };
  const noteOn = (name: string): string => {
    if (saturated.includes(name)) return 'saturated';
    if (rates?.reset.includes(name)) return 'reset';
    const rate = perSecond[name];
    return rate === undefined ? '' : `${Number(rate.toFixed(1))}/s`;
  };
  const rows = Object.entries({ ...counters, ...(withRaw && raw) }).map(([name, value]) => [name, value, noteOn(name)]);
  console.log(titleOf(report));
  if (rows.length > 0) printTable(rows, '  ');
  else if (Object.keys(raw).length > 0) console.log('  None of its counters has a common name; --raw shows them.');
  else console.log('  This port has no counters.');
}

function print(ports: Report[], { json, raw }: Flags): void {
  if (json) printJson({ ports });
  else for (const port of ports) printPort(port, raw);
}

async function watch(flags: Flags, seconds: number): Promise<void> {
  let previous = await read(flags);
  for (let printed = 0; printed < (flags.count ?? Infinity); printed++) {
    await delay(seconds * 1000);
    const current = await read(flags);
    const reports = current.map((after) => {
      // A device can appear between two rounds.
      const before = previous.find((candidate) => titleOf(candidate) === titleOf(after));
      return { ...after, rates: before && counterRates(before, after) };
    });
    if (printed > 0 && !flags.json) console.log();
    print(reports, flags);
    // The console hides write errors, so a reader that has left, such as `head`, would not end the loop.
    if (!process.stdout.writable) return;
    previous = current;
  }
}

async function run(flags: Flags, command: Command): Promise<void> {
  if (flags.remotePort !== undefined && flags.lid === undefined) command.error('error: --remote-port needs --lid');
  if (flags.count !== undefined && flags.watch === undefined) command.error('error: --count needs --watch');
  if (flags.watch === undefined) print(await read(flags), flags);
  else await watch(flags, flags.watch);
}

export function addCountersCommand(program: Command): void {
  program
    .command('counters')
    .description('show the traffic and error counters of local ports, or of a remote InfiniBand port')
    .option('--device <name>', 'only this device; with --lid, the device that asks', flagParser(deviceNameOf))
    .option('--port <number>', 'only this port; with --lid, the port that asks', integerFlag(1, 255))
    .addOption(new Option('--sysfs <directory>', 'where sysfs is mounted (default: /sys)').conflicts('lid'))
    .option('--lid <lid>', 'read the remote port with this LID', integerFlag(1, MAX_UNICAST_LID))
    .option(
      '--remote-port <number>',
      'its number on its adapter or switch (default: 1)',
      integerFlag(0, MAX_REMOTE_PORT),
    )
    .option('--timeout <seconds>', 'how long to wait for a remote port', secondsFlag, 10)
    .addOption(new Option('--watch [seconds]', 'keep printing, with rates').argParser(secondsFlag).preset('1'))
    .option('--count <reports>', 'stop watching after this many', integerFlag(1))
    .option('--raw', "add the driver's own counters to the table")
    .option('--json', 'print JSON, one line for each report')
    .action(run);
}
