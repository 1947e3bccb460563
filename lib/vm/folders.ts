import { accessSync, constants, existsSync, mkdirSync, realpathSync } from 'node:fs';
import { tmpdir } from 'node:os';

/** How the guest sees the host's folders. Everything else is read-only. */
export interface Folders {
  working: string;
  /** These show the host's files and take writes, which stay in the guest's memory. */
  scratch: string[];
  /** Writes to these reach the host. Parents come before their children. */
  writable: string[];
}

function writableFolder(path: string): string {
  try {
    mkdirSync(path, { recursive: true });
    accessSync(path, constants.W_OK);
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    throw new Error(`Cannot use --writable '${path}': ${code === 'EEXIST' ? 'it is not a folder' : message}.`);
  }
  const folder = realpathSync(path);
  if (/^\/($|(proc|sys|dev(?!\/shm))(\/|$))/.test(folder)) {
    throw new Error(`Cannot use --writable '${path}': the guest needs its own /proc, /sys and /dev.`);
  }
  return folder;
}

export function planFolders(writable: readonly string[]): Folders {
  const scratch = ['/tmp', '/run', tmpdir()].filter(existsSync).map((path) => realpathSync(path));
  return {
    working: process.cwd(),
    scratch: [...new Set(scratch)],
    writable: [...new Set(writable.map(writableFolder))].sort(),
  };
}
