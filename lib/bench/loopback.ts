// In loopback the server has a process of its own, so that each side has its own event loop and its own CPU time.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { MAX_DURATION, RdmaError, type TimeLimit, withDeadline } from '../support';
import { addressesOf, openDevice } from '../verbs';
import type { ServeOptions } from './options';
import { serve } from './server';

type Answer = { port: number } | { code: RdmaError['code']; message: string };

/** Where and how a server listens that only this machine is to reach, by that device. */
export function loopbackOptions(name: string | undefined, setup: 'cm' | 'tcp'): ServeOptions & { host: string } {
  const common = { port: 0, localOnly: true, maxMemory: Number.MAX_SAFE_INTEGER, maxTime: MAX_DURATION, setup };
  if (setup === 'tcp') return { ...common, host: '127.0.0.1', device: name };
  const device = openDevice(name);
  try {
    const [host] = addressesOf(device);
    if (host !== undefined) return { ...common, host };
    throw new RdmaError('EADDRNOTAVAIL', `${device.name} has no IP address. Set-up over TCP needs none.`);
  } finally {
    device.close();
  }
}

/** Gives the server's port. Its process ends when `lifetime` fires, or with this one. */
export async function forkServer(options: ServeOptions, limit: TimeLimit, lifetime: AbortSignal): Promise<number> {
  // In a bundle this file is the user's whole program, which must not be started again.
  if (typeof __filename !== 'string' || !__filename.endsWith('/bench/loopback.js'))
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', 'A bundle cannot start the other side. Call serve, and give its host.');
  const child = fork(__filename, [JSON.stringify(options)], {
    execArgv: [],
    stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
  });
  lifetime.addEventListener('abort', () => child.kill());
  const [answer]: Answer[] = await withDeadline(limit, 'Starting the other side', (signal) =>
    once(child, 'message', { signal }),
  );
  if ('port' in answer) return answer.port;
  throw new RdmaError(answer.code, answer.message);
}

async function serveParent(): Promise<Answer> {
  process.once('disconnect', () => process.exit());
  try {
    return { port: (await serve(JSON.parse(process.argv[2]))).address().port };
  } catch (error) {
    return { code: (error as RdmaError).code, message: (error as Error).message };
  }
}

if (require.main === module) void serveParent().then((answer) => process.send?.(answer));
