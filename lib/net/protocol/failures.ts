import { constants } from 'node:os';
import { RdmaError } from '../../support';

/** An error with the code and number that `node:net` would give. */
export function socketError(
  code: 'ECONNREFUSED' | 'ECONNRESET' | 'EPIPE' | 'ETIMEDOUT',
  message: string,
  cause?: unknown,
): RdmaError {
  return new RdmaError(code, message, { errno: -constants.errno[code], cause });
}

const refusals = new WeakSet<object>();

/** Notes that the server's application has said no, by its handshake or its limits. No other way is then tried. */
export function asRefusal(error: RdmaError): RdmaError {
  refusals.add(error);
  return error;
}

export function isRefusal(error: unknown): boolean {
  return refusals.has(error as object);
}

export function protocolError(problem: string, cause?: unknown): RdmaError {
  return new RdmaError('ERR_RDMA_PROTOCOL', `The peer broke the socket protocol: ${problem}.`, { cause });
}

/** Checks a number from the wire. */
export function checkRange(what: string, value: number, minimum: number, maximum: number): number {
  if (value >= minimum && value <= maximum) return value;
  throw protocolError(`its ${what} is ${value}, outside ${minimum} to ${maximum}`);
}

/** Makes a peer's text safe for a log or a terminal. */
export function quote(text: string): string {
  const escape = (character: string): string => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return JSON.stringify(text).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, escape);
}

/** Says what a failed operation or connection means for the socket. `advice` is for a loss with no known cause. */
export function linkError(error: Error | undefined, advice = ''): RdmaError {
  const { code, status, operation, cause } = (error ?? {}) as Partial<RdmaError>;
  if (status === 'flushed' && cause !== undefined) return linkError(cause as Error, advice);
  if (status === 'retryExceeded') return socketError('ETIMEDOUT', `The peer has stopped answering.${advice}`, error);
  // rxe reports a message that overflows its receive as an operation error.
  const overflow = status === 'localLengthError' || (status === 'localOperationError' && operation === 'receive');
  if (overflow) return protocolError('it sent a frame that is too long', error);
  if (status === 'remoteAccessError') return protocolError('its window cannot be reached', error);
  if (status === 'receiverNotReady') return protocolError('it gave credit that it did not have', error);
  if (error !== undefined && code !== 'ECONNRESET' && status !== 'flushed') return error as RdmaError;
  return socketError('ECONNRESET', `The connection was reset by the peer.${advice}`, error);
}
