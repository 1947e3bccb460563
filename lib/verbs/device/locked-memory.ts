import { readFileSync } from 'node:fs';
import { RdmaError, systemError } from '../../support';

const CAP_IPC_LOCK = 1n << 14n;
/** The kernel charges whole pages, and a range can straddle one more. 64 KiB covers the largest common page. */
const ROUNDING_BYTES = 2 * 65536;
/** What drivers pin for each entry of a queue, roughly. */
export const QUEUE_ENTRY_BYTES = 64;

export interface LockedMemory {
  /** Infinity where there is none, or the process is exempt. */
  limitBytes: number;
  pinnedBytes: number;
}

export const MEMLOCK_ADVICE =
  'Start the process with a higher one: `ulimit -l unlimited` in a shell (past the hard limit, root must first raise ' +
  'memlock in /etc/security/limits.conf), `LimitMEMLOCK=infinity` in a systemd unit, or `--ulimit memlock=-1` for Docker.';

export function lockedMemory(): LockedMemory {
  const status = readFileSync('/proc/self/status', 'utf8');
  const limit = /^Max locked memory\s+(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1];
  const exempt = (BigInt(`0x${/^CapEff:\s+(\w+)/m.exec(status)?.[1] ?? 0}`) & CAP_IPC_LOCK) !== 0n;
  return {
    limitBytes: exempt || limit === undefined ? Infinity : Number(limit),
    pinnedBytes: Number(/^VmPin:\s+(\d+)/m.exec(status)?.[1] ?? 0) * 1024,
  };
}

/** The kernel reports the locked-memory limit as a lack of memory or of permission. This tells them apart. */
export function explainPinningFailure(error: unknown, requestedBytes: number): unknown {
  if (!(error instanceof RdmaError) || error.syscall === 'mmap' || !['ENOMEM', 'EPERM'].includes(error.code)) {
    return error;
  }
  const { syscall = '', errno = 0 } = error;
  const { limitBytes, pinnedBytes } = lockedMemory();
  if (pinnedBytes + requestedBytes + ROUNDING_BYTES <= limitBytes) {
    return systemError(syscall, -errno, 'The host or the device is out of resources. Close what is no longer needed.');
  }
  const message =
    `${syscall} needs about ${requestedBytes} bytes of locked memory, but the limit is ${limitBytes} bytes and ` +
    `${pinnedBytes} are pinned already. ${MEMLOCK_ADVICE}`;
  return new RdmaError('ERR_RDMA_MEMLOCK', message, { syscall, errno, limit: limitBytes });
}

export function pinning<Result>(requestedBytes: number, create: () => Result): Result {
  try {
    return create();
  } catch (error) {
    throw explainPinningFailure(error, requestedBytes);
  }
}
