// What a callee says when a call fails, and what its caller makes of that.
import { quote, RdmaError } from '../../support';
import { Limit, protocolError } from '../protocol';
import { ANY_RECEIVER, encode, type Payload, type Receiving, ValueLimitError } from '../values';

/** With these, a failure without details fits in one piece. */
const MAX_TEXT_CHARACTERS = 2048;
const MAX_CODE_CHARACTERS = 128;

export interface Failure {
  kind: 'thrown' | 'noMethod' | 'closing' | 'limit' | 'cancelled' | 'wrongWay';
  message: string;
  code?: string | number;
  limit?: number;
  details?: unknown;
}

export const CANCELLED: Failure = { kind: 'cancelled', message: 'The call was cancelled.' };
export const CLOSING: Failure = { kind: 'closing', message: 'The server is closing, and did not run the call.' };
export const NO_METHOD: Failure = { kind: 'noMethod', message: 'There is no such method.' };

export function wrongWay(isStream: boolean): Failure {
  const message = isStream
    ? 'returns an async iterable. Read it with stream, not call'
    : 'returns no async iterable. Use call, not stream';
  return { kind: 'wrongWay', message };
}

/** All that the peer learns of an error. It never throws, whatever was thrown. */
export function failureOf(thrown: unknown): Failure {
  try {
    const { message = thrown, code, details } = Object(thrown);
    const failure: Failure = { kind: 'thrown', message: String(message).slice(0, MAX_TEXT_CHARACTERS) };
    if (typeof code === 'string' || typeof code === 'number')
      failure.code = typeof code === 'string' ? code.slice(0, MAX_CODE_CHARACTERS) : code;
    return details === undefined ? failure : { ...failure, details };
  } catch {
    return { kind: 'thrown', message: 'The handler threw something that has no text.' };
  }
}

/** For where a result or an item may have been too large. A handler's own error of that code is like any other. */
export function encodingFailureOf(thrown: unknown): Failure {
  if (!(thrown instanceof ValueLimitError)) return failureOf(thrown);
  return { kind: 'limit', message: `The call ran. ${thrown.message}`, limit: thrown.limit };
}

/** Details that cannot travel must not take the error with them. */
export function encodeFailure(failure: Failure, { maxMessageBytes, features }: Receiving): Payload {
  try {
    return encode('error', failure, { maxMessageBytes: Math.max(maxMessageBytes, Limit.Piece), features });
  } catch (error) {
    const message = `${failure.message} (Its details were left out: ${failureOf(error).message})`;
    return encode('error', { ...failure, message, details: undefined }, ANY_RECEIVER);
  }
}

export function errorOf(failure: unknown, name: string): Error {
  const { kind, message, code, limit, details } = Object(failure) as Partial<Record<keyof Failure, unknown>>;
  if (typeof message !== 'string') throw protocolError('it sent a failure without a message');
  if (kind === 'noMethod')
    return new RdmaError('ERR_RDMA_NO_METHOD', `The peer has no method ${quote(name)}.`, { notRun: true });
  if (kind === 'closing') return closingError();
  if (kind === 'wrongWay') return new TypeError(`The method ${quote(name)} ${message}.`);
  if (kind === 'limit' && typeof limit === 'number') return new RdmaError('ERR_RDMA_LIMIT', message, { limit });
  const hasCode = typeof code === 'string' || typeof code === 'number';
  return new RdmaError('ERR_RDMA_REMOTE', message, {
    ...(hasCode && { remoteCode: code }),
    ...(details !== undefined && { details }),
  });
}

export function closingError(): RdmaError {
  return new RdmaError('ERR_RDMA_CLOSED', CLOSING.message, { notRun: true });
}

/** Marks an error that is this call's alone. */
export function asNotRun<Thrown>(error: Thrown): Thrown {
  if (typeof error === 'object' && error !== null) Reflect.set(error, 'notRun', true);
  return error;
}

/** An input can fail with the error of another call that did not run, which says nothing of this one. */
export function asMayHaveRun(error: unknown): unknown {
  const { code = 'ECONNRESET', message, notRun } = Object(error) as RdmaError;
  return notRun ? new RdmaError(code, message, { cause: error }) : error;
}

/** Like `asNotRun`, for the reason why a session has ended, which calls that did run get too. */
export function notRunCopyOf(reason: Error): RdmaError {
  const { code = 'ECONNRESET', message } = reason as RdmaError;
  return new RdmaError(code, message, { ...reason, cause: reason.cause, notRun: true });
}
