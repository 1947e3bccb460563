import { existsSync, renameSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { Archive } from './apt';
import { cached } from './cache';

/** Programs that the host must have, by the package that holds each. */
type Programs = Record<string, string>;

/** Where the guest looks for the host's network tools, whatever the user's PATH is. */
export const SYSTEM_PATH = '/usr/sbin:/usr/bin:/sbin:/bin';

export function requirePrograms(programs: Programs, path = process.env.PATH ?? ''): void {
  const installed = (name: string): boolean => path.split(delimiter).some((folder) => existsSync(join(folder, name)));
  const missing = Object.entries(programs).filter(([name]) => !installed(name));
  if (missing.length === 0) return;
  const names = missing.map(([name]) => name).join(', ');
  if (!existsSync('/etc/debian_version'))
    throw new Error(`Cannot find ${names}. Guests need a Debian or Ubuntu host, and this is another distribution.`);
  const packages = missing.map(([, name]) => name).join(' ');
  throw new Error(`Cannot find ${names}. Run: sudo apt-get install --no-install-recommends ${packages}`);
}

export function checkHost(): void {
  if (process.platform !== 'linux' || process.arch !== 'x64') {
    throw new Error(`Guests need an x64 Debian or Ubuntu host, but this is ${process.arch} ${process.platform}.`);
  }
  requirePrograms({ 'qemu-system-x86_64': 'qemu-system-x86', setpriv: 'util-linux' });
  requirePrograms({ rdma: 'iproute2' }, SYSTEM_PATH);
}

/** A folder with a static busybox and the decompressors. Fetching them spares the user from installing them. */
export function prepareTools(): Promise<string> {
  return cached('tools', async (folder, scratch) => {
    const tree = join(scratch, 'tree');
    await (await Archive.open()).unpack(['busybox-static', 'xz-utils', 'zstd'], tree, scratch);
    for (const name of ['busybox', 'xz', 'zstd']) {
      const [path] = ['usr/bin', 'bin'].map((bin) => join(tree, bin, name)).filter(existsSync);
      renameSync(path, join(folder, name));
    }
  });
}
