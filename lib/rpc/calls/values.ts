// Arguments, results and failures as bytes.
import { types } from 'node:util';
import { bytesOf, NO_BYTES, quote, rangeError, RdmaError, typeError } from '../../support';
import { Encoding, Limit, protocolError } from '../protocol';

/** JSON can take six bytes for a character, and a failure must fit in one frame. */
const MAX_TEXT_CHARACTERS = 2048;
const MAX_CODE_CHARACTERS = 128;

export function encodingOf(value: unknown): Encoding {
  if (ArrayBuffer.isView(value)) return Encoding.Bytes;
  if (value === undefined) return Encoding.Nothing;
  return typeof value === 'object' && types.isAnyArrayBuffer(value) ? Encoding.Bytes : Encoding.Json;
}

/** With `Encoding.Bytes`, the result is the value's own memory. */
export function encode(encoding: Encoding, value: unknown): Uint8Array {
  if (encoding === Encoding.Nothing) return NO_BYTES;
  if (encoding === Encoding.Bytes) {
    if (value instanceof Uint8Array) return value;
    return ArrayBuffer.isView(value) ? bytesOf('a message', value) : Buffer.from(value as ArrayBuffer);
  }
  const json = JSON.stringify(value);
  if (json === undefined) throw typeError('a message', 'bytes or a JSON value', value);
  return Buffer.from(json);
}

export function decode(encoding: Encoding, bytes: Buffer, start: number, end: number): unknown {
  if (encoding === Encoding.Bytes) return bytes.subarray(start, end);
  if (encoding === Encoding.Nothing) return undefined;
  try {
    return JSON.parse(bytes.toString('utf8', start, end));
  } catch {
    throw protocolError('it sent JSON that cannot be read');
  }
}

let lastName: unknown = Symbol();
let lastNameBytes: Buffer = NO_BYTES;

/** Calls of one method tend to follow each other. */
export function encodeName(name: unknown): Buffer {
  if (name === lastName) return lastNameBytes;
  if (typeof name !== 'string') throw typeError("the method's name", 'a string', name);
  const bytes = Buffer.from(name);
  if (bytes.length > Limit.NameBytes) throw rangeError("the method's name", `at most ${Limit.NameBytes} bytes`, name);
  lastName = name;
  lastNameBytes = bytes;
  return bytes;
}

export interface Failure {
  kind: 'thrown' | 'noMethod' | 'closing' | 'limit' | 'cancelled';
  message: string;
  code?: string | number;
  limit?: number;
}

/** All that the peer learns of an error. It never throws, whatever was thrown. */
export function failureOf(thrown: unknown): Failure {
  try {
    const { message = thrown, code } = Object(thrown);
    const short = typeof code === 'string' ? code.slice(0, MAX_CODE_CHARACTERS) : undefined;
    const text = String(message).slice(0, MAX_TEXT_CHARACTERS);
    return { kind: 'thrown', message: text, code: typeof code === 'number' ? code : short };
  } catch {
    return { kind: 'thrown', message: 'The handler threw something that has no text.' };
  }
}

export function errorOf(failure: unknown, name: Buffer): RdmaError {
  const { kind, message, code, limit } = Object(failure) as Partial<Record<keyof Failure, unknown>>;
  if (typeof message !== 'string') throw protocolError('it sent a failure without a message');
  if (kind === 'noMethod') return new RdmaError('ERR_RDMA_NO_METHOD', `The peer has no method ${quote(String(name))}.`);
  if (kind === 'closing') return new RdmaError('ERR_RDMA_CLOSED', 'The server is closing, and did not run the call.');
  if (kind === 'limit' && typeof limit === 'number') return new RdmaError('ERR_RDMA_LIMIT', message, { limit });
  const hasCode = typeof code === 'string' || typeof code === 'number';
  return new RdmaError('ERR_RDMA_REMOTE', message, hasCode ? { remoteCode: code } : {});
}
