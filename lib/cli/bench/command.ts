import { type Command, Option } from 'commander';
import { oneOf, rangeError, text } from '../../support';
import { batchDriver } from './batch-driver';
import { openRig, type Operation, OPERATIONS } from './lanes';
import { ATOMIC_BYTES, Bench, isAtomic, type Result } from './measure';
import { promiseDriver } from './promise-driver';
import { DEFAULT_PORT, MAX_DEPTH, MAX_QUEUE_PAIRS, MAX_SIZE } from './protocol';
import { runServer } from './server';
import { bytesFrom, flagParser, integerFlag, printJson, printTable, secondsFlag } from '../common';

interface Flags {
  server?: boolean;
  persistent?: boolean;
  maxMemory: number;
  maxTime: number;
  port: number;
  device?: string;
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

function printResults(results: Result[]): void {
  const rounded = (value: number): string => value.toFixed(value < 100 ? 2 : 0);
  printTable([
    ['operation', 'bytes', 'per second', 'MB/s', 'min µs', 'p50 µs', 'p99 µs', 'p99.9 µs', 'max µs', 'CPU %'],
    ...results.map(({ latencyMicroseconds: { minimum, p50, p99, p999, maximum }, ...result }) => [
      result.operation,
      result.sizeBytes,
      ...[result.operationsPerSecond, result.bytesPerSecond / 1e6, minimum, p50, p99, p999, maximum].map(rounded),
      Math.round(result.cpuPercent),
    ]),
  ]);
}

async function runClient(host: string | undefined, flags: Flags): Promise<void> {
  const { port, style, depth, queuePairs } = flags;
  const sizes = flags.all ? SWEEP : flags.size;
  const timing = { warmUp: flags.warmUp * 1000, duration: flags.duration * 1000, timeout: flags.timeout * 1000 };
  const rig = await openRig({
    ...{ host, port, style, depth, queuePairs, device: flags.device, timeout: timing.timeout },
    size: Math.max(...sizes, ATOMIC_BYTES),
    maxInlineBytes: flags.inline,
    busyPoll: flags.busyPoll && flags.busyPoll * 1000,
  });
  const { device, peer } = rig;
  const results: Result[] = [];
  try {
    const operations = flags.operation ?? OPERATIONS.filter((name) => device.support.mayHave(name));
    for (const operation of operations) device.support.require(operation);
    const plan = operations.flatMap((operation) =>
      (isAtomic(operation) ? [ATOMIC_BYTES] : sizes).map((size) => ({ operation, size })),
    );
    const bench = new Bench(rig, (style === 'batch' ? batchDriver : promiseDriver)(rig), timing);
    for (const { operation, size } of plan) {
      console.error(`[${results.length + 1}/${plan.length}] ${operation}, ${size} bytes`);
      results.push(await bench.measure(operation, size));
    }
  } finally {
    device.close();
  }
  if (flags.json) return printJson({ device: device.name, peer, style, depth, queuePairs, results });
  console.log(
    `${device.name} to ${peer}, by ${style}, depth ${depth}, queue pairs ${queuePairs}; the data was checked`,
  );
  printResults(results);
}

function run(host: string | undefined, flags: Flags, command: Command): Promise<void> {
  const { server, persistent = false, port, maxMemory, maxTime } = flags;
  if (flags.device !== undefined && (server || host !== undefined)) {
    command.error('error: --device is for loopback; between hosts, the address chooses the device');
  }
  const given = ['persistent', 'maxMemory', 'maxTime'].some((name) => command.getOptionValueSource(name) === 'cli');
  if (given && !server) command.error('error: --persistent, --max-memory and --max-time need --server');
  return server ? runServer({ host, port, persistent, maxMemory, maxTime: maxTime * 1000 }) : runClient(host, flags);
}

export function addBenchCommand(program: Command): void {
  const sizesFlag = listFlag((written) => bytesFrom(written, MAX_SIZE));
  program
    .command('bench')
    .description('measure latency and bandwidth, in loopback or between two hosts')
    .argument('[host]', 'the server (default: loopback); with --server, the address to listen on (default: all)')
    .option(
      '-d, --device <name>',
      'the device, in loopback',
      flagParser((written) => text('it', written)),
    )
    .option(
      '-o, --operation <names>',
      `any of ${OPERATIONS.join(',')} (default: all that the device has)`,
      listFlag((written) => oneOf('it', written, OPERATIONS)),
    )
    .option(
      '--style <style>',
      'promise or batch',
      flagParser((written) => oneOf('it', written, ['promise', 'batch'])),
      'promise',
    )
    .option('-s, --size <bytes>', 'one size or several, such as 64,4K,1M', sizesFlag, [64, 65536])
    .addOption(new Option('-a, --all', 'every power of two from 2 bytes to 8 MiB').conflicts('size'))
    .option(
      '-t, --depth <count>',
      'operations in flight on each queue pair; 1 shows latency',
      integerFlag(1, MAX_DEPTH),
      32,
    )
    .option('-q, --queue-pairs <count>', 'how many queue pairs', integerFlag(1, MAX_QUEUE_PAIRS), 1)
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
      'with --server: the most that clients may have it register',
      flagParser((written) => bytesFrom(written, Number.MAX_SAFE_INTEGER)),
      2 ** 30,
    )
    .option('--max-time <seconds>', 'with --server: how long a client may stay', secondsFlag, 3600)
    .action(run);
}
