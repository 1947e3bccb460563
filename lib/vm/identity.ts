import { runProgram } from './programs';
import { type Settings } from './plan';

/** Who the command runs as, and under what limit. */
export interface Identity {
  /** Programs of the host that set this up, each starting the next. */
  wrappers: string[];
  environment: Record<string, string>;
}

async function userNamed(user: string): Promise<Identity> {
  const become = (uid: string, gid: string): string[] => ['setpriv', '--reuid', uid, '--regid', gid, '--clear-groups'];
  const entry = await runProgram(['getent', 'passwd', '--', user]).then(String, () => undefined);
  if (entry === undefined) {
    // As in a container, a number needs no account.
    if (/^\d{1,9}$/.test(user)) return { wrappers: become(user, user), environment: {} };
    throw new Error(`Cannot use --user '${user}': the host has no such user. Give a name that it has, or a number.`);
  }
  const [name, , uid, gid, , home] = entry.split(':');
  return { wrappers: become(uid, gid), environment: { USER: name, LOGNAME: name, HOME: home } };
}

export async function planIdentity({ user, memlockBytes }: Settings): Promise<Identity> {
  const { wrappers, environment } = user === undefined ? { wrappers: [], environment: {} } : await userNamed(user);
  if (memlockBytes === undefined) return { wrappers, environment };
  // Root would ignore the limit, or raise it.
  const limit =
    memlockBytes === Infinity
      ? ['prlimit', '--memlock=unlimited']
      : ['prlimit', `--memlock=${memlockBytes}`, 'setpriv', '--bounding-set=-ipc_lock,-sys_resource'];
  return { wrappers: [...limit, ...wrappers], environment };
}
