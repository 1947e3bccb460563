import { EventEmitter } from 'node:events';
import { type Address, portFrom } from '../../cm';
import { Deferred, inspectAs, integer, knownOptions, onAbort, optionalSignal, type Origin, text } from '../../support';
import {
  Acceptor,
  type Choice,
  gateFrom,
  type Handshake,
  hasPlainPort,
  isShared,
  type SharingOptions,
} from '../../transport';
import { drain } from '../session';
import { Admission, type PeerRequest } from './admission';
import { PEER_OPTIONS, type PeerOptions, settingsFrom } from './options';
import type { Peer } from './peer';
import type { ServerStats } from './stats';
import type { UnknownMethods } from './types';

const MAX_HANDSHAKES = 64;
const BACKLOG = 1024;

function checkSharing(options: SharingOptions, choice: Choice, port: number): void {
  const { transport } = choice;
  if (!isShared(options) || transport === 'rdma' || !hasPlainPort(choice, port)) return;
  throw new TypeError(
    `Workers cannot share a port with transport '${transport}', since TCP would spread one peer's lanes among them. Use setup: 'tcp' without rdmaPort, or transport 'rdma', or give each worker its own port and exclusive: true.`,
  );
}

/** Options of `listen`. */
export interface ListenOptions extends PeerOptions, SharingOptions {
  /** The address to listen on. By default it is every one, which is what clients with several rails need. */
  host?: string;
  /** The port. The default, 0, picks a free one. */
  port?: number | string;
  /** The reply that clients get as `peerHandshake`, or a function that sees their handshake and replies or refuses. */
  handshake?: Handshake | ((request: PeerRequest) => Handshake | void | Promise<Handshake | void>);
  /** With so many peers, further ones get `ECONNREFUSED`. The default is 4,096. */
  maxPeers?: number;
}

/** The events of a {@link Server}. None needs a listener. */
export interface ServerEvents<Remote = UnknownMethods> {
  /** A client has been admitted. None of its calls has run yet. */
  peer: [peer: Peer<Remote>];
  /** A handshake failed, and the server carries on. */
  handshakeError: [error: Error, peer: Address];
  /** It has stopped listening, and its last peer has closed. There is an error only if its device was removed. */
  close: [error: Error | undefined];
}

/** Serves calls, from `listen`. `Remote` is the type of its clients' `methods`. */
export class Server<Remote = UnknownMethods> extends EventEmitter<ServerEvents<Remote>> {
  #admission!: Admission;
  #acceptor!: Acceptor;
  #failure: Error | undefined = undefined;
  readonly #closed = new Deferred();
  readonly #origin: Origin;

  static {
    inspectAs(this, (server) => ({
      address: server.address(),
      peers: server.peers.length,
      closing: server.#admission.closing,
    }));
  }

  private constructor(origin: Origin) {
    super();
    this.#origin = origin;
  }

  /** @internal */
  static async listen<Remote>(options: ListenOptions): Promise<Server<Remote>> {
    const given = knownOptions(options, [
      ...PEER_OPTIONS,
      'host',
      'port',
      'handshake',
      'maxPeers',
      'exclusive',
      'reusePort',
    ]);
    const { host, port = 0, handshake, maxPeers = 4096, exclusive, reusePort } = given;
    const settings = settingsFrom(given);
    const gate = typeof handshake === 'function' ? handshake : gateFrom(handshake);
    const { origin, handshakeTimeout, choice } = settings;
    const where = { host: host === undefined ? undefined : text('host', host), port: portFrom('port', port) };
    checkSharing(given, choice, where.port);
    const server = new Server<Remote>(origin);
    const onPeer = (peer: Peer): void => server.#emitSoon('peer', peer as Peer<Remote>);
    const admission = new Admission(settings, gate, integer('maxPeers', maxPeers, 1), onPeer);
    server.#admission = admission;
    server.#acceptor = new Acceptor(
      { origin, handshakeTimeout, maxHandshakes: MAX_HANDSHAKES },
      {
        takeRequest: (request) => admission.takeLaneRequest(request),
        onApplicant: (applicant, handshake) => admission.takeApplicant(applicant, handshake),
        tcp: { onLink: (link, handshake) => admission.takeLink(link, handshake) },
        onHandshakeError: (error, client) => server.#emitSoon('handshakeError', error, client),
        onStop(error) {
          server.#failure = error;
          void server.close();
        },
      },
    );
    const tcp = { noDelay: true };
    await server.#acceptor.listen(choice, { ...where, exclusive, reusePort, backlog: BACKLOG, protocol: 'rpc', tcp });
    server.#acceptor.start();
    return server;
  }

  /** The peers that are connected. */
  get peers(): Peer<Remote>[] {
    return [...this.#admission.members.values()].flatMap(({ peer }) => (peer.closed ? [] : [peer as Peer<Remote>]));
  }

  /** What is under way with all its peers, and what has moved. */
  stats(): ServerStats {
    return this.#admission.stats();
  }

  /** Where it listens, with the port that was picked for 0. */
  address(): Address {
    return this.#acceptor.port.address;
  }

  /** Where it listens by RDMA, if it does. */
  rdmaAddress(): Address | null {
    return this.#acceptor.port.rdmaAddress ?? null;
  }

  /**
   * Takes no new peers or calls, and tells each peer. It closes each once what is under way has finished, or all of them
   * when `signal` fires. It resolves when their leases have ended.
   */
  async close(options: { signal?: AbortSignal } = {}): Promise<void> {
    const signal = optionalSignal(knownOptions(options, ['signal']).signal);
    const closeAll = (): void => this.peers.forEach((peer) => void peer.close());
    if (!this.#admission.closing) void this.#drain();
    if (signal?.aborted) closeAll();
    await this.#closed.promise.finally(onAbort(signal, closeAll));
  }

  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** It listens until the end, since a call that is under way may need a new lane. */
  async #drain(): Promise<void> {
    const sessions = [...this.#admission.members.values()].map(({ peer }) => peer.session);
    this.#admission.closing = true;
    this.#acceptor.port.withdraw();
    await Promise.all(sessions.flatMap((session) => [drain(session), session.released.promise]));
    await this.#acceptor.close();
    this.#closed.resolve();
    this.#emitSoon('close', this.#failure);
  }

  #emitSoon<Name extends keyof ServerEvents>(name: Name, ...values: ServerEvents<Remote>[Name]): void {
    this.#origin.emitSoon(this as EventEmitter, name, values);
  }
}

/** Starts a server. `Remote` is the type of its clients' `methods`, for calling them. */
export function listen<Remote = UnknownMethods>(options: ListenOptions = {}): Promise<Server<Remote>> {
  return Server.listen(options);
}
