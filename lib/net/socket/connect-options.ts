import type { DestinationOptions } from '../../cm';
import { knownOptions } from '../../support';
import { DESTINATION_OPTIONS, type Handshake, SOCKET_OPTIONS, type SocketOptions } from '../handshake';

/** Options of `connect`. */
export interface ConnectOptions extends SocketOptions, DestinationOptions {
  /** What the server gets as `peerHandshake`. */
  handshake?: Handshake;
  /** As in `node:net`: milliseconds of inactivity until a `timeout` event. `handshakeTimeout` limits connecting. */
  timeout?: number;
  /** Destroys the socket. */
  signal?: AbortSignal;
}

/** The ways to say where to connect, as in `node:net`. */
export type ConnectArguments =
  | [options: ConnectOptions, listener?: () => void]
  | [port: number | string, listener?: () => void]
  | [port: number | string, host?: string, listener?: () => void];

const CONNECT_OPTIONS = [...SOCKET_OPTIONS, ...DESTINATION_OPTIONS, 'handshake', 'timeout', 'signal'] as const;

export function connectOptionsFrom([first, second]: ConnectArguments): ConnectOptions {
  if (typeof first === 'object') return knownOptions(first, CONNECT_OPTIONS);
  return { port: first, host: typeof second === 'function' ? undefined : second };
}
