import { once } from 'node:events';
import { type BlockList, Server as NodeServer, type Socket as TcpSocket } from 'node:net';
import { Server as TlsServer } from 'node:tls';
import {
  abortError,
  blockListFrom,
  diagnostics,
  knownOptions,
  onAbort,
  optionalSignal,
  pick,
  RdmaError,
  typeError,
} from '../../support';
import { endsOf, NO_STATS } from '../../transport';
import {
  blockListOf,
  connectionLimitOf,
  delayClose,
  handOver,
  listenThrough,
  replaceAddresses,
  reportAddress,
  socketOptionsOf,
} from '../internals';
import { LISTEN_OPTIONS, type ListenOptions, Server, SERVER_OPTIONS, type ServerOptions } from '../server';
import { type Settings, settingsFrom, Socket, type SocketStats } from '../socket';

/** Options of `serve`: those of `createServer` and of `listen`. */
export interface ServeOptions extends ServerOptions, ListenOptions {}

/** Blocks what the server's own list does, and what the given one does. */
function bothBlockLists(server: NodeServer, given: BlockList | undefined): BlockList {
  const isBlocked = blockListFrom(given);
  const check = (address: string, family?: 'ipv4' | 'ipv6'): boolean =>
    isBlocked(address) || Boolean(blockListOf(server)?.check(address, family));
  return { check } as BlockList;
}

/** The counts of a client that has stayed on TCP must not include its set-up. */
function discountEarlierBytes(socket: TcpSocket): void {
  const earlier = { bytesRead: socket.bytesRead - socket.readableLength, bytesWritten: socket.bytesWritten };
  for (const [name, count] of Object.entries(earlier)) {
    const get = (): number => Reflect.get(Object.getPrototypeOf(socket), name, socket) - count;
    Object.defineProperty(socket, name, { get, configurable: true });
  }
}

/** Listens on behalf of a server of Node's. */
class Front extends Server {
  private readonly tcpSettings: Settings & ServerOptions;

  constructor(
    private readonly server: NodeServer,
    options: ServerOptions,
  ) {
    super({ ...options, blockList: bothBlockLists(server, options.blockList) });
    this.tcpSettings = { ...options, ...settingsFrom(options) };
    Object.defineProperty(this, 'maxConnections', {
      get: () => connectionLimitOf(server),
      set: (limit) => (server.maxConnections = limit),
    });
    this.on('drop', (peer) => server.emit('drop', peer));
    this.on('connection', (socket) => {
      if (!server.listening) return void socket.destroy();
      handOver(server, socket);
      if (server instanceof TlsServer && socket instanceof Socket) socket.carryTls();
    });
  }

  override close(callback?: (error?: Error) => void): this {
    const wasListening = this.listening;
    super.close(callback);
    if (wasListening && this.server.listening) this.server.close();
    return this;
  }

  /** Clients on TCP keep Node's own socket, which HTTP and TLS read at less cost. */
  protected override wrapTcp(socket: TcpSocket): Socket {
    const { allowHalfOpen, noDelay, keepAlive, keepAliveInitialDelay } = this.tcpSettings;
    const stats = (): SocketStats => {
      const { bytesRead, bytesWritten } = socket;
      return { transport: 'tcp', device: undefined, bytesRead, bytesWritten, ...NO_STATS };
    };
    if (socket.bytesWritten > 0) discountEarlierBytes(socket);
    const { local, remote } = endsOf(socket);
    if (local.family !== socket.localFamily) replaceAddresses(socket, local, remote);
    socket.setNoDelay(noDelay).setKeepAlive(keepAlive, keepAliveInitialDelay);
    Object.assign(socket, { allowHalfOpen, transport: 'tcp', stats });
    socket.once('close', () => diagnostics.close.publish({ socket, error: socket.errored ?? undefined }));
    diagnostics.connect.publish({ socket, side: 'server' });
    return socket as unknown as Socket;
  }
}

/**
 * Makes a server of `node:http`, `https`, `http2`, `tls` or `net` listen on RDMA, in place of its own `listen`. Its
 * `address`, timeouts and `close` then work as on TCP. The result is the listener, for `stats` and `handshakeError`.
 */
export async function serve(server: NodeServer, options: ServeOptions = {}): Promise<Server> {
  if (!(server instanceof NodeServer)) {
    throw typeError('server', 'a server of node:http, https, http2, tls or net', server);
  }
  const { signal, ...given } = knownOptions(options, [...SERVER_OPTIONS, ...LISTEN_OPTIONS]);
  const front = new Front(server, { ...socketOptionsOf(server), ...pick(given, SERVER_OPTIONS) });
  const obstacle = (): Error | undefined => {
    if (signal?.aborted) return abortError(signal);
    const message =
      "The server is listening already. To take both TCP and RDMA, call only serve, with transport 'auto'.";
    return server.listening ? new RdmaError('ERR_SERVER_ALREADY_LISTEN', message) : undefined;
  };
  optionalSignal(signal);
  let error = obstacle();
  if (error === undefined) await once(front.listen(pick(given as ListenOptions, LISTEN_OPTIONS)), 'listening');
  error ??= obstacle();
  if (error !== undefined) {
    Server.prototype.close.call(front);
    throw error;
  }

  const stopListening = onAbort(signal, () => server.close());
  listenThrough(server, {
    getsockname: (out) => reportAddress(front.address() ?? undefined, out),
    ref: () => void front.ref(),
    unref: () => void front.unref(),
    close() {
      stopListening();
      if (front.listening) Server.prototype.close.call(front);
      // A process that ended at `close` would leave a shared port without an owner.
      void front.portPassing?.then(delayClose(server));
    },
  });
  front.on('error', (failure) => server.emit('error', failure));
  server.emit('listening');
  return front;
}
