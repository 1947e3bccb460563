import { addon, type NativePath } from '../binding';
import { located, rangeError, type RdmaError, typeError } from '../support';
import { ackTimeoutCodeOf, formatGid, mtuBytesOf, type Path, rateOf, timeOf } from '../verbs';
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
  type Resolver,
} from './addressing';
import type { Attempt } from './attempt';
import { bind, PORT_TRIES, setTypeOfService, typeOfServiceFrom } from './bind';
import { mostTelling, noRouteError, resolutionError, zoneError } from './failures';
import { EventType, Identifier, IdentifierOption } from './identifier';
import { type Address, encodeAddress, formatAddress, lacksZone } from './socket-address';

/** Where to go, and from where. */
export interface DestinationOptions extends AddressOptions {
  /** The local IP address to use, which chooses the device. */
  localAddress?: string;
  /** The local port to use. */
  localPort?: number | string;
  /** The IP type of service, 0 to 255. It sets the traffic class on RoCE, and the QoS class on InfiniBand. */
  typeOfService?: number;
}

/** Long enough for a neighbour to be asked twice. */
const NEIGHBOUR_TIMEOUT = 2000;

export const DESTINATION_OPTIONS = [...ADDRESS_OPTIONS, 'localAddress', 'localPort', 'typeOfService'];

export function routeOf(path: NativePath | undefined): Path | undefined {
  if (path === undefined) return undefined;
  const { sourceGid, destinationGid, mtu, rate, packetLifetime, ...rest } = path;
  return {
    sourceGid: formatGid(sourceGid),
    destinationGid: formatGid(destinationGid),
    ...rest,
    mtuBytes: mtuBytesOf(mtu),
    rateGigabitsPerSecond: rateOf(rate),
    packetLifetimeMilliseconds: timeOf(packetLifetime),
  };
}

function distinct(addresses: Address[]): Address[] {
  return [...new Map(addresses.map((address) => [formatAddress(address), address])).values()];
}

interface Candidate {
  destination: Address;
  source?: Address;
}

async function candidatesFor(options: DestinationOptions, resolver: Resolver | undefined): Promise<Candidate[]> {
  const native = nativeAddressFrom(options);
  if (native !== undefined) return [{ destination: native }];
  const port = portFrom('port', options.port);
  if (port === 0) throw rangeError('port', 'from 1 to 65535', options.port);
  const found = await lookUpHost('host', options.host ?? 'localhost', port, resolver);
  const destinations = distinct(
    found.map((address) =>
      isLoopback(address) || isWildcard(address) ? localStandIn(address, 'ERR_RDMA_NO_ROUTE') : address,
    ),
  );
  if ((options.localAddress ?? options.localPort) === undefined)
    return destinations.map((destination) => ({ destination }));

  const localPort = portFrom('localPort', options.localPort ?? 0);
  const local = await Promise.all(
    (options.localAddress === undefined ? ['0.0.0.0', '::'] : [options.localAddress]).map((host) =>
      lookUpHost('localAddress', host, localPort),
    ),
  );
  const sources = distinct(
    local.flat().map((address) => (isLoopback(address) ? localStandIn(address, 'EADDRNOTAVAIL') : address)),
  );
  const pairs = destinations.flatMap((destination) =>
    sources.filter(({ family }) => family === destination.family).map((source) => ({ destination, source })),
  );
  if (pairs.length === 0)
    throw typeError('localAddress', `of the host's family, ${destinations[0].family}`, options.localAddress);
  return pairs;
}

/** Starts a step whose outcome comes as an event. Gives the error if there is no way to the destination. */
export async function resolveStep(
  attempt: Attempt,
  identifier: Identifier,
  destination: Address,
  start: () => void,
): Promise<Error | undefined> {
  try {
    start();
  } catch (error) {
    const { syscall, errno, code } = error as RdmaError;
    if (!syscall?.startsWith('rdma_') || code === 'EACCES') throw error;
    return noRouteError(destination, syscall, -(errno as number));
  }
  const event = await attempt.wait(identifier.next());
  const resolved = event.type === EventType.AddressResolved || event.type === EventType.RouteResolved;
  return resolved ? undefined : resolutionError(event, destination);
}

/** Makes the handshake on a resolved route. It returns an error that another address may not have, and throws any other. */
export type Handshake<Result> = (identifier: Identifier, destination: Address) => Promise<{ result: Result } | Error>;

/** Tries each of the host's addresses in turn, until one has a route and takes the handshake. */
export async function tryEachAddress<Result>(
  attempt: Attempt,
  options: DestinationOptions & { ackTimeout?: number },
  datagram: boolean,
  handshake: Handshake<Result>,
  resolver?: Resolver,
): Promise<Result> {
  const typeOfService = typeOfServiceFrom(options.typeOfService);
  // The request carries it to the peer. On RoCE the kernel subtracts 1, so 0 cannot be given.
  const ackTimeout = options.ackTimeout === undefined ? undefined : ackTimeoutCodeOf(options.ackTimeout) || 31;
  const candidates = await attempt.wait(candidatesFor(options, resolver));

  const tryOnce = async ({ destination, source }: Candidate, isLast: boolean): ReturnType<Handshake<Result>> => {
    if (lacksZone(destination) && !source?.address.includes('%')) return zoneError(destination, 'rdma_resolve_addr');
    const identifier = Identifier.create(portSpaceOf(destination, datagram));
    attempt.adopt(identifier);
    const { handle } = identifier;
    setTypeOfService(identifier, typeOfService);
    if (ackTimeout !== undefined) addon().setIdentifierOption(handle, IdentifierOption.AckTimeout, ackTimeout);
    if (source !== undefined) bind(identifier, source);

    // An address that is silent must leave time for the others.
    const patience = isLast
      ? attempt.kernelTimeout
      : Math.min(Math.ceil(attempt.kernelTimeout / candidates.length), NEIGHBOUR_TIMEOUT);
    const step = (start: () => void): Promise<Error | undefined> =>
      resolveStep(attempt, identifier, destination, start);
    const outcome =
      (await step(() => addon().resolveAddress(handle, undefined, encodeAddress(destination), patience))) ??
      (await step(() => addon().resolveRoute(handle, attempt.kernelTimeout))) ??
      (await handshake(identifier, destination).catch((error: Error): never => {
        throw located(error, destination);
      }));
    if ('result' in outcome) return outcome;
    attempt.undo(located(outcome, destination));
    return outcome;
  };

  const failures: Error[] = [];
  for (const candidate of candidates) {
    for (let tries = candidate.source?.port ? 1 : PORT_TRIES; ; tries--) {
      const outcome = await tryOnce(candidate, candidate === candidates.at(-1));
      if ('result' in outcome) return outcome.result;
      if (tries > 1 && (outcome as RdmaError).code === 'EADDRINUSE') continue;
      failures.push(outcome);
      break;
    }
  }
  throw mostTelling(failures);
}
