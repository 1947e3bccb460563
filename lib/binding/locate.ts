// Finds and loads the binary, whether this code runs from its package or from inside somebody's bundle.
import { existsSync, realpathSync } from 'node:fs';
import Module from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { RdmaError } from '../support';
import { COPIED_FOLDER } from './copied';

const BINARY = `${process.platform}-${process.arch}/rdma-verbs.glibc.node`;

// eslint-disable-next-line @typescript-eslint/no-require-imports -- A bundler copies it in, which tells the bundle's release.
const { version: VERSION } = require('../../package.json') as { version: string };

// Bundlers rewrite what they recognise as a require, and would lose the binary.
const requireFrom = Reflect.get(Module, 'createRequire');

/** This file, or the bundle that it is in. An ES module has no `__filename`, and is most likely the main program. */
function ownFile(): string {
  const path = resolve(typeof __filename === 'string' ? __filename : (process.argv[1] ?? 'program'));
  return existsSync(path) ? realpathSync(path) : path;
}

/** A package finds itself by its own name, and a bundle finds the one that is installed beside it. */
function findManifest(load: NodeJS.Require): string | undefined {
  try {
    return load.resolve('rdma-verbs/package.json');
  } catch {
    return undefined;
  }
}

function findCarried(file: string): string | undefined {
  const folders = [join(dirname(file), 'prebuilds'), ...(COPIED_FOLDER ? [COPIED_FOLDER] : [])];
  return folders.map((folder) => join(folder, BINARY)).find(existsSync);
}

function bundledError(file: string, installed: string | undefined): RdmaError {
  const found = installed ? `the one that is installed beside it is ${installed}` : 'is not installed beside it';
  const message =
    `rdma-verbs ${VERSION} was bundled into ${file} without its native addon, and ${found}. ` +
    `Run \`npm install rdma-verbs@${VERSION}\` in ${dirname(file)}, or copy node_modules/rdma-verbs/prebuilds there. ` +
    'To keep an installed package out of the bundle, pass esbuild `--external:rdma-verbs`, or ncc `--external rdma-verbs`.';
  return new RdmaError('ERR_RDMA_NO_LIBRARY', message, { reason: 'bundled' });
}

const shellWord = (text: string): string => (/^[\w@+./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`);

/**
 * A sentence with the command that builds the addon. It names this copy of the package by its path, because `npx` would
 * download another where this one is a dependency's dependency, or is not in a node_modules at all.
 */
export function buildAdvice(): string {
  const load = requireFrom(ownFile());
  const manifest = findManifest(load);
  if (manifest === undefined || load(manifest).version !== VERSION) {
    return `Then run \`npm install rdma-verbs@${VERSION} && npx rdma-verbs build\` in ${dirname(ownFile())}.`;
  }
  // Under Yarn's Plug'n'Play, the command finds its dependencies only through the project's loader.
  const loader = process.versions.pnp ? ['--require', load.resolve('pnpapi')] : [];
  const words = ['node', ...loader, join(dirname(manifest), load(manifest).bin['rdma-verbs']), 'build'];
  return `Then run \`${words.map(shellWord).join(' ')}\`.`;
}

export function requireAddon(): unknown {
  const file = ownFile();
  const load = requireFrom(file);
  // A development build, such as one with sanitizers.
  if (process.env.RDMA_VERBS_ADDON) return load(process.env.RDMA_VERBS_ADDON);

  const manifest = findManifest(load);
  const installed: string | undefined = manifest && load(manifest).version;
  // The rings that the two sides share are laid out anew in each release.
  if (manifest && installed === VERSION) return requireFrom(manifest)('node-gyp-build')(dirname(manifest));
  const carried = findCarried(file);
  if (carried === undefined) throw bundledError(file, installed);
  return load(carried);
}
