import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, realpathSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { typeError } from '../support';
import { Archive } from './apt';
import { cached } from './cache';
import { quickestImage } from './image';
import { extractModules } from './modules';
import { report } from './programs';
import { type Settings } from './plan';

export interface Kernel {
  /** What `uname -r` prints. */
  release: string;
  image: string;
  /** Holds the decompressed modules. */
  folder: string;
  /** Where its packages are, if not in the host's own sources. */
  suite: string | undefined;
}

const MODULE_FOLDERS = ['lib/modules', 'usr/lib/modules'];
const NEWEST = 'newest';
const SERIES = /^\d+\.\d+$/;
const PACKAGE = /^linux-image-[a-z\d.+-]+$/;
/** Debian's and Ubuntu's general kernels. The cloud, real-time and other flavours have a further word in the name. */
const GENERAL_IMAGE = /^linux-image-\d+\.\d+\.\d+(-\d+|\+deb[\d.+]+|-\d+\.deb[\d.]+)?-(amd64|generic)$/;

/** Finds today's image package for a series or a metapackage. Exact names vanish from the archive, so none is pinned. */
async function findPackage(choice: string, suite: string | undefined): Promise<string> {
  const archive = await Archive.open(suite);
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
  const entries = (folder: string): string[] => (existsSync(join(tree, folder)) ? readdirSync(join(tree, folder)) : []);
  const places = [
    ...entries('boot')
      .filter((name) => name.startsWith('vmlinuz-'))
      .map((name) => [name.slice('vmlinuz-'.length), join(tree, 'boot', name)] as const),
    ...MODULE_FOLDERS.flatMap((parent) =>
      entries(parent).map((release) => [release, join(tree, parent, release, 'vmlinuz')] as const),
    ),
  ];
  const images = new Map(places.filter(([, image]) => existsSync(image)));
  if (images.size !== 1) {
    throw new Error(
      `Expected ${tree} to hold one kernel, as boot/vmlinuz-RELEASE or usr/lib/modules/RELEASE/vmlinuz, but found ${images.size}.`,
    );
  }
  const [[release, image]] = images;
  return { release, image };
}

async function extractKernel(tree: string, folder: string, tools: string): Promise<void> {
  const { release, image } = findImage(tree);
  const modules = MODULE_FOLDERS.map((parent) => join(tree, parent, release)).find((folder) =>
    ['kernel', 'modules.builtin'].every((name) => existsSync(join(folder, name))),
  );
  if (!modules) {
    throw new Error(
      `Expected ${tree} to hold the kernel's modules and modules.builtin in lib/modules/${release}. Unpack all of the kernel's packages into it: linux-base, linux-binary and linux-modules, where it has those.`,
    );
  }
  report(`preparing kernel ${release}`);
  await extractModules(modules, folder, tools);
  writeFileSync(join(folder, 'image'), await quickestImage(readFileSync(image), folder, tools));
  writeFileSync(join(folder, 'release'), release);
}

async function fromArchive(choice: string, suite: string | undefined, tools: string): Promise<string> {
  // Remembering the answer keeps apt out of a warm start.
  const answer = await cached(`choice-${choice}${suite ? `-of-${suite}` : ''}`, async (folder) => {
    writeFileSync(join(folder, 'package'), await findPackage(choice, suite));
  });
  const name = readFileSync(join(answer, 'package'), 'utf8');
  return cached(name, async (folder, scratch) => {
    const archive = await Archive.open(suite);
    const release = name.replace(/^linux-image-(unsigned-)?|-unsigned$/g, '');
    // Ubuntu and newer Debian split a kernel over several packages. Ubuntu keeps rxe among the extra modules.
    const parts = ['base', 'binary', 'modules', 'modules-extra'].map((part) => `linux-${part}-${release}`);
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
export async function prepareKernel({ kernel: written, suite }: Settings, tools: string): Promise<Kernel> {
  const choice = (written ?? NEWEST).trim().toLowerCase();
  let folder: string;
  if (choice === NEWEST || SERIES.test(choice) || PACKAGE.test(choice))
    folder = await fromArchive(choice, suite, tools);
  else if (suite) throw typeError('--kernel', 'a series or a linux-image package when --suite is given', written);
  else if (written && existsSync(written)) folder = await fromFolder(written, tools);
  else throw typeError('--kernel', 'a series such as 6.12, a linux-image package or an existing folder', written);
  return { release: readFileSync(join(folder, 'release'), 'utf8'), image: join(folder, 'image'), folder, suite };
}
