import { type IpDestination, ipDestinationFrom } from '../../cm';
import {
  backOff,
  checkWaitOptions,
  flag,
  integer,
  knownOptions,
  typeError,
  WAIT_OPTIONS,
  type WaitOptions,
  withDeadline,
} from '../../support';
import {
  chooseTransport,
  type Handshake,
  handshakeFrom,
  choiceFrom,
  onAnyWorker,
  requireCm,
  type Ways,
} from '../../transport';
import { Limit, RefusedError } from '../protocol';
import { destinationsOf, type Route, type Session, SessionDialer, type SessionOwner, type Settings } from '../session';
import { PEER_OPTIONS, type PeerOptions, settingsFrom } from './options';
import { Peer } from './peer';
import type { UnknownMethods } from './types';

/** Where one rail goes. */
export interface RailAddress {
  /** The server's name or IP address. The default is `localhost`. */
  host?: string;
  /** The server's port. In `hosts`, the default is the `port` beside it. */
  port?: number | string;
  /** Uses only a name's addresses of IP version 4 or 6. The default, 0, is both. */
  family?: number | string;
  /** The local IP address to use, which chooses the device. */
  localAddress?: string;
}

/** Options of `connect`. Its `timeout` and `signal` are for the first connecting alone. */
export interface ConnectOptions extends PeerOptions, RailAddress, WaitOptions {
  /** Instead of `host`: 1 to 8 addresses of one server, each of which becomes a rail. Not with `setup: 'tcp'`, which finds them. */
  hosts?: readonly (string | RailAddress)[];
  /** How many queue pairs each rail has for the transfers of each side, 1 to 8. The default is 1. */
  lanes?: number;
  /** Up to 64 KiB that the server's `handshake` gets. */
  handshake?: Handshake;
  /** Dials again when the last rail has died or the server has closed, until `close` or a refusal. */
  reconnect?: boolean;
  /** With `'auto'`: milliseconds without an answer by RDMA until TCP is tried as well. The default is 1,000. */
  fallbackDelay?: number;
}

export const FIRST_RECONNECT_PAUSE = 50;

export const ADDRESS_OPTIONS = ['host', 'port', 'family', 'localAddress'];
/** Those that a pool takes too. */
export const CLIENT_OPTIONS = [
  ...PEER_OPTIONS,
  'port',
  'family',
  'localAddress',
  'lanes',
  'handshake',
  'fallbackDelay',
];
const CONNECT_OPTIONS = [...CLIENT_OPTIONS, ...WAIT_OPTIONS, 'host', 'hosts', 'reconnect'];

function targetsFrom({ hosts, host, port, family, localAddress }: ConnectOptions): IpDestination[] {
  if (hosts === undefined) return [ipDestinationFrom({ host, port, family, localAddress })];
  if (host !== undefined) throw typeError('host', 'left out when there is hosts', host);
  if (!Array.isArray(hosts)) throw typeError('hosts', 'an array', hosts);
  integer('the length of hosts', hosts.length, 1, Limit.Rails);
  return Array.from(hosts, (rail) => {
    const own = typeof rail === 'string' ? { host: rail } : knownOptions(rail, ADDRESS_OPTIONS);
    return ipDestinationFrom({ port, family, localAddress, ...own });
  });
}

/** Gives a client's peer its sessions. */
class Client implements SessionOwner {
  secret = '';
  private connected = false;

  constructor(
    readonly peer: Peer,
    readonly settings: Settings,
    readonly route: Route,
    private readonly reconnects: boolean,
  ) {}

  /** A transport has won only once a session runs on it, so whatever fails before that can still lead to the other. */
  async open(signal: AbortSignal): Promise<void> {
    const { peer, settings, route } = this;
    const ways: Ways<void> = {
      connect: (transport, signal, progress) =>
        onAnyWorker(destinationsOf(route, transport, settings), signal, () =>
          new SessionDialer(this, transport).open(signal, progress),
        ),
      askByTcp: (signal) => new SessionDialer(this, 'tcp').ask(signal),
    };
    await chooseTransport(settings.choice, route.targets[0], ways, signal);
    if (peer.session.ended) throw peer.session.reason;
    this.connected = true;
  }

  onSessionStart(session: Session, peerHandshake: Buffer, remoteAddress: string): void {
    this.secret = session.terms.secret;
    this.peer.adopt(session, peerHandshake, remoteAddress);
  }

  onSessionEnd(error: Error | undefined): void {
    const { peer } = this;
    if (!this.connected) return;
    this.connected = false;
    if (this.reconnects && !peer.closed) void this.reconnect();
    else peer.finish(error, peer.session.reason);
  }

  private async reconnect(): Promise<void> {
    const { peer } = this;
    const signal = peer.lifetime;
    for (let failures = 0; ; failures++) {
      await peer.session.released.promise;
      if (signal.aborted) return;
      if (failures === 0) peer.emitSoon('disconnect', peer.session.reason as Error);
      await backOff(FIRST_RECONNECT_PAUSE, failures, signal);
      if (signal.aborted) return;
      try {
        await this.open(signal);
        return peer.emitSoon('reconnect');
      } catch (error) {
        if (error instanceof RefusedError) return peer.finish(error);
        if (signal.aborted) return;
        for (const rail of peer.session.rails.stats) rail.error = error as Error;
        peer.emitSoon('reconnectError', error as Error);
      }
    }
  }
}

export function routeFrom(options: ConnectOptions): Route {
  requireCm(choiceFrom(options), { hosts: options.hosts });
  return {
    targets: targetsFrom(options),
    lanes: integer('lanes', options.lanes ?? 1, 1, Limit.Lanes),
    handshake: handshakeFrom(options.handshake),
  };
}

export async function openPeer(
  settings: Settings,
  route: Route,
  reconnects: boolean,
  limit: WaitOptions,
): Promise<Peer> {
  const peer = new Peer(settings, true);
  const client = new Client(peer, settings, route, reconnects);
  try {
    await withDeadline(limit, 'Connecting', (signal) => client.open(signal));
  } catch (error) {
    // A handler may have met the peer already.
    if (peer.session !== undefined) peer.finish(error as Error);
    throw error;
  }
  return peer;
}

/** Connects to a server, and resolves once a rail is up and the others have had a moment. `Remote` is the type of its `methods`. */
export async function connect<Remote = UnknownMethods>(options: ConnectOptions): Promise<Peer<Remote>> {
  const given = knownOptions(options, CONNECT_OPTIONS);
  const [route, settings] = [routeFrom(given), settingsFrom(given)];
  checkWaitOptions(given);
  return (await openPeer(settings, route, flag('reconnect', given.reconnect), given)) as Peer<Remote>;
}
