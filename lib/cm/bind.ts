import { constants } from 'node:os';
import { addon } from '../binding';
import { integer, RdmaError } from '../support';
import { isWildcard } from './addressing';
import { addressAdvice, requireConnectionManager } from './devices';
import { zoneError } from './failures';
import { type Identifier, IdentifierOption } from './identifier';
import { type Address, encodeAddress, formatAddress, lacksZone } from './socket-address';

const FIRST_UNPRIVILEGED_PORT = 1024;

/** rdma_cm picks a port without asking TCP, whose ports iWARP shares, so its first pick may be taken. */
export const PORT_TRIES = 16;

export function typeOfServiceFrom(value: number | undefined): number | undefined {
  return value === undefined ? undefined : integer('typeOfService', value, 0, 255);
}

export function setTypeOfService(identifier: Identifier, value: number | undefined): void {
  if (value !== undefined) addon().setIdentifierOption(identifier.handle, IdentifierOption.TypeOfService, value);
}

/** After this throws, the identifier is good only for closing. */
export function bind(identifier: Identifier, address: Address): void {
  try {
    addon().bindAddress(identifier.handle, encodeAddress(address));
  } catch (error) {
    // rdma_cm says the same of an address that it does not have, and of a port that it would share with a wildcard.
    const taken =
      (error as RdmaError).code === 'EADDRNOTAVAIL' && (isWildcard(address) || hasAddress(identifier, address));
    throw taken ? inUseError(address, 'rdma_bind_addr') : explainBindFailure(error as RdmaError, address);
  }
}

function hasAddress(identifier: Identifier, address: Address): boolean {
  if (address.family === 'IB' || address.port === 0) return false;
  try {
    addon().bindAddress(identifier.handle, encodeAddress({ ...address, port: 0 }));
    return true;
  } catch {
    return false;
  }
}

function inUseError(address: Address, syscall: string | undefined): RdmaError {
  const message = `${formatAddress(address)} is in use. On iWARP, a TCP server on that port counts too.`;
  return new RdmaError('EADDRINUSE', message, { syscall, errno: -constants.errno.EADDRINUSE });
}

export function explainBindFailure(error: RdmaError, address: Address): Error {
  const { code, syscall, errno } = error;
  const explained = (newCode: RdmaError['code'], message: string): Error =>
    new RdmaError(newCode, `${formatAddress(address)} ${message}`, { syscall, errno });
  if (code === 'EADDRINUSE') return inUseError(address, syscall);
  if (code === 'EINVAL' && lacksZone(address)) return zoneError(address, syscall);
  if (code === 'EACCES' && address.port > 0 && address.port < FIRST_UNPRIVILEGED_PORT) {
    return explained(code, `needs root or CAP_NET_BIND_SERVICE. Use a port from ${FIRST_UNPRIVILEGED_PORT} up.`);
  }
  if (code !== 'ENODEV' && code !== 'EADDRNOTAVAIL') return error;
  requireConnectionManager();
  return explained('EADDRNOTAVAIL', `is not an address of an RDMA device. ${addressAdvice()}`);
}
