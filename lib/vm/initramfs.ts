import { randomUUID } from 'node:crypto';
import { openSync, unlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const EXECUTABLE_FILE = 0o100755;

/** One member of a cpio archive in the "newc" format that the kernel reads. */
function member(name: string, contents: Buffer): Buffer[] {
  const padding = (length: number): Buffer => Buffer.alloc(-length & 3);
  // Inode, mode, user, group, links, time, size, four device numbers, name size, checksum.
  const fields = [0, EXECUTABLE_FILE, 0, 0, 1, 0, contents.length, 0, 0, 0, 0, name.length + 1, 0];
  const header = Buffer.from(`070701${fields.map((field) => field.toString(16).padStart(8, '0')).join('')}${name}\0`);
  return [header, padding(header.length), contents, padding(contents.length)];
}

/** Returns a descriptor of the archive. It holds the user's environment, so it has no name and cannot be left behind. */
export function openInitramfs(files: Iterable<[name: string, contents: Buffer]>): number {
  const path = join(tmpdir(), `rdma-verbs-${randomUUID()}`);
  const descriptor = openSync(path, 'wx+', 0o600);
  unlinkSync(path);
  const members = [...files].flatMap(([name, contents]) => member(name, contents));
  writeFileSync(descriptor, Buffer.concat([...members, ...member('TRAILER!!!', Buffer.alloc(0))]));
  return descriptor;
}
