import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, realpathSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { typeError } from '../support';
import { Archive } from './apt';
import { cached } from './cache';
import { quickestImage } from './image';
import { extractModules } from './modules';
import { report } from './programs';

export interface Kernel {
  /** What `uname -r` prints. */
  release: string;
  image: string;
  /** Holds the decompressed modules. */
  folder: string;
}

const NEWEST = 'newest';
const SERIES = /^\d+\.\d+$/;
const PACKAGE = /^linux-image-[a-z\d.+-]+$/;
/** Debian's and Ubuntu's general kernels. The cloud, real-time and other flavours have a further word in the name. */
const GENERAL_IMAGE = /^linux-image-\d+\.\d+\.\d+(-\d+|\+deb[\d.+]+|-\d+\.deb[\d.]+)?-(amd64|generic)$/;

/** Finds today's image package for a series or a metapackage. Exact names vanish from the archive, so none is pinned. */
async function findPackage(choice: string): Promise<string> {
  const archive = await Archive.open();
  if (PACKAGE.test(choice)) {
    const dependencies = await archive.dependencies(choice);
    return dependencies.find((name) => /^linux-image-\d/.test(name)) ?? choice;
  }
  const images = archive.names.filter((name) => GENERAL_IMAGE.test(name));
  images.sort(new Intl.Collator('en', { numeric: true }).compare);
  const image = images.findLast((name) => choice === NEWEST || name.startsWith(`linux-image-${choice}.`));
  if (image) return image;
  const offered = [...new Set(images.map((name) => /\d+\.\d+/.exec(name)?.[0]))].join(', ');
  throw archive.missing(offered ? `kernel ${choice}, only ${offered}` : 'kernel');
}

function findImage(tree: string): { release: string; image: string } {
  const boot = join(tree, 'boot');
  const images = existsSync(boot) ? readdirSync(boot).filter((name) => name.startsWith('vmlinuz-')) : [];
  if (images.length !== 1) {
    throw new Error(`Expected ${tree} to hold one kernel as boot/vmlinuz-RELEASE, but found ${images.length}.`);
  }
  return { release: images[0].slice('vmlinuz-'.length), image: join(boot, images[0]) };
}

async function extractKernel(tree: string, folder: string, tools: string): Promise<void> {
  const { release, image } = findImage(tree);
  const modules = ['lib/modules', 'usr/lib/modules'].map((parent) => join(tree, parent, release)).find(existsSync);
  if (!modules) throw new Error(`Expected ${tree} to hold the kernel's modules in lib/modules/${release}.`);
  report(`preparing kernel ${release}`);
  await extractModules(modules, folder, tools);
  writeFileSync(join(folder, 'image'), await quickestImage(readFileSync(image), folder, tools));
  writeFileSync(join(folder, 'release'), release);
}

async function fromArchive(choice: string, tools: string): Promise<string> {
  // Remembering the answer keeps apt out of a warm start.
  const answer = await cached(`choice-${choice}`, async (folder) => {
    writeFileSync(join(folder, 'package'), await findPackage(choice));
  });
  const name = readFileSync(join(answer, 'package'), 'utf8');
  return cached(name, async (folder, scratch) => {
    const archive = await Archive.open();
    const release = name.replace(/^linux-image-(unsigned-)?|-unsigned$/g, '');
    // Ubuntu splits a kernel over several packages, and keeps rxe among the extra modules.
    const parts = ['binary', 'modules', 'modules-extra'].map((part) => `linux-${part}-${release}`);
    const tree = join(scratch, 'tree');
    await archive.unpack([name, ...parts.filter((part) => archive.names.includes(part))], tree, scratch);
    await extractKernel(tree, folder, tools);
  });
}

function fromFolder(tree: string, tools: string): Promise<string> {
  const { image } = findImage(tree);
  const identity = createHash('sha256').update(`${realpathSync(image)} ${statSync(image).ctimeMs}`);
  return cached(`folder-${identity.digest('hex').slice(0, 16)}`, (folder) => extractKernel(tree, folder, tools));
}

/** Takes a series, the name of a package, or a folder that a kernel package was unpacked into. */
export async function prepareKernel(written: string | undefined, tools: string): Promise<Kernel> {
  const choice = (written ?? NEWEST).trim().toLowerCase();
  let folder: string;
  if (choice === NEWEST || SERIES.test(choice) || PACKAGE.test(choice)) folder = await fromArchive(choice, tools);
  else if (written && existsSync(written)) folder = await fromFolder(written, tools);
  else throw typeError('--kernel', 'a series such as 6.12, a linux-image package or an existing folder', written);
  return { release: readFileSync(join(folder, 'release'), 'utf8'), image: join(folder, 'image'), folder };
}
