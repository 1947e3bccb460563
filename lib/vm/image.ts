import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { runProgram } from './programs';

/** Fields of the x86 boot protocol's header. */
const HEADER = { setupSectors: 0x1f1, payloadOffset: 0x248, payloadLength: 0x24c };
const SECTOR_BYTES = 512;
/** The payload ends with its own uncompressed size. */
const SIZE_BYTES = 4;
const DECOMPRESSORS: Record<string, string | undefined> = { fd377a58: 'xz', '28b52ffd': 'zstd' };
/** The type and name of the ELF note that gives the PVH entry point. */
const DIRECT_BOOT_NOTE = Buffer.from('\x12\0\0\0Xen\0');

/** The kernel inside a bzImage, if QEMU can boot that directly: an emulated CPU takes seconds to decompress it. */
export async function quickestImage(image: Buffer, folder: string, tools: string): Promise<Buffer> {
  if (image.length < HEADER.payloadLength + SIZE_BYTES) return image;
  const start = (image[HEADER.setupSectors] + 1) * SECTOR_BYTES + image.readUInt32LE(HEADER.payloadOffset);
  const payload = image.subarray(start, start + image.readUInt32LE(HEADER.payloadLength) - SIZE_BYTES);
  const decompressor = DECOMPRESSORS[payload.toString('hex', 0, 4)];
  if (decompressor === undefined) return image;

  const path = join(folder, 'payload');
  writeFileSync(path, payload);
  const kernel = await runProgram([join(tools, decompressor), '-dc', path]);
  rmSync(path);
  return kernel.includes(DIRECT_BOOT_NOTE) ? kernel : image;
}
