import { join } from 'node:path';
import { RdmaError, systemError } from '../support';

type NativeFunction = (...parameters: unknown[]) => unknown;

let loaded: Record<string, NativeFunction> | undefined;

const RUNTIME_PACKAGES =
  '`apt-get install libibverbs1 librdmacm1 ibverbs-providers` on Debian and Ubuntu, ' +
  '`dnf install libibverbs librdmacm` on Fedora';
const BUILD_PACKAGES =
  '`apt-get install g++ make python3 libibverbs-dev librdmacm-dev libibumad-dev` on Debian and Ubuntu, ' +
  '`dnf install gcc-c++ make python3 rdma-core-devel` on Fedora';

function loadAdvice(cause: Error): string {
  if (process.platform !== 'linux') return `RDMA needs Linux, and this is ${process.platform}.`;
  const library = /lib(ibverbs|rdmacm)\.so[.\d]*(?=: cannot open)/.exec(cause.message)?.[0];
  if (library) return `rdma-core is not installed (${library} is missing). Install it: ${RUNTIME_PACKAGES}.`;
  return (
    `The native addon could not be loaded (${cause.message.trim().split('\n')[0]}). ` +
    `Install the build tools and rdma-core's headers (${BUILD_PACKAGES}), then run \`npm rebuild rdma-verbs\`.`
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
      // RDMA_VERBS_ADDON names a development build, such as one with sanitizers.
      const development = process.env.RDMA_VERBS_ADDON;
      /* eslint-disable @typescript-eslint/no-require-imports */
      const functions: Record<string, NativeFunction> = development
        ? require(development)
        : require('node-gyp-build')(join(__dirname, '../..'));
      /* eslint-enable @typescript-eslint/no-require-imports */
      loaded = Object.fromEntries(Object.entries(functions).map(([name, call]) => [name, withRdmaErrors(call)]));
    } catch (cause) {
      throw new RdmaError('ERR_RDMA_NO_LIBRARY', loadAdvice(cause as Error), { cause });
    }
  }
  return loaded as Functions;
}
