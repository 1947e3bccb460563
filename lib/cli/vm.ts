import { Command } from 'commander';
import { oneOf, rangeError, text, typeError } from '../support';
import { Driver, DRIVERS, report, runInGuests, Settings } from '../vm';
import { bytesFrom, flagParser, integerFlag, secondsFlag } from './common';

/** Also for usage errors, since the usual 2 could be the command's own status. */
const EXIT_RUNNER_FAILURE = 125;
const DEFAULT_CPUS = 2;

interface Flags {
  kernel?: string;
  suite?: string;
  device?: Driver[];
  writable?: string[];
  user?: string;
  memlock?: number;
  timeout?: number;
  cpus?: number;
  memory: number;
  countInstructions?: boolean;
  guests: number;
  loss?: number;
  delay?: number;
  reorder?: number;
  allowGuestLoss?: boolean;
}

const driversFlag = flagParser((written) => written.split(',').map((name) => oneOf('each', name, DRIVERS)));

const suiteFlag = flagParser((written) => {
  const suite = written.trim().toLowerCase();
  if (!/^[a-z][a-z\d-]*$/.test(suite)) throw typeError('it', 'a Debian suite such as trixie-backports', written);
  return suite;
});

const memlockFlag = flagParser((written) =>
  /^\s*(unlimited|infinity)\s*$/i.test(written) ? Infinity : bytesFrom(written, Number.MAX_SAFE_INTEGER, 0),
);

const percentFlag = flagParser((written) => {
  const percent = Number(/^\s*(\d*\.?\d+)\s*%?\s*$/.exec(written)?.[1]);
  if (!(percent <= 100)) throw rangeError('it', 'a percentage from 0 to 100', written);
  return percent;
});

function settingsOf(command: string[], flags: Flags): Settings {
  const { loss, delay, reorder, allowGuestLoss = false, countInstructions = false, guests } = flags;
  if (guests === 1 && (allowGuestLoss || (loss ?? delay ?? reorder) !== undefined)) {
    throw new Error('--loss, --delay, --reorder and --allow-guest-loss need --guests 2.');
  }
  const cpus = flags.cpus ?? (countInstructions ? 1 : DEFAULT_CPUS);
  if (countInstructions && (cpus > 1 || guests > 1))
    throw new Error('--count-instructions needs one guest with one CPU.');
  return {
    command,
    kernel: flags.kernel,
    suite: flags.suite,
    drivers: [...new Set<Driver>(flags.device ?? ['rxe'])],
    writable: flags.writable ?? [],
    user: flags.user,
    memlockBytes: flags.memlock,
    cpus,
    memoryMebibytes: flags.memory,
    countInstructions,
    timeoutSeconds: flags.timeout,
    guests,
    lossPercent: loss,
    delaySeconds: delay,
    reorderPercent: reorder,
    allowGuestLoss,
  };
}

async function run(command: string[], flags: Flags): Promise<void> {
  let status = EXIT_RUNNER_FAILURE;
  try {
    status = await runInGuests(settingsOf(command, flags));
  } catch (error) {
    report((error as Error).message);
  }
  process.exit(status);
}

export function addVmCommand(program: Command): void {
  program
    .command('vm')
    .description('Run a command in a QEMU guest that has a software RDMA device.')
    .usage('[options] -- <command...>')
    .argument('<command...>', 'the program and its arguments')
    .option('--device <drivers>', 'rxe (the default), siw or both; repeatable', (written, earlier: Driver[] = []) => [
      ...earlier,
      ...driversFlag(written),
    ])
    .option('--kernel <kernel>', 'a series such as 6.1, a package name or an unpacked package (default: the newest)')
    .option('--suite <name>', 'take the kernel from this Debian suite, such as trixie-backports', suiteFlag)
    .option(
      '--writable <folder>',
      'let writes to this folder reach the host; repeatable',
      (path, earlier: string[] = []) => [...earlier, path],
    )
    .option(
      '--user <user>',
      'run the command as this user, by name or number (default: root)',
      flagParser((written) => text('it', written)),
    )
    .option(
      '--memlock <bytes>',
      'the locked-memory limit, such as 64K, 8M or unlimited; it binds root too',
      memlockFlag,
    )
    .option('--timeout <seconds>', 'stop the command after this long, with status 124', secondsFlag)
    .option('--cpus <count>', `CPUs of each guest (default: ${DEFAULT_CPUS})`, integerFlag(1, 255))
    .option('--memory <MiB>', 'memory of each guest', integerFlag(256, 2 ** 20), 3072)
    .option('--count-instructions', 'make each nanosecond of guest time one instruction, on one CPU')
    .option('--guests <count>', '2 runs the command in two guests on a private link', integerFlag(1, 2), 1)
    .option('--loss <percent>', 'drop packets on the link', percentFlag)
    .option('--delay <seconds>', 'delay packets on the link, each way', secondsFlag)
    .option('--reorder <percent>', 'let packets on the link overtake others', percentFlag)
    .option('--allow-guest-loss', 'if one of two guests vanishes, let the other decide the status')
    .passThroughOptions()
    .exitOverride((error) => {
      throw Object.assign(error, { exitCode: error.exitCode && EXIT_RUNNER_FAILURE });
    })
    .action(run);
}
