import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { isAbsolute, relative, sep } from 'node:path';

/** Gives the path back, and throws if it leads out of the folder. */
export function within(folder, path) {
  const way = relative(folder, path);
  if (way !== '' && way.split(sep)[0] !== '..' && !isAbsolute(way)) return path;
  throw Object.assign(new Error('That path leaves the folder.'), { code: 'EACCES' });
}

export async function checksumOf(path, signal) {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { signal })) hash.update(chunk);
  return hash.digest('hex');
}
