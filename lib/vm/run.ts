import { readFileSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { planFolders, Settings } from './plan';
import { Guest } from './guest';
import { planIdentity } from './identity';
import { initScript } from './init';
import { openInitramfs } from './initramfs';
import { prepareKernel } from './kernel';
import { MODULES, readModules } from './modules';
import { report } from './programs';
import { qemuCommand } from './qemu';
import { prepareSiw } from './siw';
import { checkHost, prepareTools } from './tools';

const EXIT_TIMEOUT = 124;
const BOOT_LIMIT_SECONDS = 300;
/** How long one guest may go on after the other's command has failed: it may be waiting for that command. */
const GRACE_SECONDS = 30;

const sleep = (seconds: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, seconds * 1000).unref());

const flushed = (stream: NodeJS.WriteStream): Promise<unknown> => new Promise((resolve) => stream.write('', resolve));

function guestFailure(message: string, { log: { lastWords, oops } }: Guest): Error {
  if (oops) return new Error(`${message}, because its kernel had an oops:\n${oops}`);
  return new Error(lastWords ? `${message}. Its last messages:\n${lastWords}` : `${message}.`);
}

/** Fills the cache as needed and boots the guests, adding each to `guests` as it starts. */
async function boot(settings: Settings, guests: Guest[]): Promise<void> {
  checkHost();
  const folders = planFolders(settings.writable);
  const identity = await planIdentity(settings);
  const tools = await prepareTools();
  const kernel = await prepareKernel(settings, tools);
  const moduleFolders = settings.drivers.includes('siw')
    ? [kernel.folder, await prepareSiw(kernel, tools)]
    : [kernel.folder];
  const linked = settings.guests === 2;
  const names = [MODULES.base, linked ? MODULES.link : [], ...settings.drivers.map((driver) => MODULES[driver])];
  const modules = readModules(names.flat(), moduleFolders);

  for (let index = 0; index < settings.guests; index++) {
    const initramfs = openInitramfs([
      ['init', Buffer.from(initScript({ settings, folders, identity }, [...modules.keys()], index))],
      ['busybox', readFileSync(join(tools, 'busybox'))],
      ...[...modules].map(([name, module]): [string, Buffer] => [`${name}.ko`, module]),
    ]);
    const links = guests[0]?.links ?? (linked ? settings.drivers.map(() => 'pipe' as const) : []);
    guests.push(new Guest(qemuCommand(settings, folders, kernel.image, index), initramfs, links));
  }

  const limit = sleep(BOOT_LIMIT_SECONDS).then(() => false);
  await Promise.all(
    guests.map(async (guest) => {
      if (!(await Promise.race([guest.ready, limit]))) throw guestFailure('The guest did not boot', guest);
    }),
  );
}

/** Runs the command in every guest, and resolves with the first status that is not zero. */
function supervise({ timeoutSeconds, allowGuestLoss }: Settings, guests: Guest[]): Promise<number> {
  return new Promise((resolve, reject) => {
    let failure = 0;
    let lost = 0;
    const giveUp = async (seconds: number, message: string): Promise<void> => {
      await sleep(seconds);
      report(message);
      resolve(failure || EXIT_TIMEOUT);
    };
    const follow = async (guest: Guest, index: number): Promise<void> => {
      guest.startCommand(index === 0 ? process.stdin : undefined);
      const status = await guest.status;
      await Promise.all([flushed(process.stdout), flushed(process.stderr)]);
      if (guest.discardsFiles && !['/', tmpdir()].includes(process.cwd())) {
        report('What the command wrote in its folder is discarded. To keep it, pass --writable FOLDER.');
      }
      const name = guests.length === 1 ? 'The guest' : `Guest ${index}`;
      if (status === undefined) {
        const error = guestFailure(`${name} vanished before its command finished`, guest);
        if (!allowGuestLoss || guest.log.oops || ++lost === guests.length) throw error;
        report(error.message);
      } else if (status !== 0 && failure === 0) {
        failure = status;
        void giveUp(GRACE_SECONDS, `${name} failed ${GRACE_SECONDS} s ago, and the other is still running.`);
      }
    };
    if (timeoutSeconds) void giveUp(timeoutSeconds, `The command timed out after ${timeoutSeconds} s.`);
    Promise.all(guests.map(follow)).then(() => resolve(failure), reject);
  });
}

/** Resolves with the status a shell would report, when a signal arrives or nobody reads the output any more. */
function interruption(): Promise<number> {
  return new Promise((resolve, reject) => {
    const endAs = (signal: NodeJS.Signals): void => resolve(128 + constants.signals[signal]);
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(signal, endAs);
    for (const stream of [process.stdout, process.stderr]) {
      stream.on('error', (error: NodeJS.ErrnoException) => (error.code === 'EPIPE' ? endAs('SIGPIPE') : reject(error)));
    }
  });
}

/**
 * Runs a command in guests and resolves with its exit status once they are gone. It takes over this process's
 * signals and standard streams, and the caller must then exit: an interrupted download ends only with the process.
 */
export async function runInGuests(settings: Settings): Promise<number> {
  const guests: Guest[] = [];
  try {
    return await Promise.race([interruption(), boot(settings, guests).then(() => supervise(settings, guests))]);
  } finally {
    await Promise.all(guests.map((guest) => guest.stop()));
  }
}
