import { addon } from '../binding';
import { integer, knownOptions, positiveDuration, type RdmaError } from '../support';
import { EventResource, type Lifetime } from '../verbs';
import {
  ADDRESS_OPTIONS,
  type AddressOptions,
  isLoopback,
  localStandIn,
  lookUpHost,
  nativeAddressFrom,
  portFrom,
  portSpaceOf,
} from './addressing';
import { type ConnectionEvent, EventType, Identifier, IdentifierOption } from './identifier';
import { ConnectionRequest, type PendingRequest, turnAway } from './request';
import { bind, explainBindFailure, setTypeOfService } from './resolve';
import { type Address, decodeAddress, ipAddress } from './socket-address';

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
}

type MakeRequest<Request> = (identifier: Identifier, event: ConnectionEvent) => Request;

const DEFAULT_BACKLOG = 511;
const MAX_BACKLOG = 1024;
const DEFAULT_REQUEST_TIMEOUT = 30_000;
const PORT_TRIES = 8;

/** Gives requests to `for await`. Leaving the loop does not close it; closing it ends the loop. */
export class Listener<Request extends PendingRequest = ConnectionRequest>
  extends EventResource<ListenerEvents>
  implements AsyncIterable<Request>
{
  /** @internal */
  readonly lifetime: Lifetime;
  private readonly identifiers: Identifier[];
  private readonly bound: Address;
  private readonly undelivered = new Set<Request>();
  private readonly takers: (() => void)[] = [];
  private unanswered = 0;
  private failure: Error | undefined;

  /** @internal */
  constructor(identifiers: Identifier[], settings: Settings, makeRequest: MakeRequest<Request>) {
    super();
    this.identifiers = identifiers;
    this.lifetime = identifiers[0].lifetime;
    this.bound = decodeAddress(identifiers[0].query().local);
    identifiers[0].onClosed = (reason) => this.onClosed(reason);
    for (const identifier of identifiers) {
      identifier.listen((event) => event.type === EventType.Request && this.onRequest(event, settings, makeRequest));
    }
    this.ref();
  }

  /** Where it listens, with the port that was picked for 0. */
  address(): Address {
    return this.bound;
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

  private onRequest(event: ConnectionEvent, settings: Settings, makeRequest: MakeRequest<Request>): void {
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
    if (settings.localOnly && request.remoteAddress.address !== this.bound.address) return request.reject();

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
    for (const { lifetime } of this.identifiers) lifetime.close();
    for (const request of this.undelivered) request.reject();
    for (const wake of this.takers.splice(0)) wake();
    this.emitSoon('close', reason);
  }
}

/** Listens on each address with the port of the first. */
function listenOn(addresses: Address[], datagram: boolean, typeOfService?: number): Identifier[] {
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
): Promise<Listener<Request>> {
  knownOptions(options, [...ADDRESS_OPTIONS, 'backlog', 'requestTimeout', 'typeOfService']);
  const backlog = integer('backlog', options.backlog ?? DEFAULT_BACKLOG, 1, MAX_BACKLOG);
  const requestTimeout = positiveDuration('requestTimeout', options.requestTimeout ?? DEFAULT_REQUEST_TIMEOUT);
  const wanted =
    nativeAddressFrom(options) ??
    (await lookUpHost('host', options.host ?? '::', portFrom('port', options.port ?? 0)))[0];
  const localOnly = wanted.family !== 'IB' && isLoopback(wanted);
  const addresses = [localOnly ? localStandIn(wanted) : wanted];
  // Soft-iWARP does not serve both families from one identifier.
  if (wanted.family === 'IPv6' && wanted.address === '::') addresses.unshift(ipAddress('0.0.0.0', wanted.port));

  for (let tries = wanted.port === 0 ? PORT_TRIES : 1; ; tries--) {
    try {
      const identifiers = listenOn(addresses, datagram, options.typeOfService);
      return new Listener(identifiers, { backlog, requestTimeout, localOnly }, makeRequest);
    } catch (error) {
      // rdma_cm picks a port without asking TCP, whose ports iWARP shares.
      if (tries === 1 || (error as RdmaError).code !== 'EADDRINUSE') throw error;
    }
  }
}

/** Listens for requests to connect. */
export async function listen(options: ListenOptions = {}): Promise<Listener> {
  return createListener(options, false, (identifier, event) => new ConnectionRequest(identifier, event, false));
}
