import { isIPv4, isIPv6, SocketAddress } from 'node:net';
import { typeError } from '../../support';

export const GID_BYTES = 16;

/** Reads a GID written as any IPv6 or IPv4 address, or as 32 hexadecimal digits. */
export function parseGid(name: string, value: unknown): Buffer {
  const written = typeof value === 'string' ? value.trim().replace(/^\[(.*)\]$/, '$1') : '';
  const digits = /^(?:0x)?([\da-f]{32})$/i.exec(written);
  if (digits) return Buffer.from(digits[1], 'hex');
  const address = isIPv4(written) ? `::ffff:${written}` : written;
  if (!isIPv6(address)) throw typeError(name, 'a GID, written as an IPv6 or IPv4 address', value);

  // The URL parser leaves only hexadecimal groups and at most one gap.
  const canonical = new URL(`http://[${address.split('%')[0]}]`).hostname.slice(1, -1);
  const [head, tail = []] = canonical.split('::').map((half) => half.split(':').filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill('0'), ...tail];
  return Buffer.from(groups.map((group) => group.padStart(4, '0')).join(''), 'hex');
}

/** Writes a GID as a short IPv6 address. */
export function formatGid(bytes: Uint8Array): string {
  const address = Buffer.from(bytes)
    .toString('hex')
    .replace(/(.{4})(?!$)/g, '$1:');
  return new SocketAddress({ address, family: 'ipv6' }).address;
}

export function normalizeGid(name: string, value: unknown): string {
  return formatGid(parseGid(name, value));
}

/** The IPv4 address inside a normalised GID, if it holds one. */
export function ipv4Of(gid: string): string | undefined {
  return /^::ffff:(\d+\.[\d.]+)$/.exec(gid)?.[1];
}
