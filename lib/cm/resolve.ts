import { getDefaultAutoSelectFamilyAttemptTimeout } from 'node:net';
import { addon, type NativePath } from '../binding';
import { located, MAX_DURATION, type RdmaError, typeError } from '../support';
import { ackTimeoutCodeOf, formatGid, mtuBytesOf, type Path, rateOf, timeOf } from '../verbs';
import {
  ADDRESS_OPTIONS,
  type AddressOptions,
  familyFrom,
  isLoopback,
  isWildcard,
  localStandIn,
  lookUpHost,
  nativeAddressFrom,
  portFrom,
  portSpaceOf,
  remotePortFrom,
  type Resolver,
} from './addressing';
import type { Attempt } from './attempt';
import { bind, PORT_TRIES, setTypeOfService, typeOfServiceFrom } from './bind';
import { mostTelling, noRouteError, resolutionError, zoneError } from './failures';
import { EventType, Identifier, IdentifierOption } from './identifier';
import { type Address, encodeAddress, formatAddress, lacksZone } from './socket-address';

/** Where to go, and from where. */
export interface DestinationOptions extends AddressOptions {
  /** Uses only a name's addresses of IP version 4 or 6. The default, 0, is both. */
  family?: number | string;
  /** The local IP address to use, which chooses the device. */
  localAddress?: string;
  /** The local port to use. */
  localPort?: number | string;
  /** The IP type of service, 0 to 255. It sets the traffic class on RoCE, and the QoS class on InfiniBand. */
  typeOfService?: number;
}

/** How the layers above want a host's addresses found and tried. */
export interface Search {
  resolver?: Resolver;
  /** Milliseconds that an address may be silent at first, before the next has its turn. The default is `node:net`'s. */
  attemptTimeout?: number;
}

/** Long enough for a neighbour to be asked twice. */
const NEIGHBOUR_TIMEOUT = 2000;

export const DESTINATION_OPTIONS = [...ADDRESS_OPTIONS, 'family', 'localAddress', 'localPort', 'typeOfService'];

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
  const port = remotePortFrom(options.port);
  const family = familyFrom(options.family);
  const found = await lookUpHost('host', options.host ?? 'localhost', port, { resolver, family });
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

/**
 * Tries each of the host's addresses in turn, until one has a route and takes the handshake. A silent one may only be
 * slow, so it gets another turn of twice the length after the others, and the last one left gets all the time there is.
 */
export async function tryEachAddress<Result>(
  attempt: Attempt,
  options: DestinationOptions & { ackTimeout?: number },
  datagram: boolean,
  handshake: Handshake<Result>,
  { resolver, attemptTimeout = getDefaultAutoSelectFamilyAttemptTimeout() }: Search = {},
): Promise<Result> {
  const typeOfService = typeOfServiceFrom(options.typeOfService);
  // The request carries it to the peer. On RoCE the kernel subtracts 1, so 0 cannot be given.
  const ackTimeout = options.ackTimeout === undefined ? undefined : ackTimeoutCodeOf(options.ackTimeout) || 31;
  const candidates = await attempt.wait(candidatesFor(options, resolver));
  const turns = candidates.map((candidate) => ({ ...candidate, waitLimit: attemptTimeout, portTries: PORT_TRIES }));
  const failures: Error[] = [];

  const tryOnce = async (identifier: Identifier, { destination, source }: Candidate): ReturnType<Handshake<Result>> => {
    const { handle } = identifier;
    setTypeOfService(identifier, typeOfService);
    if (ackTimeout !== undefined) addon().setIdentifierOption(handle, IdentifierOption.AckTimeout, ackTimeout);
    if (source !== undefined) bind(identifier, source);

    // Where a host has answered, a neighbour that does not exist must not hold that answer back for long.
    const hasAnswer = failures.some((failure) => (failure as RdmaError).code !== 'ERR_RDMA_NO_ROUTE');
    const neighbourTimeout = hasAnswer ? NEIGHBOUR_TIMEOUT : attempt.kernelTimeout;
    const step = (start: () => void): Promise<Error | undefined> =>
      resolveStep(attempt, identifier, destination, start);
    return (
      (await step(() => addon().resolveAddress(handle, undefined, encodeAddress(destination), neighbourTimeout))) ??
      (await step(() => addon().resolveRoute(handle, attempt.kernelTimeout))) ??
      (await handshake(identifier, destination).catch((error: Error): never => {
        throw located(error, destination);
      }))
    );
  };

  for (let turn = turns.shift(); turn !== undefined; turn = turns.shift()) {
    const { destination, source, waitLimit, portTries } = turn;
    if (lacksZone(destination) && !source?.address.includes('%')) {
      failures.push(zoneError(destination, 'rdma_resolve_addr'));
      continue;
    }
    const identifier = Identifier.create(portSpaceOf(destination, datagram));
    attempt.adopt(identifier);
    if (turns.length > 0) identifier.waitLimit = waitLimit;
    const outcome = await tryOnce(identifier, turn);
    if ('result' in outcome) return outcome.result;

    attempt.undo(located(outcome, destination));
    const mayTryAnotherPort = (outcome as RdmaError).code === 'EADDRINUSE' && !source?.port && portTries > 1;
    if (identifier.wasSilent) turns.push({ ...turn, waitLimit: Math.min(2 * waitLimit, MAX_DURATION) });
    else if (mayTryAnotherPort) turns.unshift({ ...turn, portTries: portTries - 1 });
    else failures.push(outcome);
  }
  throw mostTelling(failures);
}
