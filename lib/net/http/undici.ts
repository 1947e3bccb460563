// undici tells a connector of `allowH2` only if its user gave that option, and the default depends on its version.
import { readFileSync } from 'node:fs';

const FIRST_WITH_HTTP2 = 8;
const CALLER = /(?:\(|at )(\/.*)\/lib\/dispatcher\/client\.js:\d/;

const versions = new Map<string, string | undefined>();

function versionIn(folder: string): string | undefined {
  try {
    return JSON.parse(readFileSync(`${folder}/package.json`, 'utf8')).version;
  } catch {
    return undefined;
  }
}

/**
 * Whether the copy of undici that is calling would offer HTTP/2 by itself. Nothing but the stack shows which copy that
 * is. One in a bundle is taken to be of Node's own version, which `fetch` needs anyway.
 */
export function callerOffersHttp2(): boolean {
  const [, folder] = CALLER.exec(String(new Error().stack)) ?? [];
  if (folder !== undefined && !versions.has(folder)) versions.set(folder, versionIn(folder));
  return parseInt(versions.get(folder) ?? process.versions.undici ?? '0') >= FIRST_WITH_HTTP2;
}
