import type { NativeAddress } from '../../binding';
import { integer, object, rangeError, RdmaError } from '../../support';
import { type Endpoint, MAX_ENDPOINT_GIDS, MAX_MORE_GIDS, type Peer } from './endpoint';
import { formatGid, GID_BYTES, ipv4Of, isLinkLocal, normalizeGid, parseGid } from './gid';
import type { Path } from './path';
import type { GidEntry, GidType, Port } from './port';
import { rateCodeOf, rateOf } from './units';

/** Chooses the local GID, instead of leaving it to the library. */
export interface GidOptions {
  /** Its place in the port's table. */
  gidIndex?: number;
  /** The GID itself, or on RoCE the IP address. */
  sourceGid?: string;
}

/** How packets should travel. */
export interface RouteOptions extends GidOptions {
  /** A path from the subnet administrator. It sets the addresses, the partition, the MTU and the defaults below. */
  path?: Path;
  /** The service level, 0 to 15. */
  serviceLevel?: number;
  /** The traffic class; on RoCE, the IP type of service. */
  trafficClass?: number;
  /** How many routers a packet may cross. The default is 64. */
  hopLimit?: number;
  /** The 20-bit flow label. */
  flowLabel?: number;
}

/** Where a queue pair's packets go, for `modify` and `query`. */
export interface AddressVector {
  /** The local port. */
  port: number;
  /** The peer's LID. */
  lid?: number;
  /** The peer's GID. Without it, packets carry no global route header. */
  gid?: string;
  /** The local GID's place in the port's table. */
  gidIndex?: number;
  /** The low bits of the local LID. */
  sourcePathBits?: number;
  /** The service level, 0 to 15. */
  serviceLevel?: number;
  /** The traffic class. */
  trafficClass?: number;
  /** How many routers a packet may cross. The default is 64. */
  hopLimit?: number;
  /** The 20-bit flow label. */
  flowLabel?: number;
  /** The rate limit. The default is the port's rate. */
  rateGigabitsPerSecond?: number;
}

export const ROUTE_OPTIONS = ['gidIndex', 'sourceGid', 'path', 'serviceLevel', 'trafficClass', 'hopLimit', 'flowLabel'];
const DEFAULT_HOP_LIMIT = 64;
const MAX_GID_INDEX = MAX_ENDPOINT_GIDS + MAX_MORE_GIDS - 1;

export function toNativeAddress(address: AddressVector): NativeAddress {
  return {
    port: integer('port', object('address', address).port, 1, 255),
    lid: integer('lid', address.lid ?? 0, 0, 0xffff),
    global: address.gid === undefined ? 0 : 1,
    gid: address.gid === undefined ? Buffer.alloc(GID_BYTES) : parseGid('gid', address.gid),
    gidIndex: integer('gidIndex', address.gidIndex ?? 0, 0, 255),
    sourcePathBits: integer('sourcePathBits', address.sourcePathBits ?? 0, 0, 127),
    serviceLevel: integer('serviceLevel', address.serviceLevel ?? 0, 0, 15),
    trafficClass: integer('trafficClass', address.trafficClass ?? 0, 0, 255),
    hopLimit: integer('hopLimit', address.hopLimit ?? DEFAULT_HOP_LIMIT, 0, 255),
    flowLabel: integer('flowLabel', address.flowLabel ?? 0, 0, 0xf_ffff),
    rate: rateCodeOf('rateGigabitsPerSecond', address.rateGigabitsPerSecond),
  };
}

export function fromNativeAddress({ global, gid, rate, ...rest }: NativeAddress): AddressVector {
  return { ...rest, gid: global ? formatGid(gid) : undefined, rateGigabitsPerSecond: rateOf(rate) };
}

const isIpv4 = (gid: string): boolean => ipv4Of(gid) !== undefined;

/** Higher is better: RoCE v2 crosses routers, and a link-local address does not. */
function preferenceFor({ gid, type }: { gid: string; type: GidType }): number {
  return (type === 'roceV1' ? 0 : 4) + (isIpv4(gid) ? 2 : isLinkLocal(gid) ? 0 : 1);
}

/** Other network namespaces' addresses serve only where this one has none on the port. */
function ownGids({ gids }: Port): readonly GidEntry[] {
  const own = gids.filter(({ networkInterface }) => networkInterface !== undefined);
  return own.some(({ gid }) => !isLinkLocal(gid)) ? own : gids;
}

/** The port's GIDs that the options allow, best first. */
export function usableGids(port: Port, { gidIndex, sourceGid }: GidOptions): GidEntry[] {
  const index = gidIndex === undefined ? undefined : integer('gidIndex', gidIndex, 0, 255);
  const gid = sourceGid === undefined ? undefined : normalizeGid('sourceGid', sourceGid);
  const allowed = ((index ?? gid) === undefined ? ownGids(port) : port.gids).filter(
    (entry) =>
      entry.index <= MAX_GID_INDEX && (index ?? entry.index) === entry.index && (gid ?? entry.gid) === entry.gid,
  );
  if (allowed.length === 0 && (index ?? gid) !== undefined) {
    const table = port.gids.map((entry) => `${entry.index} (${entry.gid})`).join(', ');
    throw rangeError(gid ? 'sourceGid' : 'gidIndex', `in the table of port ${port.number}: ${table}`, gid ?? index);
  }
  return allowed.sort((first, second) => preferenceFor(second) - preferenceFor(first));
}

/** All that a peer is to choose from: both sides must see the same two lists. */
export function endpointGids(port: Port, options: GidOptions): Pick<Endpoint, 'gid' | 'gids' | 'moreGids'> {
  const gids = usableGids(port, options).map(({ gid, type }) => ({ gid, type }));
  const moreGids = gids.splice(MAX_ENDPOINT_GIDS);
  return { gid: gids[0]?.gid ?? '::', gids, ...(moreGids.length > 0 && { moreGids }) };
}

function commonPrefixBits(first: Buffer, second: Buffer): number {
  const index = first.findIndex((byte, each) => byte !== second[each]);
  return index < 0 ? 128 : index * 8 + Math.clz32(first[index] ^ second[index]) - 24;
}

const bytesOfGid = ({ gid }: { gid: string }): Buffer => parseGid('gid', gid);

/** The ranking is the same from either end, so two peers pick the same pair without talking. */
function chooseGids(port: Port, locals: GidEntry[], remotes: Peer['gids']): { local: GidEntry; remote: string } {
  let best: { local: GidEntry; remote: string; rank: number; name: string } | undefined;
  const remoteBytes = remotes.map(bytesOfGid);
  for (const local of locals) {
    const localBytes = bytesOfGid(local);
    for (const [index, { gid, type = local.type }] of remotes.entries()) {
      if (type !== local.type || isIpv4(gid) !== isIpv4(local.gid)) continue;
      const preference = Math.min(preferenceFor(local), preferenceFor({ gid, type }));
      const sameScope = isLinkLocal(gid) === isLinkLocal(local.gid);
      const rank = (sameScope ? 4096 : 0) + preference * 256 + commonPrefixBits(localBytes, remoteBytes[index]);
      if (best !== undefined && rank < best.rank) continue;
      const name = [local.gid, gid].sort().join();
      if (best === undefined || rank > best.rank || name < best.name) best = { local, remote: gid, rank, name };
    }
  }
  if (best !== undefined) return best;
  const list = (gids: Peer['gids']): string =>
    gids.map(({ gid, type }) => (type ? `${gid} (${type})` : gid)).join(', ') || 'none';
  const message = `No GID of port ${port.number} has the type and address family of one of the peer's. Local: ${list(locals)}. Peer: ${list(remotes)}. Give both interfaces an address of the same family.`;
  throw new RdmaError('ERR_RDMA_NO_ROUTE', message);
}

/** Works out the address vector from a port to a peer. */
export function routeTo(port: Port, peer: Pick<Peer, 'lid' | 'gids'>, options: RouteOptions): AddressVector {
  const path = options.path === undefined ? undefined : object('path', options.path);
  const lid = path?.destinationLid ?? peer.lid;
  const remotes = path ? [{ gid: normalizeGid('path.destinationGid', path.destinationGid) }] : peer.gids;
  const locals = usableGids(port, { gidIndex: options.gidIndex, sourceGid: options.sourceGid ?? path?.sourceGid });
  const address: AddressVector = {
    port: port.number,
    lid,
    sourcePathBits: (path?.sourceLid ?? 0) & ((1 << port.lidMaskBits) - 1),
    serviceLevel: options.serviceLevel ?? path?.serviceLevel,
    trafficClass: options.trafficClass ?? path?.trafficClass,
    hopLimit: options.hopLimit ?? (path?.hopLimit || undefined),
    flowLabel: options.flowLabel ?? path?.flowLabel,
    rateGigabitsPerSecond: path?.rateGigabitsPerSecond,
  };

  // A port without a link layer has no LID, and goes by GID alone.
  if (port.linkLayer === 'infiniband' && (port.lid !== 0 || !port.needsRouteHeader)) {
    if (lid === 0) {
      throw new RdmaError(
        'ERR_RDMA_NO_ROUTE',
        'This port is InfiniBand, but the peer has no LID: it is on Ethernet, or its subnet has no manager.',
      );
    }
    const inOneSubnet = path
      ? path.hopLimit <= 1
      : remotes.length === 0 ||
        remotes
          .map(bytesOfGid)
          .some((remote) => locals.some((local) => commonPrefixBits(bytesOfGid(local), remote) >= 64));
    if (inOneSubnet && !port.needsRouteHeader && (options.gidIndex ?? options.sourceGid) === undefined) return address;
  }
  const { local, remote } = chooseGids(port, locals, remotes);
  return { ...address, gid: remote, gidIndex: local.index };
}

/** The part of an error message that tells which way packets went. */
export function summarizeRoute(
  port: Port,
  { gid, gidIndex, lid }: AddressVector,
  mtuBytes: number,
  peerType?: GidType,
): string {
  const local = port.gids.find(({ index }) => index === gidIndex);
  if (gid === undefined || local === undefined) return ` (from LID ${port.lid} to LID ${lid}, MTU ${mtuBytes})`;
  const excess = mtuBytes > port.mtuBytes ? `, which is the peer's: this port's is only ${port.mtuBytes}` : '';
  return ` (from GID ${local.gid}, ${local.type}, to GID ${gid}, ${peerType ?? `taken to be ${local.type}`}, MTU ${mtuBytes}${excess})`;
}
