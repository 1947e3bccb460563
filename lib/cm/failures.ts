import { constants } from 'node:os';
import { RdmaError, systemError } from '../support';
import { addressAdvice } from './devices';
import { type ConnectionEvent, EventType } from './identifier';
import { type Address, formatAddress } from './socket-address';

// Each transport reports the same failure differently. This gives them one code each.

const { ECONNREFUSED, ECONNRESET, EHOSTUNREACH, ETIMEDOUT } = constants.errno;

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

export function noRouteError(address: Address, syscall: string, errno: number): RdmaError {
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

/** Why a request was not accepted. */
export function connectError({ type, status, privateData }: ConnectionEvent, address: Address): RdmaError {
  const peer = formatAddress(address);
  let reason: string | undefined;
  if (status > 0) reason = (type === EventType.Unreachable ? LOOKUP_REASONS : REASONS)[status] ?? `reason${status}`;
  else if (type === EventType.Rejected && (status === -ECONNRESET || privateData.length > 0)) reason = 'consumer';

  if (reason === 'invalidServiceId' || (reason === undefined && status === -ECONNREFUSED)) {
    const message = `Nobody is listening at ${peer}. Check the port, and that the server listens on this address.`;
    return new RdmaError('ECONNREFUSED', message, { syscall: 'rdma_connect', errno: -ECONNREFUSED });
  }
  if (reason !== undefined) {
    const message = `${peer} rejected the request (${reason}). Its reason, if it gave one, is in privateData.`;
    return new RdmaError('ERR_RDMA_REJECTED', message, { reason, privateData, privateDataPadded: status > 0 });
  }
  if (status === -ETIMEDOUT || status === -EHOSTUNREACH) return timeoutError(`Connecting to ${peer}`);
  if (status === 0) return resetError(`${peer} closed the connection during the handshake.`);
  return systemError('rdma_connect', -status, `The peer was ${peer}.`);
}
