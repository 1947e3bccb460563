import { isIPv4 } from 'node:net';
import { endianness, type NetworkInterfaceInfo } from 'node:os';
import { MAX_UINT64, typeError } from '../support';
import { addressesOf, type Device, formatGid, ipv4Of, isLinkLocal, parseGid, runningInterfaces } from '../verbs';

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
  if (isIPv4(address)) return { family: 'IPv4', address, port };
  const [bare, zone] = address.split('%');
  const normal = formatGid(parseGid('host', bare));
  const ipv4 = ipv4Of(normal);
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
  const scope = runningInterfaces()[zone]?.find(({ scopeid }) => scopeid)?.scopeid;
  if (scope === undefined)
    throw typeError('the zone of an address', 'an interface that has a link-local address', zone);
  return scope;
}

/** An interface that has lost its name or its link-local address is known by its number. */
function zoneOf(scope: number): string {
  const hasScope = ([, entries]: [string, NetworkInterfaceInfo[]?]): boolean =>
    entries?.some(({ scopeid }) => scopeid === scope) ?? false;
  return Object.entries(runningInterfaces()).find(hasScope)?.[0] ?? String(scope);
}

export function lacksZone({ family, address }: Address): boolean {
  return family === 'IPv6' && isLinkLocal(address) && !address.includes('%');
}

/** Writes a `sockaddr_in`, `sockaddr_in6` or `sockaddr_ib`. */
export function encodeAddress(address: Address): Buffer {
  const bytes = Buffer.alloc(SIZES[address.family]);
  const view = new DataView(bytes.buffer);
  view.setUint16(0, FAMILIES[address.family], LITTLE_ENDIAN);
  view.setUint16(2, address.family === 'IB' ? address.pkey : address.port);
  if (address.family === 'IPv4') bytes.set(address.address.split('.').map(Number), 4);
  else parseGid('address', address.address).copy(bytes, 8);
  if (address.family === 'IPv6') view.setUint32(24, scopeOf(address.address), LITTLE_ENDIAN);
  if (address.family === 'IB') {
    view.setBigUint64(24, address.serviceId);
    view.setBigUint64(32, MAX_UINT64);
  }
  return bytes;
}

export function decodeAddress(bytes: Buffer): Address {
  const family = LITTLE_ENDIAN ? bytes.readUInt16LE(0) : bytes.readUInt16BE(0);
  const port = bytes.readUInt16BE(2);
  if (family !== FAMILIES.IB && family !== FAMILIES.IPv6) {
    return { family: 'IPv4', address: `${bytes[4]}.${bytes[5]}.${bytes[6]}.${bytes[7]}`, port };
  }
  const gid = formatGid(bytes.subarray(8, 24));
  if (family === FAMILIES.IB) return infinibandAddress(gid, port, bytes.readBigUInt64BE(24));
  const scope = LITTLE_ENDIAN ? bytes.readUInt32LE(24) : bytes.readUInt32BE(24);
  return ipAddress(scope !== 0 && isLinkLocal(gid) ? `${gid}%${zoneOf(scope)}` : gid, port);
}

/** Both ends of a request or connection. On the side that listens, only iWARP tells their zone. */
export function decodeEnds(ends: { local: Buffer; remote: Buffer }, device: Device): [local: Address, remote: Address] {
  const [local, remote] = [decodeAddress(ends.local), decodeAddress(ends.remote)];
  if (!lacksZone(local) && !lacksZone(remote)) return [local, remote];
  const own = local.address.split('%')[0];
  const zone =
    device.ports.flatMap(({ gids }) => gids).find(({ gid }) => gid === own)?.networkInterface ??
    addressesOf(device)
      .find((address) => address.startsWith(`${own}%`))
      ?.split('%')[1];
  const zoned = (end: Address): Address =>
    zone && lacksZone(end) ? ipAddress(`${end.address}%${zone}`, end.port) : end;
  return [zoned(local), zoned(remote)];
}

export function formatAddress(address: Address): string {
  if (address.family === 'IB') return `service 0x${address.serviceId.toString(16)} at ${address.address}`;
  return address.family === 'IPv6' ? `[${address.address}]:${address.port}` : `${address.address}:${address.port}`;
}
