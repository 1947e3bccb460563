import { type Handshake, handshakeFrom } from '../../net';
import { flag, integer, knownOptions, text, typeError } from '../../support';
import { Limit } from '../protocol';
import { Dialler, type Route, type Settings } from '../session';
import { RefusedError, type Target } from '../transport';
import { backOff, patiently, WAIT_OPTIONS, type WaitOptions } from '../waiting';
import { PEER_OPTIONS, type PeerOptions, portFrom, settingsFrom } from './options';
import { Peer } from './peer';
import type { UnknownMethods } from './types';

/** Where one rail goes. */
export interface RailAddress {
  /** The server's name or IP address. The default is `localhost`. */
  host?: string;
  /** The server's port. In `hosts`, the default is the `port` beside it. */
  port?: number | string;
  /** The local IP address to use, which chooses the device. */
  localAddress?: string;
}

/** Options of `connect`. Its `timeout` and `signal` are for the first connecting alone. */
export interface ConnectOptions extends PeerOptions, RailAddress, WaitOptions {
  /** Instead of `host`: 1 to 8 addresses of one server, each of which becomes a rail. */
  hosts?: readonly (string | RailAddress)[];
  /** How many queue pairs each rail has for transfers, 1 to 8. The default is 1. */
  lanes?: number;
  /** Up to 64 KiB that the server's `handshake` gets. */
  handshake?: Handshake;
  /** Dials again when the last rail has died or the server has closed, until `close` or a refusal. */
  reconnect?: boolean;
  /** With `'auto'`: milliseconds without an answer by RDMA until TCP is tried as well. The default is 1,000. */
  fallbackDelay?: number;
}

const ADDRESS_OPTIONS = ['host', 'port', 'localAddress'];
const CONNECT_OPTIONS = [
  ...PEER_OPTIONS,
  ...ADDRESS_OPTIONS,
  ...WAIT_OPTIONS,
  'hosts',
  'lanes',
  'handshake',
  'reconnect',
  'fallbackDelay',
];

function targetFrom({ host, port, localAddress }: RailAddress): Target {
  return {
    host: text('host', host ?? 'localhost'),
    port: portFrom(port),
    localAddress: localAddress === undefined ? undefined : text('localAddress', localAddress),
  };
}

function targetsFrom({ hosts, host, port, localAddress }: ConnectOptions): Target[] {
  if (hosts === undefined) return [targetFrom({ host, port, localAddress })];
  if (host !== undefined) throw typeError('host', 'left out when there is hosts', host);
  if (!Array.isArray(hosts)) throw typeError('hosts', 'an array', hosts);
  integer('the length of hosts', hosts.length, 1, Limit.Rails);
  return Array.from(hosts, (rail) =>
    targetFrom({
      port,
      localAddress,
      ...(typeof rail === 'string' ? { host: rail } : knownOptions(rail, ADDRESS_OPTIONS)),
    }),
  );
}

/** Gives a client's peer its sessions. */
class Client {
  /** That of the last session, which the server must end before it begins the next. */
  private secret = '';
  private connected = false;

  constructor(
    private readonly peer: Peer,
    private readonly settings: Settings,
    private readonly route: Route,
    private readonly reconnects: boolean,
  ) {}

  async open(signal: AbortSignal): Promise<void> {
    const { peer } = this;
    const dialler = new Dialler(this.settings, this.route);
    await dialler.open(peer, this.secret, signal, ({ session, welcome, remoteAddress }) => {
      this.secret = welcome.secret;
      session.onEnd = (error) => {
        dialler.stop();
        if (this.connected) this.onEnd(error);
      };
      peer.adopt(session, welcome.body, remoteAddress);
    });
    if (peer.session.ended) throw peer.session.reason;
    this.connected = true;
  }

  private onEnd(error: Error | undefined): void {
    const { peer } = this;
    this.connected = false;
    if (this.reconnects && !peer.closed) void this.reconnect();
    else peer.finish(error, peer.session.reason);
  }

  private async reconnect(): Promise<void> {
    const { peer } = this;
    const { signal } = peer.lifetime;
    for (let failures = 0; ; failures++) {
      await peer.session.released.promise;
      if (signal.aborted) return;
      if (failures === 0) peer.emitSoon('disconnect', peer.session.reason as Error);
      await backOff(failures, signal);
      if (signal.aborted) return;
      try {
        await this.open(signal);
        return peer.emitSoon('reconnect');
      } catch (error) {
        if (error instanceof RefusedError) return peer.finish(error);
      }
    }
  }
}

/** Connects to a server, and resolves once every rail has joined or failed. `Remote` is the type of its `methods`. */
export async function connect<Remote = UnknownMethods>(options: ConnectOptions): Promise<Peer<Remote>> {
  const given = knownOptions(options, CONNECT_OPTIONS);
  const route = {
    targets: targetsFrom(given),
    lanes: integer('lanes', given.lanes ?? 1, 1, Limit.LanesOfRail / 2),
    handshake: handshakeFrom(given.handshake),
  };
  const peer = new Peer();
  const client = new Client(peer, settingsFrom(given), route, flag('reconnect', given.reconnect));
  try {
    await patiently('Connecting', given, (signal) => client.open(signal));
  } catch (error) {
    // A handler may have met the peer already.
    if (peer.session !== undefined) peer.finish(error as Error);
    throw error;
  }
  return peer as Peer<Remote>;
}
