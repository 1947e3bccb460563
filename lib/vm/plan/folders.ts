import { accessSync, constants, mkdirSync, realpathSync } from 'node:fs';

/** How the guest sees the host's folders. Other writes stay in the guest's memory. */
export interface Folders {
  working: string;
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
  return { working: process.cwd(), writable: [...new Set(writable.map(writableFolder))].sort() };
}
