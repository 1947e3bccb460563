import { clampedDuration, flag, integer, keepAliveDelay } from '../../support';
import { MAX_WINDOW_BYTES, MIN_WINDOW_BYTES } from '../../transport';

/** What clients and servers both take for their sockets. */
export interface SocketOptions {
  /** Stays writable after the peer has ended. The default is false. */
  allowHalfOpen?: boolean;
  /** The high-water mark of both sides of the stream. */
  highWaterMark?: number;
  /** As in `node:net`, for TCP, but the default is true. Over RDMA, writes are never delayed. */
  noDelay?: boolean;
  /** Probes a silent peer. Unlike in `node:net`, the default is true. */
  keepAlive?: boolean;
  /** Milliseconds of silence before a probe. The default is 60 seconds, and the least is usually one. */
  keepAliveInitialDelay?: number;
  /** Milliseconds that a probe may take before the socket fails with `ETIMEDOUT`. The default is 10 seconds. */
  keepAliveTimeout?: number;
  /** Milliseconds for connecting and the handshake together. The default is 30 seconds. */
  handshakeTimeout?: number;
  /** Bytes under way in each direction, 4 KiB to 8 MiB. A socket pins twice this and 12 KiB. By default it is 8 KiB while idle, and grows while busy. */
  windowBytes?: number;
  /** The IP type of service, 0 to 255. */
  typeOfService?: number;
}

export const SOCKET_OPTIONS = [
  'allowHalfOpen',
  'highWaterMark',
  'noDelay',
  'keepAlive',
  'keepAliveInitialDelay',
  'keepAliveTimeout',
  'handshakeTimeout',
  'windowBytes',
  'typeOfService',
] as const;

type Unset = 'highWaterMark' | 'typeOfService' | 'windowBytes';
export type Settings = Required<Omit<SocketOptions, Unset>> & SocketOptions;

export function settingsFrom(options: SocketOptions): Settings {
  const { highWaterMark, typeOfService, windowBytes = null } = options;
  // As in node:net, 0 asks for the default.
  const time = (name: keyof SocketOptions, fallback: number): number =>
    clampedDuration(name, options[name] ?? 0) || fallback;
  const { keepAliveInitialDelay: delay } = options;
  return {
    allowHalfOpen: flag('allowHalfOpen', options.allowHalfOpen),
    highWaterMark: highWaterMark === undefined ? undefined : integer('highWaterMark', highWaterMark, 0),
    noDelay: Boolean(options.noDelay ?? true),
    keepAlive: flag('keepAlive', options.keepAlive, true),
    keepAliveInitialDelay:
      (typeof delay === 'number' ? keepAliveDelay(delay) : clampedDuration('keepAliveInitialDelay', delay ?? 0)) ||
      60_000,
    keepAliveTimeout: time('keepAliveTimeout', 10_000),
    handshakeTimeout: time('handshakeTimeout', 30_000),
    windowBytes:
      windowBytes === null ? undefined : integer('windowBytes', windowBytes, MIN_WINDOW_BYTES, MAX_WINDOW_BYTES),
    typeOfService: typeOfService === undefined ? undefined : integer('typeOfService', typeOfService, 0, 255),
  };
}
