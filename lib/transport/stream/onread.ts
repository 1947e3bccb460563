import { types } from 'node:util';
import { object, typeError } from '../../support';

/** Reading into memory of the caller's, as in `node:net`. The socket then emits no `data`. */
export interface OnReadOptions {
  /**
   * Where the bytes go, or a function that gives the place for each read. Without it nothing is copied: the callback
   * gets the memory that the peer wrote to, until it returns.
   */
  buffer?: Uint8Array | (() => Uint8Array);
  /** Gets each read. Returning false pauses the socket until `resume`. */
  callback(length: number, buffer: Uint8Array): boolean | void;
}

export function onreadFrom(given: OnReadOptions | undefined): OnReadOptions | undefined {
  if (given === undefined) return undefined;
  const { buffer, callback } = object('onread', given);
  if (typeof callback !== 'function') throw typeError('onread.callback', 'a function', callback);
  return { buffer: buffer === undefined || typeof buffer === 'function' ? buffer : readBufferFrom(buffer), callback };
}

export function readBufferFrom(value: unknown): Uint8Array {
  if (types.isUint8Array(value) && value.length > 0) return value;
  throw typeError('onread.buffer', 'a Buffer or Uint8Array that is not empty, or a function that gives one', value);
}
