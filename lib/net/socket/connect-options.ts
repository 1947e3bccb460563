import { types } from 'node:util';
import type { DestinationOptions } from '../../cm';
import { object, optionsAmong, parseUnsigned, typeError } from '../../support';
import { DESTINATION_OPTIONS, type Handshake, SOCKET_OPTIONS, type SocketOptions } from '../handshake';
import { FALLBACK_OPTIONS, type FallbackOptions } from '../transport';
import { LOOKUP_OPTIONS, type LookupOptions } from './lookup';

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

/** Options of `connect`. It ignores others, unless they differ from one of these by case or by one letter. */
export interface ConnectOptions extends SocketOptions, DestinationOptions, FallbackOptions, LookupOptions {
  /** What the server gets as `peerHandshake`. */
  handshake?: Handshake;
  /** As in `node:net`: milliseconds of inactivity until a `timeout` event. `handshakeTimeout` limits connecting. */
  timeout?: number;
  /** Spares a new buffer for each chunk. */
  onread?: OnReadOptions;
  /** Destroys the socket. */
  signal?: AbortSignal;
}

/** The ways to say where to connect, as in `node:net`. */
export type ConnectArguments =
  | [options: ConnectOptions, listener?: () => void]
  | [port: number | string, listener?: () => void]
  | [port: number | string, host?: string, listener?: () => void];

const CONNECT_OPTIONS = [
  ...SOCKET_OPTIONS,
  ...DESTINATION_OPTIONS,
  ...FALLBACK_OPTIONS,
  ...LOOKUP_OPTIONS,
  'handshake',
  'timeout',
  'onread',
  'signal',
] as const;
/** TLS has this one, which is a letter away from `pkey`. */
const FOREIGN_OPTIONS = ['key'];

export function connectOptionsFrom([first, second]: ConnectArguments): ConnectOptions {
  const options =
    typeof first === 'object'
      ? optionsAmong(first, CONNECT_OPTIONS, FOREIGN_OPTIONS)
      : { port: first, host: typeof second === 'function' ? undefined : second };
  if (!('serviceId' in options)) parseUnsigned('port', options.port, 0xffff);
  return options;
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
