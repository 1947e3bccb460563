// For what a peer sends, which may be anything.
import { RdmaError } from './errors';

export interface ProtocolChecks {
  protocolError(problem: string, cause?: unknown): RdmaError;
  /** Returns a number from the wire, if it is within the bounds. */
  checkRange(what: string, value: number, minimum: number, maximum: number): number;
}

/** `accusation` starts each message, as in "The peer broke the socket protocol". */
export function protocolChecks(accusation: string): ProtocolChecks {
  const protocolError = (problem: string, cause?: unknown): RdmaError =>
    new RdmaError('ERR_RDMA_PROTOCOL', `${accusation}: ${problem}.`, { cause });
  return {
    protocolError,
    checkRange(what, value, minimum, maximum) {
      if (value >= minimum && value <= maximum) return value;
      throw protocolError(`its ${what} is ${value}, outside ${minimum} to ${maximum}`);
    },
  };
}

/** Makes a peer's text safe for a log or a terminal. */
export function quote(text: string): string {
  const escape = (character: string): string => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return JSON.stringify(text).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, escape);
}
