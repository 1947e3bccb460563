import type { NativeAddress } from '../../binding';
import { RdmaError } from '../../support';
import type { OpenDevice } from '../device';
import { formatGid, ipv4Of, isLinkLocal } from './gid';
import { portDownError, readPorts } from './port';

const SILENCE = ['ETIMEDOUT', 'EHOSTUNREACH'];
const NO_WAY = ['ENETUNREACH', 'ENETDOWN', 'EADDRNOTAVAIL', 'ENODEV', 'ENXIO'];
const NO_SOURCE = ['EINVAL', 'ENOENT', 'ENODATA'];

/** Whether the kernel has found no way to a peer, or no peer at the end of it. */
export const isRouteFailure = ({ code }: RdmaError): boolean => [...SILENCE, ...NO_WAY].includes(code);

const readable = (gid: string): string => ipv4Of(gid) ?? gid;

function causeOf(code: string, device: OpenDevice, address: NativeAddress): string | undefined {
  const port = readPorts(device)[address.port - 1];
  if (port === undefined) return `${device.name} has no port ${address.port}.`;
  if (port.state !== 'active') return portDownError(device.name, port).message;
  if (!address.global) {
    return port.needsRouteHeader ? `Port ${port.number} of ${device.name} needs a gid in the address.` : undefined;
  }
  const source = port.gids.find(({ index }) => index === address.gidIndex);
  if (source === undefined) {
    const table = port.gids.map(({ index, gid }) => `${index} (${readable(gid)})`).join(', ') || 'none';
    return `Port ${port.number} of ${device.name} has no GID ${address.gidIndex}. It has: ${table}.`;
  }
  const to = readable(formatGid(address.gid));
  const from = `${readable(source.gid)} on ${source.networkInterface ?? device.name}`;
  if (to.includes(':') !== readable(source.gid).includes(':')) {
    return `${to} cannot be reached from ${from}: one is IPv4, and the other IPv6. Choose another gidIndex.`;
  }
  if (SILENCE.includes(code)) {
    return `${to} did not answer when ${from} asked for its hardware address. Check that the peer, or the router to it, is up, and that its endpoint is not an old one.`;
  }
  if (!NO_WAY.includes(code)) return undefined;
  const advice = isLinkLocal(source.gid)
    ? 'Give both interfaces an IP address in one subnet.'
    : 'Check that the route to it goes through that interface.';
  return `There is no route to ${to} from ${from}. ${advice}`;
}

/** The kernel looks for the peer when it is given an address, and tells only a number when that fails. */
export function explainRouteFailure(error: unknown, device: OpenDevice, address: NativeAddress | undefined): unknown {
  if (address === undefined || !(error instanceof RdmaError)) return error;
  const { code, syscall, errno } = error;
  const message = [...SILENCE, ...NO_WAY, ...NO_SOURCE].includes(code) && causeOf(code, device, address);
  return message ? new RdmaError(code, message, { syscall, errno, cause: error }) : error;
}
