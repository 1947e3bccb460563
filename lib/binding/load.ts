import { RdmaError, systemError } from '../support';
import { buildAdvice, requireAddon } from './locate';
import { installAdvice } from './packages';

type NativeFunction = (...parameters: unknown[]) => unknown;

let loaded: Record<string, NativeFunction> | undefined;

function loadError(cause: Error): RdmaError {
  const failure = (reason: string, message: string): RdmaError =>
    new RdmaError('ERR_RDMA_NO_LIBRARY', message, { reason, cause });
  if (process.platform !== 'linux') return failure('notLinux', `RDMA needs Linux, and this is ${process.platform}.`);
  if (cause instanceof RdmaError) return cause;
  // Deno's name for a permission that was not given.
  if (cause.name === 'NotCapable')
    return failure(
      'noPermission',
      'On Deno, RDMA needs --allow-all, since it loads an addon and reads /sys and /proc.',
    );
  const library = /lib(ibverbs|rdmacm)\.so[.\d]*(?=: cannot open)/.exec(cause.message)?.[0];
  if (library)
    return failure('noRdmaCore', `rdma-core is not installed (${library} is missing). ${installAdvice('run')}`);
  return failure(
    'noAddon',
    `The native addon could not be loaded (${cause.message.trim().split('\n')[0]}), so it has to be built. ` +
      `${installAdvice('build')} ${buildAdvice()}`,
  );
}

/** The addon throws a bare `{ syscall, errno }`; the wording belongs here. */
export function toRdmaError(error: unknown): unknown {
  const { syscall, errno } = error as { syscall?: string; errno: number };
  return syscall === undefined ? error : systemError(syscall, errno);
}

function withRdmaErrors(call: NativeFunction): NativeFunction {
  return (...parameters) => {
    try {
      return call(...parameters);
    } catch (error) {
      throw toRdmaError(error);
    }
  };
}

/** Loads the addon on first use, so that importing the package works on any machine. */
export function loadAddon<Functions>(): Functions {
  if (loaded === undefined) {
    try {
      const functions = requireAddon() as Record<string, NativeFunction>;
      loaded = Object.fromEntries(Object.entries(functions).map(([name, call]) => [name, withRdmaErrors(call)]));
    } catch (cause) {
      throw loadError(cause as Error);
    }
  }
  return loaded as Functions;
}
