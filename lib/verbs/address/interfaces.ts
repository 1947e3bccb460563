// Ties ports to this process's network interfaces. Each transport shows that link in its own way.
import { readFileSync } from 'node:fs';
import { constants, type NetworkInterfaceInfo, networkInterfaces } from 'node:os';
import { systemError } from '../../support';
import type { DeviceInfo } from '../device';
import { ipv4Of, isLinkLocal, normalizeGid, parseGid } from './gid';
import type { GidEntry, Port } from './port';

interface HostAddress extends Pick<NetworkInterfaceInfo, 'address' | 'mac'> {
  name: string;
  gid: string;
}

const MAC_BYTES = 6;
const GUID_BYTES = 8;
const IPOIB_ADDRESS_BYTES = 20;

/** The running interfaces of this network namespace. A sandbox that forbids netlink shows none. */
export function runningInterfaces(): NodeJS.Dict<NetworkInterfaceInfo[]> {
  try {
    return networkInterfaces();
  } catch (error) {
    const errno = Math.abs((error as { errno: number }).errno);
    const { EMFILE, ENFILE, ENOMEM } = constants.errno;
    if ([EMFILE, ENFILE, ENOMEM].includes(errno)) throw systemError('getifaddrs', errno);
    return {};
  }
}

function hostAddresses(): HostAddress[] {
  return Object.entries(runningInterfaces()).flatMap(([label, entries = []]) =>
    // An alias such as eth0:1 is no interface.
    entries.map(({ address, mac }) => ({ name: label.split(':')[0], address, mac, gid: normalizeGid('', address) })),
  );
}

export function interfaceAttribute(name: string, attribute: 'address' | 'mtu'): string | undefined {
  try {
    return readFileSync(`/sys/class/net/${name}/${attribute}`, 'utf8').trim();
  } catch {
    return undefined;
  }
}

/**
 * A RoCE table also lists the addresses of other network namespaces, with interface numbers that mean something else
 * here. So this goes by address, and leaves strangers without an interface.
 */
export function withOwnInterfaces(gids: GidEntry[]): GidEntry[] {
  const host = hostAddresses();
  const homes = gids.map(({ gid, networkInterface }) => {
    const names = host.filter((own) => own.gid === gid).map(({ name }) => name);
    return names.find((name) => name === networkInterface) ?? names[0];
  });
  return gids.map((entry, index) => {
    // An interface has its default GID even without that address.
    const isDefault =
      isLinkLocal(entry.gid) && (homes.some((name) => name === entry.networkInterface) || !homes.some(Boolean));
    return { ...entry, networkInterface: homes[index] ?? (isDefault ? entry.networkInterface : undefined) };
  });
}

const hexOf = (hardwareAddress = ''): string => hardwareAddress.replaceAll(':', '');

function addressesOnPort({ transport }: DeviceInfo, { linkLayer, gids }: Port, host: HostAddress[]): HostAddress[] {
  const bytes = gids.map(({ gid }) => parseGid('gid', gid));
  if (transport === 'iwarp') {
    // Its GID starts with the MAC address. Only newer kernels also name the interface.
    const named = host.filter(({ name }) => gids.some(({ networkInterface }) => networkInterface === name));
    return [
      ...named,
      ...host.filter(({ mac }) => bytes.some((gid) => gid.toString('hex', 0, MAC_BYTES) === hexOf(mac))),
    ];
  }
  if (linkLayer === 'ethernet') {
    return gids.flatMap((entry) =>
      host.filter(({ gid, name }) => gid === entry.gid && name === entry.networkInterface),
    );
  }
  // An IPoIB interface's hardware address ends in its port's GUID.
  return host.filter(({ name }) => {
    const address = hexOf(interfaceAttribute(name, 'address'));
    const isOurs = (gid: Buffer): boolean => address.endsWith(gid.subarray(-GUID_BYTES).toString('hex'));
    return address.length === 2 * IPOIB_ADDRESS_BYTES && bytes.some(isOurs);
  });
}

/** This process's IP addresses on a device's active ports: IPv4, then IPv6, then link-local ones with their zones. */
export function addressesOf(device: DeviceInfo & { readonly ports: readonly Port[] }, ports = device.ports): string[] {
  const host = hostAddresses();
  const found = ports.flatMap((port) => (port.state === 'active' ? addressesOnPort(device, port, host) : []));
  const rank = ({ gid }: HostAddress): number => (ipv4Of(gid) ? 0 : isLinkLocal(gid) ? 2 : 1);
  found.sort((first, second) => rank(first) - rank(second));
  return [...new Set(found.map(({ address, gid, name }) => (isLinkLocal(gid) ? `${address}%${name}` : address)))];
}
