// The programs and headers that a build needs from the host.
import { spawnSync } from 'node:child_process';
import { tmpdir } from 'node:os';
import { installAdvice } from '../../binding';

const HEADERS = ['infiniband/verbs.h', 'rdma/rdma_cma.h', 'infiniband/umad.h'];

/**
 * How each package manager runs node-gyp. npm and pnpm bring it along for scripts, so they run a script of that name.
 * Yarn has to download it, in the last release that runs on every Node that this package does.
 */
const NODE_GYP_COMMANDS = [
  ['npm', 'run', '--silent', 'node-gyp', '--'],
  ['pnpm', 'run', 'node-gyp'],
  ['yarn', 'dlx', '--quiet', 'node-gyp@11'],
];

function succeeds([program, ...words]: string[], input = ''): boolean {
  // In a project's folder, a package manager refuses to run if the project names another.
  return spawnSync(program, words, { cwd: tmpdir(), input, stdio: ['pipe', 'ignore', 'ignore'] }).status === 0;
}

/** Throws an error that names what is missing, which a compiler's or node-gyp's own would bury. */
export function checkCompiler(): void {
  const { CXX, MAKE, PYTHON, npm_config_python: configuredPython } = process.env;
  const compiler = (CXX?.trim() || 'g++').split(/\s+/);
  const programs = [compiler, [MAKE || 'make'], [configuredPython || PYTHON || 'python3']];
  const missingPrograms = programs.filter((program) => !succeeds([...program, '--version']));
  const hasHeader = (header: string): boolean =>
    succeeds([...compiler, '-E', '-x', 'c++', '-'], `#include <${header}>`);
  const missingHeaders = missingPrograms.includes(compiler) ? [] : HEADERS.filter((header) => !hasHeader(header));
  const missing = [...missingPrograms.map((program) => program.join(' ')), ...missingHeaders];
  if (missing.length === 0) return;
  throw new Error(`Cannot build the native addon without ${missing.join(', ')}. ${installAdvice('build')}`);
}

/** The command that runs node-gyp, in a folder whose package.json has a script of that name. */
export function findNodeGyp(): string[] {
  const command = NODE_GYP_COMMANDS.find(([manager]) => succeeds([manager, '--version']));
  if (command) return command;
  throw new Error(
    'Cannot build the native addon without node-gyp. Put npm, pnpm or Yarn on the PATH, which provide it.',
  );
}
