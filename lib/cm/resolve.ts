import { addon, type NativePath } from '../binding';
import { integer, rangeError, RdmaError, typeError } from '../support';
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
} from './addressing';
import type { Attempt } from './attempt';
import { addressAdvice } from './devices';
import { noRouteError, resolutionError } from './failures';
import { EventType, Identifier, IdentifierOption } from './identifier';
import { type Address, encodeAddress, formatAddress } from './socket-address';

/** Where to go, and from where. */
export interface DestinationOptions extends AddressOptions {
  /** The local IP address to use, which chooses the device. */
  localAddress?: string;
  /** The local port to use. */
  localPort?: number | string;
  /** The IP type of service, 0 to 255. It sets the traffic class on RoCE, and the QoS class on InfiniBand. */
  typeOfService?: number;
}

export const DESTINATION_OPTIONS = [...ADDRESS_OPTIONS, 'localAddress', 'localPort', 'typeOfService'];

export function setTypeOfService(identifier: Identifier, value: number | undefined): void {
  if (value === undefined) return;
  addon().setIdentifierOption(
    identifier.handle,
    IdentifierOption.TypeOfService,
    integer('typeOfService', value, 0, 255),
  );
}

export function bind(identifier: Identifier, address: Address): void {
  try {
    addon().bindAddress(identifier.handle, encodeAddress(address));
  } catch (error) {
    throw explainBindFailure(error as RdmaError, address);
  }
}

export function explainBindFailure(error: RdmaError, address: Address): Error {
  const { code, syscall, errno } = error;
  const where = formatAddress(address);
  if (code === 'EADDRINUSE') {
    return new RdmaError(code, `${where} is in use. On iWARP, a TCP server on that port counts too.`, {
      syscall,
      errno,
    });
  }
  if (code !== 'ENODEV' && code !== 'EADDRNOTAVAIL') return error;
  return new RdmaError('EADDRNOTAVAIL', `${where} is not an address of an RDMA device. ${addressAdvice()}`, {
    syscall,
    errno,
  });
}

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

async function candidatesFor(options: DestinationOptions): Promise<{ destination: Address; source?: Address }[]> {
  const native = nativeAddressFrom(options);
  if (native !== undefined) return [{ destination: native }];
  const port = portFrom('port', options.port);
  if (port === 0) throw rangeError('port', 'from 1 to 65535', options.port);
  const found = await lookUpHost('host', options.host ?? 'localhost', port);
  const destinations = found.map((address) =>
    isLoopback(address) || isWildcard(address) ? localStandIn(address) : address,
  );
  if ((options.localAddress ?? options.localPort) === undefined)
    return destinations.map((destination) => ({ destination }));

  const localPort = portFrom('localPort', options.localPort ?? 0);
  const local = await Promise.all(
    (options.localAddress === undefined ? ['0.0.0.0', '::'] : [options.localAddress]).map((host) =>
      lookUpHost('localAddress', host, localPort),
    ),
  );
  const sources = local.flat().map((address) => (isLoopback(address) ? localStandIn(address) : address));
  const pairs = destinations.flatMap((destination) =>
    sources.filter(({ family }) => family === destination.family).map((source) => ({ destination, source })),
  );
  if (pairs.length === 0)
    throw typeError('localAddress', `of the host's family, ${destinations[0].family}`, options.localAddress);
  return pairs;
}

/** Starts a step whose outcome comes as an event. */
export async function resolveStep(
  attempt: Attempt,
  identifier: Identifier,
  destination: Address,
  start: () => void,
): Promise<void> {
  try {
    start();
  } catch (error) {
    const { syscall, errno } = error as RdmaError;
    throw syscall === undefined ? error : noRouteError(destination, syscall, -(errno as number));
  }
  const event = await attempt.wait(identifier.next());
  if (event.type !== EventType.AddressResolved && event.type !== EventType.RouteResolved)
    throw resolutionError(event, destination);
}

/** Finds the device and the route for the first of the host's addresses that has one. */
export async function resolveRoute(
  attempt: Attempt,
  options: DestinationOptions & { ackTimeout?: number },
  datagram: boolean,
): Promise<{ identifier: Identifier; destination: Address }> {
  let failure: unknown;
  for (const { destination, source } of await attempt.wait(candidatesFor(options))) {
    const identifier = Identifier.create(portSpaceOf(destination, datagram));
    attempt.adopt(identifier);
    const { handle } = identifier;
    setTypeOfService(identifier, options.typeOfService);
    if (options.ackTimeout !== undefined) {
      // The request carries it to the peer. On RoCE the kernel subtracts 1, so 0 cannot be given.
      addon().setIdentifierOption(handle, IdentifierOption.AckTimeout, ackTimeoutCodeOf(options.ackTimeout) || 31);
    }
    if (source !== undefined) bind(identifier, source);
    try {
      await resolveStep(attempt, identifier, destination, () =>
        addon().resolveAddress(handle, undefined, encodeAddress(destination), attempt.kernelTimeout),
      );
      await resolveStep(attempt, identifier, destination, () => addon().resolveRoute(handle, attempt.kernelTimeout));
      return { identifier, destination };
    } catch (error) {
      if ((error as RdmaError).code !== 'ERR_RDMA_NO_ROUTE') throw error;
      failure ??= error;
      attempt.finish(identifier);
    }
  }
  throw failure;
}
