import { constants } from 'node:os';
import { RdmaError, systemError } from '../support';
import { interfaceOf, type Port } from '../verbs';
import { addressAdvice, requireConnectionManager } from './devices';
import { type ConnectionEvent, EventType } from './identifier';
import { type Address, formatAddress } from './socket-address';

// Each transport reports the same failure differently. This gives them one code each.

const { EADDRINUSE, ECONNREFUSED, ECONNRESET, EHOSTUNREACH, ETIMEDOUT } = constants.errno;
/** What iWARP says only once it dials, and the others when an address goes in mid-handshake. */
const NO_ROUTE = (['ENETUNREACH', 'ENETDOWN', 'EADDRNOTAVAIL', 'ENODEV'] as const).map((name) => constants.errno[name]);
/** From the failure that came closest to a server. Whatever is not listed stands in the gap. */
const CLOSENESS = ['ERR_RDMA_REJECTED', 'ECONNREFUSED', undefined, 'ETIMEDOUT', 'ERR_RDMA_NO_ROUTE'];

/** What fits in an Ethernet frame of 1,500 bytes. */
const STANDARD_MTU_BYTES = 1024;

/** InfiniBand's reasons for a refusal. */
const REASONS: Record<number, string | undefined> = {
  1: 'noQueuePair',
  2: 'noEndToEndContext',
  3: 'noResources',
  4: 'timeout',
  5: 'unsupported',
  6: 'invalidCommunicationId',
  7: 'invalidInstance',
  8: 'invalidServiceId',
  9: 'invalidTransportType',
  10: 'staleConnection',
  11: 'noReliableDatagramChannel',
  12: 'invalidGid',
  13: 'invalidLid',
  14: 'invalidServiceLevel',
  15: 'invalidTrafficClass',
  16: 'invalidHopLimit',
  17: 'invalidRate',
  18: 'invalidAlternateGid',
  19: 'invalidAlternateLid',
  20: 'invalidAlternateServiceLevel',
  21: 'invalidAlternateTrafficClass',
  22: 'invalidAlternateHopLimit',
  23: 'invalidAlternateRate',
  24: 'portAndManagerRedirect',
  25: 'portRedirect',
  26: 'invalidMtu',
  27: 'tooFewResponderResources',
  28: 'consumer',
  29: 'invalidReceiverNotReadyRetry',
  30: 'duplicateLocalId',
  31: 'invalidClassVersion',
  32: 'invalidFlowLabel',
  33: 'invalidAlternateFlowLabel',
  35: 'vendorOptionUnsupported',
};
/** A datagram lookup has its own, where "unsupported" means that nobody listens. */
const LOOKUP_REASONS: Record<number, string | undefined> = {
  1: 'invalidServiceId',
  2: 'consumer',
  3: 'noQueuePair',
  4: 'portRedirect',
  5: 'invalidClassVersion',
};

export function timeoutError(what: string): RdmaError {
  const message = `${what} timed out. Check that the peer is up and answering, and that no firewall drops RDMA traffic.`;
  return new RdmaError('ETIMEDOUT', message, { errno: -ETIMEDOUT });
}

export function resetError(message: string): RdmaError {
  return new RdmaError('ECONNRESET', message, { errno: -ECONNRESET });
}

export function zoneError({ address }: Address, syscall: string | undefined): RdmaError {
  const message = `${address} is link-local, so it needs a zone: write ${address}%INTERFACE. ${addressAdvice()}`;
  return new RdmaError('EINVAL', message, { syscall, errno: -constants.errno.EINVAL });
}

export function noRouteError(address: Address, syscall: string, errno: number): RdmaError {
  requireConnectionManager();
  const cause = systemError(syscall, errno);
  const message = `No RDMA device has a route to ${formatAddress(address)}. ${addressAdvice()}`;
  return new RdmaError('ERR_RDMA_NO_ROUTE', message, { syscall, errno: -errno, cause });
}

/** Why resolving an address or a route failed. */
export function resolutionError({ type, status }: ConnectionEvent, address: Address): RdmaError {
  if (status === -ETIMEDOUT) return timeoutError(`Finding ${formatAddress(address)}`);
  return noRouteError(
    address,
    type === EventType.AddressError ? 'rdma_resolve_addr' : 'rdma_resolve_route',
    Math.abs(status),
  );
}

type Answer = Pick<ConnectionEvent, 'type' | 'status' | 'privateData'>;

/** On InfiniBand and RoCE, a host that listens on the port but not on the address refuses just as a server can. */
function mayBeTheKernel({ type, status, privateData }: Answer): boolean {
  const reason = (type === EventType.Unreachable ? LOOKUP_REASONS : REASONS)[status];
  return reason === 'consumer' && privateData.every((byte) => byte === 0);
}

/** Returns the error if another of the host's addresses may do better, and throws it if the server itself has refused. */
export function unlessFinal(answer: Answer, address: Address): RdmaError {
  const error = connectError(answer, address);
  if (error.code === 'ERR_RDMA_REJECTED' && error.reason === 'consumer' && !mayBeTheKernel(answer)) throw error;
  return error;
}

/** The one failure to report for all of a host's addresses. */
export function mostTelling(failures: Error[]): Error {
  const distance = (error: Error): number => {
    const index = CLOSENESS.indexOf((error as RdmaError).code);
    return index < 0 ? CLOSENESS.indexOf(undefined) : index;
  };
  return failures.toSorted((first, second) => distance(first) - distance(second))[0];
}

/** A call of the handshake that fails at once has the causes that an event would have. */
export function callError(error: RdmaError, address: Address): Error {
  const { syscall, errno = 0, code } = error;
  if (!syscall?.startsWith('rdma_') || code === 'EACCES' || code === 'ENOMEM') return error;
  // Past the request, a call is invalid only because the peer has ended the handshake.
  const status = code === 'EINVAL' && syscall !== 'rdma_connect' ? 0 : errno;
  return connectError({ type: EventType.CallFailed, status, privateData: Buffer.alloc(0) }, address);
}

/** Why a request was not accepted. */
export function connectError({ type, status, privateData }: Answer, address: Address): RdmaError {
  const peer = formatAddress(address);
  let reason: string | undefined;
  if (status > 0) reason = (type === EventType.Unreachable ? LOOKUP_REASONS : REASONS)[status] ?? `reason${status}`;
  else if (type === EventType.Rejected && (status === -ECONNRESET || privateData.length > 0)) reason = 'consumer';

  if (reason === 'invalidServiceId' || (reason === undefined && status === -ECONNREFUSED)) {
    const message = `Nobody is listening at ${peer}. Check the port, and that the server listens on this address.`;
    return new RdmaError('ECONNREFUSED', message, { syscall: 'rdma_connect', errno: -ECONNREFUSED });
  }
  if (reason !== undefined) {
    const advice = mayBeTheKernel({ type, status, privateData })
      ? 'It gave no reason. Check that the server listens on this address, and not only on another of its host. Otherwise it refused, or has too many requests waiting.'
      : 'Its reason, if it gave one, is in privateData.';
    const message = `${peer} rejected the request (${reason}). ${advice}`;
    return new RdmaError('ERR_RDMA_REJECTED', message, { reason, privateData, privateDataPadded: status > 0 });
  }
  if (status === -ETIMEDOUT || status === -EHOSTUNREACH) return timeoutError(`Connecting to ${peer}`);
  if (NO_ROUTE.includes(-status)) return noRouteError(address, 'rdma_connect', -status);
  if (status === -EADDRINUSE) {
    const advice =
      'On iWARP, the local port must be free for TCP too. Change localPort, or without one widen net.ipv4.ip_local_port_range.';
    return systemError('rdma_connect', EADDRINUSE, advice);
  }
  if (status === 0 || status === -ECONNRESET) {
    return resetError(`${peer} closed the connection during the handshake.`);
  }
  return systemError('rdma_connect', -status, `The peer was ${peer}.`);
}

/** A RoCE connection takes the MTU of the side that dials, and nothing tells that side if its peer's is smaller. */
export function mtuAdvice(port: Port, connectionBytes: number): string {
  if (port.linkLayer !== 'ethernet') return '';
  const remedy = `Give ${interfaceOf(port) ?? "this side's interface"}, the peer's interface and every link between them the same MTU.`;
  if (connectionBytes > port.mtuBytes) {
    return ` The peer's RDMA MTU is ${connectionBytes} bytes and this side's only ${port.mtuBytes}, so larger messages fail. ${remedy}`;
  }
  if (connectionBytes <= STANDARD_MTU_BYTES) return '';
  return ` This side's RDMA MTU is ${connectionBytes} bytes: if only larger messages fail, the peer's is smaller. ${remedy}`;
}
