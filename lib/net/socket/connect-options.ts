import type { DestinationOptions } from '../../cm';
import { optionsAmong, parseUnsigned } from '../../support';
import {
  DESTINATION_OPTIONS,
  FALLBACK_OPTIONS,
  type FallbackOptions,
  type Handshake,
  type OnReadOptions,
} from '../../transport';
import { LOOKUP_OPTIONS, type LookupOptions } from './lookup';
import { SOCKET_OPTIONS, type SocketOptions } from './socket-options';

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
