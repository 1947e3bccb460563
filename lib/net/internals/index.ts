// All that touches Node's private fields. test/device/service-http.test.js runs it on Node 20, 22 and 24.
import type { Server } from 'node:net';
import { constants } from 'node:os';
import { type Duplex, PassThrough } from 'node:stream';
import { createSecureContext, TLSSocket } from 'node:tls';
import type { Address } from '../../cm';

/** What a wrapper's handle asks of a socket. */
export interface Handle {
  getsockname(out: object): number;
  getpeername(out: object): number;
  ref(): void;
  unref(): void;
  setNoDelay(noDelay: boolean): void;
  setKeepAlive(enable: boolean, seconds: number): void;
}

/** The method by which a socket gives its `Handle`. It is registered, so that two copies of the package agree. */
export const HANDLE = Symbol.for('rdma-verbs.handle');
const FORWARDED = ['getsockname', 'getpeername', 'ref', 'unref', 'setNoDelay', 'setKeepAlive'] as const;

export function reportAddress(address: Address | undefined, out: object): number {
  Object.assign(out, address);
  return address === undefined ? -constants.errno.ENOTCONN : 0;
}

type WrapperHandle = Record<symbol, { stream?: { [HANDLE]?: () => Handle } } | undefined>;

let forwarding = false;

/**
 * TLS and HTTP/2 wrap a foreign stream in a socket whose handle has no addresses and cannot be unreferenced, and the
 * stream is not told of its wrapper. So this adds getters to those handles' prototype, which find nothing for any
 * stream but ours.
 */
export function forwardThroughWrappers(): void {
  if (forwarding) return;
  forwarding = true;
  // An empty list spares reading the system's certificates.
  const sample = new TLSSocket(new PassThrough() as never, { secureContext: createSecureContext({ ca: [] }) });
  const handle = (sample as { _handle?: { _parent?: WrapperHandle } })._handle?._parent;
  const owner = Object.getOwnPropertySymbols(handle ?? {}).find(({ description }) => description === 'owner_symbol');
  sample.on('error', () => {}).destroy();
  // Bun and Deno wrap streams in other ways.
  if (owner === undefined) return;
  for (const name of FORWARDED) {
    Object.defineProperty(Object.getPrototypeOf(handle), name, {
      configurable: true,
      get(this: WrapperHandle) {
        return this[owner]?.stream?.[HANDLE]?.()[name];
      },
      set(value) {
        Object.defineProperty(this, name, { value, configurable: true, writable: true });
      },
    });
  }
}

/** What a server of Node's asks of whatever listens for it. */
export interface ListeningHandle extends Pick<Handle, 'getsockname' | 'ref' | 'unref'> {
  close(): void;
}

interface ServerInternals {
  _handle: ListeningHandle | null;
  _unref: boolean;
  _connections: number;
  _emitCloseIfDrained(): void;
  allowHalfOpen: boolean;
  pauseOnConnect: boolean;
  highWaterMark: number | undefined;
}

const internalsOf = (server: Server): ServerInternals => server as unknown as ServerInternals;

/** The options that the server was made with, and would give its sockets. */
export function socketOptionsOf(
  server: Server,
): Pick<ServerInternals, 'allowHalfOpen' | 'pauseOnConnect' | 'highWaterMark'> {
  const { allowHalfOpen, pauseOnConnect, highWaterMark } = internalsOf(server);
  return { allowHalfOpen: Boolean(allowHalfOpen), pauseOnConnect: Boolean(pauseOnConnect), highWaterMark };
}

/** From now on `listening`, `address`, `ref` and `close` are about this handle. */
export function listenThrough(server: Server, handle: ListeningHandle): void {
  internalsOf(server)._handle = handle;
  if (internalsOf(server)._unref) handle.unref();
}

/** Counts the socket as the server's, so that `close` waits for it, and emits `connection`. */
export function handOver(server: Server, socket: Duplex): void {
  const internals = internalsOf(server);
  internals._connections++;
  socket.once('close', () => {
    internals._connections--;
    internals._emitCloseIfDrained();
  });
  server.emit('connection', Object.assign(socket, { server }));
}
