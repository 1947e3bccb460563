import { closeSync, existsSync, mkdirSync, mkdtempSync, openSync, renameSync, rmSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { report, runProgram } from './programs';

/** Raise this when the contents of an entry change, because releases share the cache. */
const LAYOUT = 'v1';

export function cacheFolder(): string {
  const { RDMA_VERBS_CACHE, XDG_CACHE_HOME } = process.env;
  return resolve(RDMA_VERBS_CACHE || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'rdma-verbs'), LAYOUT);
}

/** The lock belongs to the descriptor, so it ends with this process however that ends. */
async function lock(descriptor: number): Promise<void> {
  const flock = (...flags: string[]): Promise<Buffer> =>
    runProgram(['flock', ...flags, '3'], { stdio: ['ignore', 'ignore', 'pipe', descriptor] });
  await flock('--nonblock').catch(() => {
    report('waiting for another run that is filling the cache');
    return flock();
  });
}

/**
 * Returns the folder of a cache entry, which `fill` makes the first time. An entry appears whole or not at all.
 * One lock covers the cache, so `fill` must not ask for another entry.
 */
export async function cached(name: string, fill: (folder: string, scratch: string) => Promise<void>): Promise<string> {
  const root = cacheFolder();
  const entry = join(root, name);
  if (existsSync(entry)) return entry;

  let descriptor: number;
  try {
    mkdirSync(root, { recursive: true });
    descriptor = openSync(join(root, 'lock'), 'a');
  } catch (error) {
    throw new Error(`Cannot write to the cache: ${(error as Error).message}. Set RDMA_VERBS_CACHE to another folder.`);
  }
  try {
    await lock(descriptor);
    if (!existsSync(entry)) await fillEntry(entry, join(root, 'partial'), fill);
    return entry;
  } finally {
    closeSync(descriptor);
  }
}

async function fillEntry(entry: string, partial: string, fill: Parameters<typeof cached>[1]): Promise<void> {
  const clear = (): void => rmSync(partial, { recursive: true, force: true, maxRetries: 5 });
  clear();
  mkdirSync(partial, { recursive: true });
  try {
    const folder = join(partial, 'entry');
    mkdirSync(folder);
    // A new name each time, in case a compiler that an interrupted run started is still writing.
    await fill(folder, mkdtempSync(join(partial, 'scratch-')));
    renameSync(folder, entry);
  } finally {
    clear();
  }
}
