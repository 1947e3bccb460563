import { closeSync, openSync, writeFileSync } from 'node:fs';
import { type Command, Option } from 'commander';
import {
  DEFAULT_PORT,
  type Layer,
  LAYERS,
  MAX_DEPTH,
  MAX_QUEUE_PAIRS,
  MAX_SIZE,
  measure,
  type MeasureOptions,
  measureSettingsFrom,
  type Operation,
  OPERATIONS,
  plot,
  serve,
} from '../../bench';
import { formatAddress } from '../../cm';
import { oneOf, rangeError, text } from '../../support';
import { bytesFrom, flagParser, integerFlag, printJson, secondsFlag } from '../common';
import { printReport } from './tables';

interface Flags {
  server?: boolean;
  persistent?: boolean;
  maxMemory: number;
  maxTime: number;
  port: number;
  device?: string;
  layer?: Layer[];
  against?: 'tcp';
  setup?: 'cm' | 'tcp';
  plot?: string;
  operation?: Operation[];
  style: 'promise' | 'batch';
  size: number[];
  all?: boolean;
  depth: number;
  queuePairs: number;
  duration: number;
  warmUp: number;
  inline?: number;
  busyPoll?: number;
  timeout: number;
  json?: boolean;
}

/** As perftest's --all: 2 bytes to 8 MiB. */
const SWEEP = Array.from({ length: 23 }, (_, power) => 2 << power);
const MAX_BUSY_POLL_SECONDS = 0.01;

function listFlag<Value>(read: (written: string) => Value): (written: string) => Value[] {
  return flagParser((written) => [...new Set(written.split(',').map(read))]);
}

const busyPollFlag = flagParser((written) => {
  const seconds = Number(text('it', written));
  if (seconds >= 0 && seconds <= MAX_BUSY_POLL_SECONDS) return seconds;
  throw rangeError('it', `from 0 to ${MAX_BUSY_POLL_SECONDS} seconds`, written);
});

function optionsOf(host: string | undefined, flags: Flags): MeasureOptions {
  const { port, device, against, setup, style, depth, queuePairs } = flags;
  return {
    ...{ host, port, device, against, setup, style, depth, queuePairs },
    layers: flags.layer,
    operations: flags.operation,
    sizes: flags.all ? SWEEP : flags.size,
    warmUp: flags.warmUp * 1000,
    duration: flags.duration * 1000,
    timeout: flags.timeout * 1000,
    maxInlineBytes: flags.inline,
    busyPoll: flags.busyPoll && flags.busyPoll * 1000,
    onProgress: (line) => console.error(line),
  };
}

async function runClient(host: string | undefined, flags: Flags, command: Command): Promise<void> {
  const options = optionsOf(host, flags);
  try {
    measureSettingsFrom(options);
    // A file that cannot be written should not cost a whole run. One that is there stays whole until the end.
    if (flags.plot !== undefined) closeSync(openSync(flags.plot, 'a'));
  } catch (error) {
    command.error(`error: ${(error as Error).message}`);
  }
  const report = await measure(options);
  if (flags.json) printJson(report);
  else printReport(report);
  if (flags.plot !== undefined) writeFileSync(flags.plot, plot(report));
}

async function runServer(host: string | undefined, flags: Flags): Promise<void> {
  const { port, setup, device, maxMemory } = flags;
  const server = await serve({
    ...{ host, port, setup, device, maxMemory, once: !flags.persistent, maxTime: flags.maxTime * 1000 },
    onRefusal: ({ message }, client) => console.error(`Refused ${formatAddress(client)}: ${message}`),
  });
  console.error(`Listening on ${formatAddress(server.address())}`);
  await server.ended;
}

function run(host: string | undefined, flags: Flags, command: Command): Promise<void> {
  if (flags.device !== undefined && flags.setup !== 'tcp' && (flags.server || host !== undefined)) {
    command.error('error: --device is for loopback and --setup tcp; otherwise the address chooses the device');
  }
  const given = ['persistent', 'maxMemory', 'maxTime'].some((name) => command.getOptionValueSource(name) === 'cli');
  if (given && !flags.server) command.error('error: --persistent, --max-memory and --max-time need --server');
  if (flags.plot !== undefined && flags.server) command.error('error: --plot is for the client, which has the figures');
  return flags.server ? runServer(host, flags) : runClient(host, flags, command);
}

const choiceFlag = (...choices: string[]): ((written: string) => string) =>
  flagParser((written) => oneOf('it', written, choices));

export function addBenchCommand(program: Command): void {
  const sizesFlag = listFlag((written) => bytesFrom(written, MAX_SIZE));
  program
    .command('bench')
    .description('measure any layer, also against TCP, in loopback or between two hosts')
    .argument('[host]', 'the server (default: loopback); with --server, the address to listen on (default: all)')
    .option(
      '-l, --layer <names>',
      `any of ${LAYERS.join(',')} (default: verbs; with --against or --setup tcp, the others)`,
      listFlag((written) => oneOf('it', written, LAYERS)),
    )
    .option('--against <transport>', 'tcp: do the same work over TCP, and compare', choiceFlag('tcp'))
    .option(
      '--setup <way>',
      'cm or tcp: how the two sides find each other; both need the same',
      choiceFlag('cm', 'tcp'),
    )
    .option('--plot <file>', 'also draw the results, as SVG')
    .option(
      '-d, --device <name>',
      'the device, in loopback or with --setup tcp',
      flagParser((written) => text('it', written)),
    )
    .option(
      '-o, --operation <names>',
      `for the verbs: any of ${OPERATIONS.join(',')} (default: all that the device has)`,
      listFlag((written) => oneOf('it', written, OPERATIONS)),
    )
    .option('--style <style>', 'for the verbs: promise or batch', choiceFlag('promise', 'batch'), 'promise')
    .option('-s, --size <bytes>', 'one size or several, such as 64,4K,1M', sizesFlag, [64, 65536])
    .addOption(new Option('-a, --all', 'every power of two from 2 bytes to 8 MiB').conflicts('size'))
    .option(
      '-t, --depth <count>',
      'operations in flight, for the verbs on each queue pair; 1 shows latency',
      integerFlag(1, MAX_DEPTH),
      32,
    )
    .option('-q, --queue-pairs <count>', 'for the verbs: how many queue pairs', integerFlag(1, MAX_QUEUE_PAIRS), 1)
    .option('-D, --duration <seconds>', 'how long to measure each operation and size', secondsFlag, 1)
    .option('--warm-up <seconds>', 'how long to run each before that', secondsFlag, 0.5)
    .option('-I, --inline <bytes>', 'the most bytes to send inline (default: 64)', integerFlag(0, 65536))
    .option('--busy-poll <seconds>', "how long to poll before sleeping (default: the library's)", busyPollFlag)
    .option('--timeout <seconds>', 'how long the other side may be silent', secondsFlag, 30)
    .option('--json', 'print JSON')
    .option('-p, --port <port>', "the server's port", integerFlag(0, 65535), DEFAULT_PORT)
    .option('--server', 'be the other side; the client chooses what is measured')
    .option('--persistent', 'with --server: go on after the first client')
    .option(
      '--max-memory <bytes>',
      'with --server: the most that clients may have it hold',
      flagParser((written) => bytesFrom(written, Number.MAX_SAFE_INTEGER)),
      2 ** 30,
    )
    .option('--max-time <seconds>', 'with --server: how long a client may stay', secondsFlag, 3600)
    .action(run);
}
