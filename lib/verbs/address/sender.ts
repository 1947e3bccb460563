import type { PeerEndpoint } from './endpoint';
import { formatGid } from './gid';

/** Who sent a datagram. Give it to `send` as `to`, to reply. */
export interface Sender {
  /** The sender's queue pair. */
  readonly queuePairNumber: number;
  /** The Q_Key that the datagram came with. */
  readonly queueKey: number;
  /** The sender's LID; 0 on Ethernet. */
  readonly lid: number;
  /** The sender's GID, if the datagram carried a route header. */
  readonly gid?: string;
  /** The GID that it was sent to: one of this port's, or a group's. */
  readonly destinationGid?: string;
  /** The service level that it came on. */
  readonly serviceLevel: number;
}

/** Where a datagram can be sent. */
export type DatagramAddress = PeerEndpoint | Sender;

export const ROUTE_HEADER_BYTES = 40;

/** RoCE v2 over IPv4 puts the IP header in the last 20 bytes, and leaves the first 20 undefined. */
function isIpv4Header(header: Buffer): boolean {
  if (header[0] >> 4 !== 6) return true;
  let sum = 0;
  for (let at = 20; at < ROUTE_HEADER_BYTES; at += 2) sum += header.readUInt16BE(at);
  return header[20] === 0x45 && sum % 0xffff === 0;
}

/** Reads the route header that came with a datagram. */
export function gidsIn(header: Buffer): { gid: string; destinationGid: string } {
  return isIpv4Header(header)
    ? { gid: `::ffff:${header.subarray(32, 36).join('.')}`, destinationGid: `::ffff:${header.subarray(36).join('.')}` }
    : { gid: formatGid(header.subarray(8, 24)), destinationGid: formatGid(header.subarray(24)) };
}
