import type { BlockList } from 'node:net';
import type { AddressOptions } from '../../cm';
import { knownOptions } from '../../support';
import {
  type Handshake,
  type HandshakeRequest,
  type SharingOptions,
  TRANSPORT_OPTIONS,
  type TransportOptions,
} from '../../transport';
import { SOCKET_OPTIONS, type SocketOptions } from '../socket';

/** Options of `createServer`. */
export interface ServerOptions extends SocketOptions, TransportOptions {
  /** The reply that clients get as `peerHandshake`, or a function that sees their handshake and replies or refuses. */
  handshake?: Handshake | ((request: HandshakeRequest) => Handshake | void | Promise<Handshake | void>);
  /** How many handshakes may be under way, not counting silent clients. Further ones wait. The default is 64. */
  maxHandshakes?: number;
  /** Hands sockets over paused. */
  pauseOnConnect?: boolean;
  /** Addresses whose clients are turned away. */
  blockList?: BlockList;
}

export const SERVER_OPTIONS = [
  ...SOCKET_OPTIONS,
  ...TRANSPORT_OPTIONS,
  'handshake',
  'maxHandshakes',
  'pauseOnConnect',
  'blockList',
] as const;

/** Options of a server's `listen`. Without `host` it listens on every device. */
export interface ListenOptions extends AddressOptions, SharingOptions, Pick<TransportOptions, 'rdmaPort'> {
  /** Makes the host `::` leave IPv4 out. */
  ipv6Only?: boolean;
  /** How many requests may wait for their handshake to start, up to 1024. The default is 511. */
  backlog?: number;
  /** Closes the server. */
  signal?: AbortSignal;
}

/** The ways to say where to listen, as in `node:net`. */
export type ListenArguments =
  | [listener?: () => void]
  | [options: ListenOptions, listener?: () => void]
  | [port?: number | string, listener?: () => void]
  | [port?: number | string, hostOrBacklog?: string | number, listener?: () => void]
  | [port?: number | string, host?: string, backlog?: number, listener?: () => void];

export const LISTEN_OPTIONS = [
  'host',
  'port',
  'rdmaPort',
  'gid',
  'serviceId',
  'pkey',
  'backlog',
  'signal',
  'exclusive',
  'reusePort',
  'ipv6Only',
] as const;
/** `node:net` takes these, and they mean something only for a path. */
const PATH_OPTIONS = ['readableAll', 'writableAll'];

export function listenOptionsFrom(parameters: ListenArguments): ListenOptions {
  const [first, ...rest] = parameters.filter((each) => typeof each !== 'function');
  if (typeof first === 'object' && first !== null) return knownOptions(first, [...LISTEN_OPTIONS, ...PATH_OPTIONS]);
  const host = rest.find((each) => typeof each === 'string');
  return { port: first ?? undefined, host, backlog: rest.find((each) => typeof each === 'number') };
}
