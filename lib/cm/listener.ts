import { addon } from '../binding';
import {
  abortError,
  clearInterval,
  clearTimeout,
  inspectAs,
  integer,
  knownOptions,
  onAbort,
  positiveDuration,
  type RdmaError,
  setInterval,
  setTimeout,
} from '../support';
import { EventResource, type Lifetime } from '../verbs';
import {
  ADDRESS_OPTIONS,
  type AddressOptions,
  isLoopback,
  isWildcard,
  localStandIn,
  lookUpHost,
  nativeAddressFrom,
  portFrom,
  portSpaceOf,
} from './addressing';
import { bind, explainBindFailure, PORT_TRIES, setTypeOfService, typeOfServiceFrom } from './bind';
import { keptDevice, localAddress, requireConnectionManager } from './devices';
import { type ConnectionEvent, EventType, Identifier, IdentifierOption } from './identifier';
import { ConnectionRequest, type PendingRequest, turnAway } from './request';
import { type Address, decodeAddress, formatAddress, ipAddress } from './socket-address';

/** Options of `listen`. Without `host` it listens on every device, over IPv4 and IPv6. */
export interface ListenOptions extends AddressOptions {
  /** How many requests may wait for an answer, up to 1024. More are refused. The default is 511. */
  backlog?: number;
  /** Milliseconds after which a request with no answer is refused. The default is 30 seconds. */
  requestTimeout?: number;
  /** The IP type of service of its connections, 0 to 255. */
  typeOfService?: number;
}

/** The events of a {@link Listener}. */
export interface ListenerEvents {
  /** It has stopped listening. There is an error only if its device was removed. */
  close: [error: Error | undefined];
}

interface Settings {
  backlog: number;
  requestTimeout: number;
  /** For `localhost`: it listens on a device's address, but must serve only this machine. */
  localOnly: boolean;
  datagram: boolean;
  typeOfService: number | undefined;
}

/** What only the layers above ask of a listener. */
interface Extras {
  ipv6Only?: boolean;
  /** Frees the port at once, also while the listener is still being made. */
  closing?: AbortSignal;
}

type MakeRequest<Request> = (identifier: Identifier, event: ConnectionEvent) => Request;

const DEFAULT_BACKLOG = 511;
const MAX_BACKLOG = 1024;
const DEFAULT_REQUEST_TIMEOUT = 30_000;
/** Only RoCE has an event for a change of address, and no device has one for another's. */
const LOCALHOST_INTERVAL = 1000;

/** Gives requests to `for await`. Leaving the loop does not close it; closing it ends the loop. */
export class Listener<Request extends PendingRequest = ConnectionRequest>
  extends EventResource<ListenerEvents>
  implements AsyncIterable<Request>
{
  /** @internal */
  readonly lifetime: Lifetime;
  /**
   * Sees each request first, however many wait, and says whether it has answered it.
   * @internal
   */
  screen: (request: Request) => boolean = () => false;
  private readonly identifiers: Identifier[];
  private readonly settings: Settings;
  private readonly makeRequest: MakeRequest<Request>;
  private readonly bound: Address;
  /** Where it also listens, since `localhost` has come to stand for another address. */
  private moved: { address: Address; identifier: Identifier } | undefined;
  private readonly localhostTimer: NodeJS.Timeout | undefined;
  private readonly undelivered = new Set<Request>();
  private readonly takers: (() => void)[] = [];
  private unanswered = 0;
  private failure: Error | undefined;

  static {
    inspectAs(this, (listener) => ({ address: formatAddress(listener.address()), closed: listener.closed }));
  }

  /** @internal */
  constructor(identifiers: Identifier[], settings: Settings, makeRequest: MakeRequest<Request>) {
    super();
    this.identifiers = identifiers;
    this.settings = settings;
    this.makeRequest = makeRequest;
    this.lifetime = identifiers[0].lifetime;
    this.bound = decodeAddress(identifiers[0].query().local);
    identifiers[0].onClosed = (reason) => this.onClosed(reason);
    for (const identifier of identifiers) this.serve(identifier);
    if (settings.localOnly) this.localhostTimer = setInterval(() => this.followLocalhost(), LOCALHOST_INTERVAL).unref();
    this.ref();
  }

  /** Where it listens, with the port that was picked for 0. */
  address(): Address {
    return this.moved?.address ?? this.bound;
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    this.identifiers[0].keepAlive(true);
    return this;
  }

  /** Lets the process end although it is listening. */
  unref(): this {
    this.identifiers[0].keepAlive(false);
    return this;
  }

  /** Each request goes to one taker, which must accept or reject it. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Request, void> {
    while (!this.closed) {
      const [request] = this.undelivered;
      if (this.undelivered.delete(request)) yield request;
      else await new Promise<void>((resolve) => this.takers.push(resolve));
    }
    if (this.failure !== undefined) throw this.failure;
  }

  private serve(identifier: Identifier): void {
    identifier.listen((event) => event.type === EventType.Request && this.onRequest(event));
  }

  private followLocalhost(): void {
    try {
      const host = localAddress();
      if (host === undefined || (host === this.address().address && !this.moved?.identifier.lifetime.closed)) return;
      this.moved?.identifier.lifetime.close();
      this.moved = undefined;
      if (host === this.bound.address) return;
      const address = ipAddress(host, this.bound.port);
      const [identifier] = listenOn([address], this.settings);
      this.moved = { address, identifier };
      this.serve(identifier);
    } catch {
      // The address may not be ready, or its port not free, until the next look.
    }
  }

  private onRequest(event: ConnectionEvent): void {
    const { settings, makeRequest } = this;
    const identifier = new Identifier(event.request);
    if (this.unanswered >= settings.backlog) return turnAway(identifier);
    let request: Request;
    try {
      request = makeRequest(identifier, event);
    } catch (error) {
      // Such as having no descriptor left for the device. The listener must outlive that.
      process.emitWarning(`A connection request was refused: ${(error as Error).message}`, 'RdmaWarning');
      return turnAway(identifier);
    }
    if (settings.localOnly && request.remoteAddress.address !== request.localAddress.address) return request.reject();
    if (this.screen(request)) return;

    const timer = setTimeout(() => request.expire(), settings.requestTimeout).unref();
    this.unanswered++;
    request.onAnswered = () => {
      clearTimeout(timer);
      this.unanswered--;
      this.undelivered.delete(request);
    };
    this.undelivered.add(request);
    this.takers.shift()?.();
  }

  private onClosed(reason: Error | undefined): void {
    this.failure = reason;
    clearInterval(this.localhostTimer);
    this.moved?.identifier.lifetime.close();
    for (const { lifetime } of this.identifiers) lifetime.close();
    for (const request of this.undelivered) request.reject();
    for (const wake of this.takers.splice(0)) wake();
    this.emitSoon('close', reason);
  }
}

/** Listens on each address with the port of the first. */
function listenOn(addresses: Address[], { datagram, typeOfService }: Settings): Identifier[] {
  const identifiers: Identifier[] = [];
  for (const given of addresses) {
    const address =
      identifiers.length === 0 ? given : ipAddress(given.address, decodeAddress(identifiers[0].query().local).port);
    let identifier: Identifier | undefined;
    try {
      identifier = Identifier.create(portSpaceOf(address, datagram));
      setTypeOfService(identifier, typeOfService);
      addon().setIdentifierOption(identifier.handle, IdentifierOption.OneFamilyOnly, 1);
      bind(identifier, address);
      const { deviceKey } = identifier.query();
      if (datagram && deviceKey !== undefined) keptDevice(deviceKey).support.require('unreliableDatagram');
      addon().startListening(identifier.handle, MAX_BACKLOG);
      identifiers.push(identifier);
    } catch (error) {
      identifier?.lifetime.close();
      // A machine without IPv6 still has a wildcard.
      if (identifiers.length > 0 && (error as RdmaError).code !== 'EADDRINUSE') break;
      for (const { lifetime } of identifiers) lifetime.close();
      throw (error as RdmaError).syscall === 'rdma_listen' ? explainBindFailure(error as RdmaError, address) : error;
    }
  }
  return identifiers;
}

export async function createListener<Request extends PendingRequest>(
  options: ListenOptions,
  datagram: boolean,
  makeRequest: MakeRequest<Request>,
  { ipv6Only = false, closing }: Extras = {},
): Promise<Listener<Request>> {
  options = knownOptions(options, [...ADDRESS_OPTIONS, 'backlog', 'requestTimeout', 'typeOfService']);
  const backlog = integer('backlog', options.backlog ?? DEFAULT_BACKLOG, 1, MAX_BACKLOG);
  const requestTimeout = positiveDuration('requestTimeout', options.requestTimeout ?? DEFAULT_REQUEST_TIMEOUT);
  const typeOfService = typeOfServiceFrom(options.typeOfService);
  const wanted =
    nativeAddressFrom(options) ??
    (await lookUpHost('host', options.host ?? '::', portFrom('port', options.port ?? 0)))[0];
  if (closing?.aborted) throw abortError(closing);
  const localOnly = wanted.family !== 'IB' && isLoopback(wanted);
  const settings = { backlog, requestTimeout, localOnly, datagram, typeOfService };
  const addresses = [localOnly ? localStandIn(wanted, 'EADDRNOTAVAIL') : wanted];
  if (isWildcard(wanted)) requireConnectionManager();
  // Soft-iWARP does not serve both families from one identifier.
  if (wanted.family === 'IPv6' && wanted.address === '::' && !ipv6Only)
    addresses.unshift(ipAddress('0.0.0.0', wanted.port));

  for (let tries = wanted.port === 0 ? PORT_TRIES : 1; ; tries--) {
    try {
      const listener = new Listener(listenOn(addresses, settings), settings, makeRequest);
      if (closing === undefined) return listener;
      const stopListening = onAbort(closing, () => listener.close());
      return listener.once('close', stopListening);
    } catch (error) {
      if (tries === 1 || (error as RdmaError).code !== 'EADDRINUSE') throw error;
    }
  }
}

/** Listens for requests to connect. */
export function listen(options: ListenOptions = {}): Promise<Listener> {
  return listenWith({}, options);
}

export function listenWith(extras: Extras, options: ListenOptions): Promise<Listener> {
  return createListener(options, false, (identifier, event) => new ConnectionRequest(identifier, event, false), extras);
}
