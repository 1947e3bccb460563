// Compiles in a temporary folder, since node-gyp's makefiles break on paths with spaces, and puts only the binary in
// the package.
import { spawnSync } from 'node:child_process';
import {
  accessSync,
  constants,
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

const PACKAGE = join(__dirname, '../../..');
/** Where node-gyp leaves the binary, and where the loader looks first. */
const BINARY = 'build/Release/rdma_verbs.node';
const SOURCES = ['native', 'scripts/native-sources.js'];
const NODE_PREFIX = dirname(dirname(process.execPath));
const PROJECT_FILES = {
  'binding.gyp': {
    variables: { node_addon_api: 'node-addon-api' },
    // A Node that shares its libuv, as conda's does, has that library's headers beside its own.
    target_defaults: { cflags: ['-idirafter', join(NODE_PREFIX, 'include')] },
    includes: ['native/addon.gypi'],
  },
  'package.json': { private: true, gypfile: false, scripts: { 'node-gyp': 'node-gyp' } },
};

function makeWritable(folder: string): void {
  try {
    mkdirSync(folder, { recursive: true });
    accessSync(folder, constants.W_OK);
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    throw new Error(`Cannot write to ${folder} (${code}). Build as the user who installed the package.`, { cause });
  }
}

function copySources(project: string): void {
  const options = { recursive: true, dereference: true };
  for (const path of SOURCES) cpSync(join(PACKAGE, path), join(project, path), options);
  cpSync(dirname(require.resolve('node-addon-api')), join(project, 'node-addon-api'), options);
  for (const [name, contents] of Object.entries(PROJECT_FILES)) {
    writeFileSync(join(project, name), JSON.stringify(contents));
  }
}

/** Most installations of Node have its headers, which spares node-gyp a download. */
function nodeHeaderOptions(): string[] {
  return existsSync(join(NODE_PREFIX, 'include/node/common.gypi')) ? [`--nodedir=${NODE_PREFIX}`] : [];
}

/** Returns the path of the binary. */
export function compileAddon([manager, ...words]: string[]): string {
  const binary = join(PACKAGE, BINARY);
  makeWritable(dirname(binary));
  const project = mkdtempSync(join(tmpdir(), 'rdma-verbs-build-'));
  try {
    copySources(project);
    console.error('Compiling the native addon, which takes a minute or two.');
    const command = [...words, 'rebuild', '--loglevel=warn', ...nodeHeaderOptions()];
    const env = { JOBS: 'max', ...process.env };
    const { status } = spawnSync(manager, command, { cwd: project, env, stdio: ['ignore', 2, 2] });
    if (status !== 0) throw new Error('node-gyp could not build the native addon. Its messages are above.');
    // A process that starts meanwhile must not load half a binary.
    const partial = `${binary}.${process.pid}`;
    cpSync(join(project, BINARY), partial);
    renameSync(partial, binary);
    return binary;
  } finally {
    rmSync(project, { recursive: true, force: true });
  }
}
