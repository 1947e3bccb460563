import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { MAX_UINT64, parseUnsigned, rangeError, RdmaError, text, typeError } from '../support';
import { normalizeGid, parsePkey, type PkeyLike, unsupportedError } from '../verbs';
import { addressAdvice, localAddress, requireConnectionManager, survey } from './devices';
import { type Address, infinibandAddress, type InfinibandAddress, ipAddress, type IpAddress } from './socket-address';

/** Where to connect or listen: by `host` and `port`, or on InfiniBand by `gid` and `serviceId`. */
export interface AddressOptions {
  /** A name or an IP address. `localhost` stands for the first address of a local RDMA device. */
  host?: string;
  /** The port. For a listener, 0 picks one. */
  port?: number | string;
  /** For native InfiniBand addressing, which has room for 92 bytes of private data: the port's GID. */
  gid?: string;
  /** For native InfiniBand addressing: the service. */
  serviceId?: bigint | number | string;
  /** For native InfiniBand addressing: the partition. The default is 0xffff. */
  pkey?: PkeyLike;
}

export const ADDRESS_OPTIONS = ['host', 'port', 'gid', 'serviceId', 'pkey'];
/** The values of rdma_port_space. */
const PORT_SPACES = { tcp: 0x106, udp: 0x111, infiniband: 0x13f };

export function portSpaceOf(address: Address, datagram: boolean): number {
  if (datagram) return PORT_SPACES.udp;
  return address.family !== 'IB' || address.serviceId >> 16n === BigInt(PORT_SPACES.tcp)
    ? PORT_SPACES.tcp
    : PORT_SPACES.infiniband;
}

export function portFrom(name: string, value: unknown): number {
  return Number(parseUnsigned(name, value, 0xffff));
}

/** A port to connect to, which unlike one to listen on cannot be 0. */
export function remotePortFrom(value: unknown): number {
  const port = portFrom('port', value);
  if (port === 0) throw rangeError('port', 'from 1 to 65535', value);
  return port;
}

export function familyFrom(family: number | string = 0): number {
  const [, version] = /^\s*(?:ipv)?([046])\s*$/i.exec(String(family)) ?? [];
  if (version === undefined) throw typeError('family', '4, 6 or 0', family);
  return Number(version);
}

export function isLoopback({ address }: Address): boolean {
  return address === '::1' || address.startsWith('127.');
}

export function isWildcard({ address }: Address): boolean {
  return address === '::' || address === '0.0.0.0';
}

/** The address, if the options ask for native InfiniBand addressing. */
export function nativeAddressFrom(options: AddressOptions): InfinibandAddress | undefined {
  if ((options.gid ?? options.serviceId ?? options.pkey) === undefined) return undefined;
  if ((options.host ?? options.port) !== undefined) {
    throw typeError('host and port', 'absent with gid, serviceId or pkey', options.host ?? options.port);
  }
  const serviceId = parseUnsigned('serviceId', options.serviceId, MAX_UINT64);
  const address = infinibandAddress(
    normalizeGid('gid', options.gid ?? '::'),
    parsePkey(options.pkey ?? 0xffff),
    serviceId,
  );
  const linkLayers = survey(({ transport, ports }) =>
    transport === 'other' ? [] : ports.map((port) => port.linkLayer),
  );
  if (!linkLayers.includes('infiniband')) {
    requireConnectionManager();
    const message =
      'Native InfiniBand addressing (AF_IB) needs an InfiniBand port, and cannot work on RoCE or iWARP. Use host and port.';
    throw unsupportedError('infinibandAddressing', message);
  }
  return address;
}

/** Gives at least one IP address for a name or an address. */
export type Resolver = (host: string) => Promise<string[]>;

/** A host as people write it, in the form that resolvers take. */
export function hostFrom(name: string, host: unknown): string {
  return text(name, host).replace(/^\[(.*)\]$/, '$1');
}

/** As in `node:net`, the family chooses among the addresses of a name, and says nothing about one that is written out. */
export async function lookUpHost(
  name: string,
  host: unknown,
  port: number,
  { resolver, family = 0 }: { resolver?: Resolver; family?: number } = {},
): Promise<IpAddress[]> {
  const written = hostFrom(name, host);
  if (resolver !== undefined) return (await resolver(written)).map((address) => ipAddress(address, port));
  if (isIP(written)) return [ipAddress(written, port)];
  if (written.toLowerCase() === 'localhost') return [ipAddress('127.0.0.1', port)];
  return (await lookup(written, { all: true, family })).map(({ address }) => ipAddress(address, port));
}

/** rdma_cm cannot connect through the loopback addresses, so an address of a local device stands in for them. */
export function localStandIn({ port }: IpAddress, code: 'ERR_RDMA_NO_ROUTE' | 'EADDRNOTAVAIL'): IpAddress {
  const local = localAddress();
  if (local !== undefined) return ipAddress(local, port);
  requireConnectionManager();
  throw new RdmaError(
    code,
    `localhost stands for the address of an RDMA device, and there is none. ${addressAdvice()}`,
  );
}

/** The peer as the caller named it, for messages. */
export function nameOf({ gid, host }: AddressOptions): string {
  return text(gid === undefined ? 'host' : 'gid', gid ?? host ?? 'localhost');
}

/** Where to go by IP, with each part checked and in its plain form. */
export interface IpDestination {
  host: string;
  port: number;
  family: number;
  localAddress: string | undefined;
}

/** Every layer reads a destination with this, so that it means the same in each, and on both transports. */
export function ipDestinationFrom(given: { [Name in keyof IpDestination]?: string | number }): IpDestination {
  const { host, port, family, localAddress } = given;
  return {
    host: hostFrom('host', host ?? 'localhost'),
    port: remotePortFrom(port),
    family: familyFrom(family),
    localAddress: localAddress === undefined ? undefined : hostFrom('localAddress', localAddress),
  };
}
