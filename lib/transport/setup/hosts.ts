import { isIPv4 } from 'node:net';
import { type Address, addressesByPortSpace, isLoopback, isWildcard, localAddress } from '../../cm';
import { sharedPortsError } from './fallback';

/** Where RDMA can listen on the port of a TCP server at `bound`. `onLeftOut` hears of iWARP, which cannot. */
export function hostsBesideTcp(bound: Address, ipv6Only: boolean, onLeftOut: (error: Error) => void): string[] {
  const { iwarp, others, hasIwarp } = addressesByPortSpace();
  if (!hasIwarp) return [bound.address];
  const standsFor = isLoopback(bound) ? localAddress() : bound.address;
  if (!isWildcard(bound) && !iwarp.includes(standsFor as string)) return [bound.address];
  onLeftOut(sharedPortsError());
  // A wildcard would take in the iWARP devices too.
  const isCovered = (address: string): boolean => (isIPv4(address) ? !ipv6Only : bound.family === 'IPv6');
  return isWildcard(bound) ? [...new Set(others)].filter(isCovered) : [];
}
