import { ChildProcess, spawn, SpawnOptions } from 'node:child_process';
import { once } from 'node:events';

/** Starts a program that the kernel kills when this process ends, even by SIGKILL. */
export function spawnTied(command: readonly string[], options: SpawnOptions): ChildProcess {
  // Detached, so that Ctrl-C reaches only this process and is not mistaken for a failure of the child.
  return spawn('setpriv', ['--pdeathsig', 'KILL', '--', ...command], { ...options, detached: true });
}

/** Runs a program to its end and returns its standard output. A failure quotes its standard error. */
export async function runProgram(
  command: readonly string[],
  options: Pick<SpawnOptions, 'cwd' | 'stdio'> = {},
): Promise<Buffer> {
  const child = spawnTied(command, {
    stdio: ['ignore', 'pipe', 'pipe'],
    env: { ...process.env, LC_ALL: 'C' },
    ...options,
  });
  const output: Buffer[] = [];
  let complaints = '';
  child.stdout?.on('data', (chunk: Buffer) => output.push(chunk));
  child.stderr?.on('data', (chunk: Buffer) => (complaints += chunk));
  const [status, signal] = (await once(child, 'close')) as [number | null, string | null];
  if (status !== 0) throw new Error(`${command[0]} failed (${signal ?? `status ${status}`}). ${complaints}`.trim());
  return Buffer.concat(output);
}

/** Tells the user what the runner itself is doing, apart from the command's output. */
export function report(message: string): void {
  console.error(`rdma-verbs vm: ${message}`);
}
