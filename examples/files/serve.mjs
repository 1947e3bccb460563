// Serves the regular files under a folder. Usage: node serve.mjs FOLDER PORT [TRANSPORT]
import { createReadStream } from 'node:fs';
import { readdir, realpath, stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { listen } from 'rdma-verbs/rpc';
import { checksumOf, within } from './paths.mjs';

const [given, port, transport] = process.argv.slice(2);
const folder = await realpath(given);

/** The first check keeps a client from learning what exists elsewhere, and the second from following a link there. */
async function pathOf(name) {
  const path = within(folder, await realpath(within(folder, resolve(folder, name))));
  if (!(await stat(path)).isFile()) throw new Error(`${name} is not a file.`);
  return path;
}

async function* filesIn(subfolder) {
  for (const entry of await readdir(join(folder, subfolder), { withFileTypes: true })) {
    const name = join(subfolder, entry.name);
    if (entry.isDirectory()) yield* filesIn(name);
    else if (entry.isFile()) yield { name, size: (await stat(join(folder, name))).size };
  }
}

const methods = {
  list: () => filesIn('.'),
  checksum: async (name, { signal }) => checksumOf(await pathOf(name), signal),
  read: async ({ name, start }) => createReadStream(await pathOf(name), { start, highWaterMark: 2 ** 20 }),
};
const server = await listen({ port, transport, methods });
console.log(`On port ${server.address().port}`);
