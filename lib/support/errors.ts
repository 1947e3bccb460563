import { constants } from 'node:os';
import { getSystemErrorMap } from 'node:util';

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
  | 'ERR_RDMA_REMOTE'
  | 'ERR_RDMA_NO_METHOD'
  | 'ERR_RDMA_LEASE_ENDED'
  | 'ERR_RDMA_LIMIT'
  | `E${Uppercase<string>}`;

/** Every failure other than a wrong argument. Users see it through its declaration in verbs/objects/error.ts. */
export class RdmaError extends Error {
  readonly code: RdmaErrorCode;
  declare readonly syscall?: string;
  declare readonly errno?: number;
  declare readonly feature?: string;
  declare readonly status?: string;
  declare readonly operation?: string;
  declare readonly limit?: number;
  declare readonly reason?: string;
  declare readonly privateData?: Buffer;
  declare readonly address?: string;
  declare readonly port?: number;
  declare readonly notRun?: boolean;

  constructor(code: RdmaErrorCode, message: string, details: { cause?: unknown; [name: string]: unknown } = {}) {
    const { cause, queuePair, privateData, ...properties } = details;
    super(message, cause === undefined ? undefined : { cause });
    this.code = code;
    Object.assign(this, properties);
    // Not enumerable, so that logging or serialising the error stays small, and shows nothing secret that a peer sent.
    if (queuePair !== undefined) Object.defineProperty(this, 'queuePair', { value: queuePair });
    if (privateData !== undefined) Object.defineProperty(this, 'privateData', { value: privateData });
  }
}
RdmaError.prototype.name = 'RdmaError';

/** For the failures that any call can have. */
const GENERAL_ADVICE: Record<string, string | undefined> = {
  EMFILE:
    'The process is out of file descriptors, and each completion queue takes one. Close or share some, or start it with a higher limit (`ulimit -n`, LimitNOFILE).',
  ENFILE: 'The system is out of file descriptors. Close or share some completion queues.',
  ENOMEM: 'The host or the device is out of resources. Close what is no longer needed.',
};

/** Describes a failed call by its positive error number. */
export function systemError(syscall: string, errno: number, advice = ''): RdmaError {
  const knownToSystem = Object.entries(constants.errno).find(([, number]) => number === errno)?.[0];
  const [name, description] = getSystemErrorMap().get(-errno) ?? [knownToSystem ?? 'EUNKNOWN', `error ${errno}`];
  const message = `${syscall} failed: ${description} (${name}). ${advice || (GENERAL_ADVICE[name] ?? '')}`.trimEnd();
  return new RdmaError(name as RdmaErrorCode, message, { syscall, errno: -errno });
}

/** Says where, as the errors of node:net do. The first to say so knows best. */
export function located<Failure>(error: Failure, { address, port }: { address?: string; port?: number }): Failure {
  if (error instanceof RdmaError && error.address === undefined) Object.assign(error, { address, port });
  return error;
}

export function closedError(what: string): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', `The ${what} is closed. Close it only after its last use.`);
}

/** Has the shape of Node's own abort errors, so that the same handling works. */
export function abortError(signal: Pick<AbortSignal, 'reason'>): Error {
  const error = new Error('The operation was aborted', { cause: signal.reason });
  return Object.assign(error, { name: 'AbortError', code: 'ABORT_ERR' });
}

export function limitError(what: string, option: string, limit: number): RdmaError {
  return new RdmaError('ERR_RDMA_LIMIT', `${what} would exceed ${option}, which is ${limit}.`, { limit });
}

export function stateError(message: string): RdmaError {
  return new RdmaError('ERR_RDMA_INVALID_STATE', message);
}

/** An error with the code and number that `node:net` would give. */
export function socketError(
  code: 'ECONNREFUSED' | 'ECONNRESET' | 'EPIPE' | 'ETIMEDOUT',
  message: string,
  cause?: unknown,
): RdmaError {
  return new RdmaError(code, message, { errno: -constants.errno[code], cause });
}

export function ignore(): void {}

/** For a rejection that only follows from a failure or a close: it does not end the process if nobody awaits it. */
export function markHandled(promise: Promise<unknown>): void {
  promise.catch(ignore);
}

/** The same promise, whose rejection counts as handled if by then `isConsequence` says so. */
export function handledIf<Result>(promise: Promise<Result>, isConsequence: () => boolean): Promise<Result> {
  const result: Promise<Result> = promise.catch((error: unknown) => {
    if (isConsequence()) markHandled(result);
    throw error;
  });
  return result;
}

/** Whether something closed just before a call on it or just after is chance, so neither may end the process. */
export function rejectAsHandled(reason: Error): Promise<never> {
  const rejection = Promise.reject(reason);
  markHandled(rejection);
  return rejection;
}
