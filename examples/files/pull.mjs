// Copies a server's folder, and goes on where an earlier run stopped. Usage: node pull.mjs FOLDER HOST PORT [TRANSPORT]
import { createWriteStream } from 'node:fs';
import { mkdir, rename, rm, stat } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { connect } from 'rdma-verbs/rpc';
import { checksumOf, within } from './paths.mjs';

const [folder, host, port, transport] = process.argv.slice(2);
const peer = await connect({ host, port, transport });

const sizeOf = (path) =>
  stat(path).then(
    ({ size }) => size,
    () => undefined,
  );

async function fetchRest({ name, size }, part) {
  let done = (await sizeOf(part)) ?? 0;
  async function* withProgress(chunks) {
    for await (const chunk of chunks) {
      done += chunk.length;
      console.log(`${name}: ${done} of ${size} bytes`);
      yield chunk;
    }
  }
  await pipeline(peer.stream('read', { name, start: done }), withProgress, createWriteStream(part, { flags: 'a' }));
}

async function pull(file) {
  // The names are the server's word, so they are checked here too.
  const path = within(folder, resolve(folder, file.name));
  const checksum = await peer.call('checksum', file.name);
  if ((await sizeOf(path)) === file.size && (await checksumOf(path)) === checksum) return;
  // With the checksum in its name, a part is never continued from another version of the file.
  const part = `${path}.${checksum.replace(/\W/g, '').slice(0, 16)}.part`;
  await mkdir(dirname(path), { recursive: true });
  await fetchRest(file, part);
  if ((await checksumOf(part)) === checksum) return rename(part, path);
  await rm(part);
  throw new Error(`The checksum of ${file.name} is wrong. Pull again.`);
}

try {
  for await (const file of peer.stream('list')) await pull(file);
} finally {
  await peer.close();
}
