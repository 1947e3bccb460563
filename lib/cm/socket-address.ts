import { isIPv4 } from 'node:net';
import { endianness, networkInterfaces } from 'node:os';
import { MAX_UINT64, typeError } from '../support';
import { formatGid, ipv4Of, parseGid } from '../verbs';

/** An IP address and port, in the shape that `node:net` uses. */
export interface IpAddress {
  /** Which kind of address it is. */
  readonly family: 'IPv4' | 'IPv6';
  /** The address. */
  readonly address: string;
  /** The port. */
  readonly port: number;
}

/** A native InfiniBand address (AF_IB). */
export interface InfinibandAddress {
  /** Which kind of address it is. */
  readonly family: 'IB';
  /** The GID. */
  readonly address: string;
  /** The low 16 bits of the service ID. */
  readonly port: number;
  /** The partition. */
  readonly pkey: number;
  /** The service. */
  readonly serviceId: bigint;
}

/** One end of a connection. */
export type Address = IpAddress | InfinibandAddress;

const FAMILIES = { IPv4: 2, IPv6: 10, IB: 27 };
const SIZES = { IPv4: 16, IPv6: 28, IB: 48 };
/** The family and the scope are in the host's byte order; all else is big-endian. */
const LITTLE_ENDIAN = endianness() === 'LE';

export function ipAddress(address: string, port: number): IpAddress {
  const [bare, zone] = address.split('%');
  const normal = formatGid(parseGid('host', bare));
  const ipv4 = isIPv4(bare) ? bare : ipv4Of(normal);
  return ipv4
    ? { family: 'IPv4', address: ipv4, port }
    : { family: 'IPv6', address: zone ? `${normal}%${zone}` : normal, port };
}

export function infinibandAddress(gid: string, pkey: number, serviceId: bigint): InfinibandAddress {
  return { family: 'IB', address: gid, port: Number(serviceId & 0xffffn), pkey, serviceId };
}

function scopeOf(address: string): number {
  const zone = address.split('%')[1];
  if (zone === undefined || /^\d+$/.test(zone)) return Number(zone ?? 0);
  const scope = networkInterfaces()[zone]?.find(({ scopeid }) => scopeid)?.scopeid;
  if (scope === undefined)
    throw typeError('the zone of an address', 'an interface that has a link-local address', zone);
  return scope;
}

/** Writes a `sockaddr_in`, `sockaddr_in6` or `sockaddr_ib`. */
export function encodeAddress(address: Address): Buffer {
  const bytes = Buffer.alloc(SIZES[address.family]);
  const view = new DataView(bytes.buffer);
  const gid = parseGid('address', address.address);
  view.setUint16(0, FAMILIES[address.family], LITTLE_ENDIAN);
  view.setUint16(2, address.family === 'IB' ? address.pkey : address.port);
  if (address.family === 'IPv4') gid.copy(bytes, 4, 12);
  else gid.copy(bytes, 8);
  if (address.family === 'IPv6') view.setUint32(24, scopeOf(address.address), LITTLE_ENDIAN);
  if (address.family === 'IB') {
    view.setBigUint64(24, address.serviceId);
    view.setBigUint64(32, MAX_UINT64);
  }
  return bytes;
}

export function decodeAddress(bytes: Buffer): Address {
  const family = new DataView(bytes.buffer, bytes.byteOffset).getUint16(0, LITTLE_ENDIAN);
  const gid = formatGid(bytes.subarray(8, 24));
  if (family === FAMILIES.IB) return infinibandAddress(gid, bytes.readUInt16BE(2), bytes.readBigUInt64BE(24));
  return ipAddress(family === FAMILIES.IPv6 ? gid : bytes.subarray(4, 8).join('.'), bytes.readUInt16BE(2));
}

export function formatAddress(address: Address): string {
  if (address.family === 'IB') return `service 0x${address.serviceId.toString(16)} at ${address.address}`;
  return address.family === 'IPv6' ? `[${address.address}]:${address.port}` : `${address.address}:${address.port}`;
}
