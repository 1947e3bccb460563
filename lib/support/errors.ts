import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';
import type { AnyQueuePair, CompletionStatus, OperationName } from '../verbs';

/** The stable codes of {@link RdmaError}. A failed system call with no code of its own uses its errno's name. */
export type RdmaErrorCode =
  | 'ERR_RDMA_NO_LIBRARY'
  | 'ERR_RDMA_NO_DEVICE'
  | 'ERR_RDMA_PORT_DOWN'
  | 'ERR_RDMA_NO_ROUTE'
  | 'ERR_RDMA_CLOSED'
  | 'ERR_RDMA_BUSY'
  | 'ERR_RDMA_INVALID_STATE'
  | 'ERR_RDMA_UNSUPPORTED'
  | 'ERR_RDMA_MEMLOCK'
  | 'ERR_RDMA_QUEUE_FULL'
  | 'ERR_RDMA_COMPLETION'
  | 'ERR_RDMA_DEVICE_LOST'
  | 'ERR_RDMA_PRIVATE_DATA_TOO_LONG'
  | 'ERR_RDMA_REJECTED'
  | 'ERR_RDMA_PROTOCOL'
  | 'ERR_RDMA_NO_PATH'
  | 'ERR_RDMA_MANAGEMENT'
  | `E${Uppercase<string>}`;

/** Every failure other than a wrong argument. Branch on `code`; the message says what to do next. */
export class RdmaError extends Error {
  /** What went wrong. Stable between releases. */
  readonly code: RdmaErrorCode;
  /** The rdma-core call that failed, where there is one. */
  declare readonly syscall?: string;
  /** That call's error number, negative as in Node's own errors. */
  declare readonly errno?: number;
  /** With `ERR_RDMA_UNSUPPORTED`: what is missing. */
  declare readonly feature?: string;
  /** With `ERR_RDMA_COMPLETION`: how the operation ended. */
  declare readonly status?: CompletionStatus;
  /** With `ERR_RDMA_COMPLETION`: the device's own code for it. */
  declare readonly vendorError?: number;
  /** The operation that failed. */
  declare readonly operation?: OperationName;
  /** The queue pair it was on. */
  declare readonly queuePair?: AnyQueuePair;
  /** The limit that was exceeded. */
  declare readonly limit?: number;
  /** With `ERR_RDMA_REJECTED`: the reason by name. */
  declare readonly reason?: string;
  /** With `ERR_RDMA_REJECTED`: what the peer sent with its refusal. */
  declare readonly privateData?: Buffer;
  /** Whether the transport filled `privateData` up with zeros. */
  declare readonly privateDataPadded?: boolean;

  /** `details` become its properties. */
  constructor(code: RdmaErrorCode, message: string, details: { cause?: unknown; [name: string]: unknown } = {}) {
    const { cause, queuePair, ...properties } = details;
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
    Object.assign(this, properties);
    // Not enumerable, so that logging or serialising the error stays small.
    if (queuePair !== undefined) Object.defineProperty(this, 'queuePair', { value: queuePair });
  }
}
RdmaError.prototype.name = 'RdmaError';

/** Describes a failed call by its positive error number. */
export function systemError(syscall: string, errno: number, advice = ''): RdmaError {
  const knownToSystem = Object.entries(constants.errno).find(([, number]) => number === errno)?.[0];
  const [name, description] = getSystemErrorMap().get(-errno) ?? [knownToSystem ?? 'EUNKNOWN', `error ${errno}`];
  const message = `${syscall} failed: ${description} (${name}). ${advice}`.trimEnd();
  return new RdmaError(name as RdmaErrorCode, message, { syscall, errno: -errno });
}

export function closedError(what: string): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', `The ${what} is closed. Close it only after its last use.`);
}

/** Has the shape of Node's own abort errors, so that the same handling works. */
export function abortError(signal: AbortSignal): Error {
  const error = new Error('The operation was aborted', { cause: signal.reason });
  return Object.assign(error, { name: 'AbortError', code: 'ABORT_ERR' });
}

export function stateError(message: string): RdmaError {
  return new RdmaError('ERR_RDMA_INVALID_STATE', message);
}
