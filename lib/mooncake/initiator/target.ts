import { ignore, RdmaError, socketError, unlessAborted } from '../../support';
import { railsWith, rankPairs } from '../../transport';
import { remoteCardFor } from '../cards';
import { ask, decodeDescriptor, type Descriptor, type Fields, type Place } from '../wire';
import { Connection } from './connection';
import type { Dialer, Route } from './dialer';
import { Directory } from './directory';
import type { Transfer } from './transfer';

const MAX_RAILS = 8;

/** Another engine. All segments that lead to it share this, since it keeps one connection for each of this side's cards. */
export class Target {
  /** How many segments have it. */
  users = 0;
  /** Its latest descriptor. */
  directory: Directory;
  /** Present while it is up. */
  private connection: Connection | undefined = undefined;
  private connecting: Promise<Connection> | undefined = undefined;
  /** The latest that was begun, even if it is not up. */
  private newest: Connection | undefined = undefined;
  /** The fetch that is under way, and the one that will start after it. */
  private fetching: Promise<unknown> = Promise.resolve();
  private nextFetch: Promise<Directory> | undefined = undefined;
  /** The last notification. They go one at a time, which keeps their order, and the target's limit on callers. */
  private notifying: Promise<unknown> = Promise.resolve();
  private readonly lifetime = new AbortController();

  constructor(
    private readonly dialer: Dialer,
    readonly key: string,
    private readonly place: Place,
    descriptor: Descriptor,
  ) {
    this.directory = new Directory(descriptor);
  }

  private get liveConnection(): Connection | undefined {
    return this.connection?.failure === undefined ? this.connection : undefined;
  }

  /** Without `isFresh` it fetches the descriptor first, since the engine may have other cards by now. */
  connect(isFresh: boolean): Promise<Connection> {
    const live = this.liveConnection;
    if (live !== undefined) return Promise.resolve(live);
    const dial = async (): Promise<Connection> => this.dialAll(isFresh ? this.directory : await this.refresh());
    this.connecting ??= dial().finally(() => (this.connecting = undefined));
    return this.connecting;
  }

  /** For a further segment, which must not start on the connection to an earlier life. */
  async reopen(): Promise<void> {
    await this.refresh();
    await this.liveConnection?.probe();
    await this.connect(true);
  }

  notify(fields: Fields, signal: AbortSignal): Promise<unknown> {
    const limit = { timeout: this.dialer.settings.handshakeTimeout, signal };
    const sent = this.notifying.then(() => ask(this.place, 'notify', fields, limit));
    this.notifying = sent.catch(ignore);
    return unlessAborted(sent, signal);
  }

  /** Gives a descriptor that was asked for after this call. */
  refresh(): Promise<Directory> {
    this.nextFetch ??= this.fetching.then(() => {
      const fetching = this.fetch();
      this.nextFetch = undefined;
      this.fetching = fetching.catch(ignore);
      return fetching;
    });
    return this.nextFetch;
  }

  start(transfer: Transfer): void {
    const connection = this.liveConnection;
    if (connection !== undefined && transfer.locate(connection.directory) === undefined) connection.start(transfer);
    else this.startLater(transfer).catch((error) => transfer.halt(error));
  }

  close(reason: Error): void {
    this.lifetime.abort(reason);
    this.newest?.end(reason);
  }

  private async startLater(transfer: Transfer): Promise<void> {
    const connection = await this.connect(false);
    // The target may have registered that memory since.
    if (!transfer.settled && transfer.locate(connection.directory) !== undefined) await this.refresh();
    if (transfer.settled) return;
    const failure = connection.failure ?? transfer.locate(connection.directory);
    if (failure !== undefined) throw failure;
    connection.start(transfer);
  }

  private async fetch(): Promise<Directory> {
    const limit = { timeout: this.dialer.settings.handshakeTimeout, signal: this.lifetime.signal };
    const descriptor = decodeDescriptor(await ask(this.place, 'descriptor', {}, limit));
    this.directory = new Directory(descriptor);
    const { newest } = this;
    if (newest === undefined) return this.directory;
    const identityOf = ({ name, devices }: Descriptor): string => JSON.stringify([name, devices]);
    if (identityOf(descriptor) === identityOf(newest.directory.descriptor)) newest.directory = this.directory;
    else
      newest.end(socketError('ECONNRESET', `${newest.directory.descriptor.name} has been replaced by another engine.`));
    return this.directory;
  }

  private routesTo({ name, devices }: Descriptor): Route[] {
    const { cards, domains } = this.dialer;
    const typical = (lid: number): (typeof cards)[number] =>
      cards.find(({ kind }) => (kind === 'roce') === (lid === 0)) ?? cards[0];
    const remotes = devices.map((device) => remoteCardFor(typical(device.lid), device.name, device));
    const pairs = rankPairs(cards, remotes, 0);
    if (pairs.length === 0) {
      const list = (named: { name: string }[]): string => named.map((each) => each.name).join(', ') || 'none';
      const message = `No card of ${name} can talk to one of this side's: they need the same kind, and the same InfiniBand subnet or family of address. This side has ${list(cards)}, and that ${list(devices)}.`;
      throw new RdmaError('ERR_RDMA_NO_ROUTE', message);
    }
    return railsWith(pairs[0], pairs, MAX_RAILS).map(({ local, localIndex, remoteIndex }) => {
      return {
        card: local,
        domain: domains[localIndex],
        place: this.place,
        targetName: name,
        device: devices[remoteIndex],
      };
    });
  }

  /** Resolves once one pair of cards is up. The others join when they are. */
  private async dialAll(directory: Directory): Promise<Connection> {
    this.lifetime.signal.throwIfAborted();
    const { descriptor } = directory;
    const routes = this.routesTo(descriptor);
    const connection = new Connection(directory, this.dialer.settings);
    this.newest = connection;
    const dials = routes.map(async (route) => {
      const bundle = await this.dialer.dial(route, () => this.refresh(), connection.lifetime.signal);
      // A pair that joins late must lead to the same life as those that are in use.
      await connection.probe();
      connection.add(bundle, route.domain, descriptor.devices.indexOf(route.device));
    });
    await Promise.any(dials).catch(({ errors }: AggregateError) => connection.end(errors[0]));
    if (connection.failure !== undefined) throw connection.failure;
    this.connection = connection;
    return connection;
  }
}
