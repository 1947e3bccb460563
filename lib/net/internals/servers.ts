import type { BlockList, Server } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Handle } from './handle';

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
  keepAlive: boolean;
  /** In seconds. */
  keepAliveInitialDelay: number;
  blockList?: BlockList;
}

type InheritedOptions = Pick<
  ServerInternals,
  'allowHalfOpen' | 'pauseOnConnect' | 'highWaterMark' | 'keepAliveInitialDelay'
>;

/** Before Node 21, a `maxConnections` of 0 meant that there is no limit. */
const ZERO_IS_A_LIMIT = parseInt(process.versions.node) >= 21;

const internalsOf = (server: Server): ServerInternals => server as unknown as ServerInternals;

/** The options that the server was made with, and would give its sockets. */
export function socketOptionsOf(server: Server): InheritedOptions {
  const { allowHalfOpen, pauseOnConnect, highWaterMark, keepAlive, keepAliveInitialDelay } = internalsOf(server);
  return {
    allowHalfOpen: Boolean(allowHalfOpen),
    pauseOnConnect: Boolean(pauseOnConnect),
    highWaterMark,
    keepAliveInitialDelay: keepAlive ? keepAliveInitialDelay * 1000 : 0,
  };
}

/** Node reads it for each client, so it can be replaced while the server listens. */
export function blockListOf(server: Server): BlockList | undefined {
  return internalsOf(server).blockList;
}

export function connectionLimitOf({ maxConnections }: Server): number | undefined {
  return (ZERO_IS_A_LIMIT ? maxConnections : maxConnections || undefined) ?? undefined;
}

/** From now on `listening`, `address`, `ref` and `close` are about this handle. */
export function listenThrough(server: Server, handle: ListeningHandle): void {
  internalsOf(server)._handle = handle;
  if (internalsOf(server)._unref) handle.unref();
}

/** Has `close` wait, as for one more connection, until the result is called. */
export function delayClose(server: Server): () => void {
  const internals = internalsOf(server);
  internals._connections++;
  return () => {
    internals._connections--;
    internals._emitCloseIfDrained();
  };
}

/** Counts the socket as the server's, and emits `connection`. */
export function handOver(server: Server, socket: Duplex): void {
  socket.once('close', delayClose(server));
  server.emit('connection', Object.assign(socket, { server }));
}
