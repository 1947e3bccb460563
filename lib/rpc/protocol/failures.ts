import { RdmaError } from '../../support';

export function violation(problem: string): RdmaError {
  return new RdmaError('ERR_RDMA_PROTOCOL', `The peer broke the protocol of rdma-verbs/rpc: ${problem}.`);
}

/** Checks a number from the wire. */
export function within(what: string, value: number, minimum: number, maximum: number): number {
  if (value < minimum || value > maximum) throw violation(`its ${what} is ${value}, not ${minimum} to ${maximum}`);
  return value;
}

export function leaseEndedError(): RdmaError {
  return new RdmaError(
    'ERR_RDMA_LEASE_ENDED',
    'The lease has ended, or was not given by this peer. Ask for a new one.',
  );
}

export function limitError(what: string, option: string, limit: number): RdmaError {
  return new RdmaError('ERR_RDMA_LIMIT', `${what} would exceed ${option}, which is ${limit}.`, { limit });
}

export function lostError(message: string, cause?: unknown): RdmaError {
  return new RdmaError('ECONNRESET', message, { cause });
}

export function lateError(what: string, timeout: number): RdmaError {
  return new RdmaError('ETIMEDOUT', `${what} did not finish within ${timeout} ms.`);
}
