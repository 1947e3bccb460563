import { isIPv4, isIPv6 } from 'node:net';
import { typeError } from '../../support';

export const GID_BYTES = 16;
const MAX_REMEMBERED = 1024;
const BYTES_WITH_COLONS = /^(?:(?:0x)?[\da-f]{1,2}\s*:\s*){15}(?:0x)?[\da-f]{1,2}$/i;

/** The same few GIDs come up for every connection, and the parsers are slow. */
function remembering(convert: (text: string) => string): (text: string) => string {
  const known = new Map<string, string>();
  return (text) => {
    let result = known.get(text);
    if (result === undefined) {
      if (known.size === MAX_REMEMBERED) known.clear();
      known.set(text, (result = convert(text)));
    }
    return result;
  };
}

/** Leaves only hexadecimal groups and at most one gap. */
const canonical = (address: string): string => new URL(`http://[${address}]`).hostname.slice(1, -1);

const digitsOf = remembering((address) => {
  const [head, tail = []] = canonical(address)
    .split('::')
    .map((half) => half.split(':').filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill('0'), ...tail];
  return groups.map((group) => group.padStart(4, '0')).join('');
});

/** As `inet_ntop` writes it. Node's SocketAddress does the same, but Bun's leaves the text as it is. */
const shortFormOf = remembering((digits) => {
  const short = canonical(digits.replace(/(.{4})(?!$)/g, '$1:'));
  const beforeIpv4 = /^(::(?:ffff:)?)\w+:\w+$/.exec(short)?.[1];
  return beforeIpv4 ? beforeIpv4 + Buffer.from(digits.slice(-8), 'hex').join('.') : short;
});

/** Reads a GID written as any IPv6 or IPv4 address, as 32 hexadecimal digits, or as 16 bytes with colons. */
export function parseGid(name: string, value: unknown): Buffer {
  const written = typeof value === 'string' ? value.trim().replace(/^\[(.*)\]$/, '$1') : '';
  const digits = /^(?:0x)?([\da-f]{32})$/i.exec(written);
  if (digits) return Buffer.from(digits[1], 'hex');
  if (BYTES_WITH_COLONS.test(written)) return Buffer.from(written.split(':').map((byte) => parseInt(byte, 16)));
  const address = isIPv4(written) ? `::ffff:${written}` : written;
  if (!isIPv6(address))
    throw typeError(name, 'a GID, written as an IPv6 or IPv4 address or as 16 hexadecimal bytes with colons', value);
  return Buffer.from(digitsOf(address.split('%')[0]), 'hex');
}

/** Writes a GID as a short IPv6 address. */
export function formatGid(bytes: Uint8Array): string {
  return shortFormOf(Buffer.from(bytes).toString('hex'));
}

export function normalizeGid(name: string, value: unknown): string {
  return formatGid(parseGid(name, value));
}

/** The IPv4 address inside a normalised GID, if it holds one. */
export function ipv4Of(gid: string): string | undefined {
  return /^::ffff:(\d+\.[\d.]+)$/.exec(gid)?.[1];
}

export function isLinkLocal(gid: string): boolean {
  return gid.startsWith('fe80:');
}

/** mlx5 fills the unused places of an InfiniBand table with the subnet's prefix and no GUID. */
export function isBarePrefix(gid: string): boolean {
  return parseGid('gid', gid).readBigUInt64BE(8) === 0n;
}
