import { MAX_UINT32, object, oneOf, parseUnsigned, rangeError, typeError } from '../../support';
import { QUEUE_PAIR_TYPES, type QueuePairType } from '../device';
import { isBarePrefix, normalizeGid } from './gid';
import { GID_TYPES, type GidType } from './port';
import { mtuCodeOf } from './units';

export const MAX_UINT24 = 0xff_ffff;
export const MAX_ENDPOINT_GIDS = 16;
/** With those, as many as a GID index can name. */
export const MAX_MORE_GIDS = 240;
/** The Q_Key of rdma_cm's datagram services. */
export const DEFAULT_QUEUE_KEY = 0x0123_4567;

/** A GID that a queue pair can be reached at. */
export interface EndpointGid {
  /** The GID, as a short IPv6 address. */
  readonly gid: string;
  /** Which packets it is for. */
  readonly type: GidType;
}

/** What a peer needs to connect or send to a queue pair. It survives JSON. */
export interface Endpoint {
  /** The version of this format. */
  readonly version: 1;
  /** The queue pair's type. */
  readonly type: QueuePairType;
  /** Its number. */
  readonly queuePairNumber: number;
  /** The sequence number of the first packet that it will send. */
  readonly sequenceNumber: number;
  /** Its port's LID; 0 on Ethernet. */
  readonly lid: number;
  /** Its preferred GID: the one to tell a peer that takes only one. */
  readonly gid: string;
  /** Up to 16 GIDs, from which both sides pick the same pair. They count only while `gid` is among them. */
  readonly gids: readonly EndpointGid[];
  /** Up to 240 further GIDs, where the port has over 16. */
  readonly moreGids?: readonly EndpointGid[];
  /** Its port's MTU. */
  readonly mtuBytes: number;
  /** How many reads and atomics it serves at once. */
  readonly responderDepth: number;
  /** The Q_Key that its datagrams need; only with type `ud`. */
  readonly queueKey?: number;
}

/** An {@link Endpoint}, or as much of one as a C peer gives: a number, and a GID or LID. Numbers may be text. */
export type PeerEndpoint = {
  readonly [Name in keyof Endpoint]?: Endpoint[Name] extends number | undefined ? number | string : Endpoint[Name];
} & { readonly queuePairNumber: number | string };

export interface Peer {
  type?: QueuePairType;
  queuePairNumber: number;
  sequenceNumber: number;
  lid: number;
  gids: { gid: string; type?: GidType }[];
  mtuBytes?: number;
  responderDepth?: number;
  queueKey: number;
}

function readList(name: string, gids: unknown, limit: number): EndpointGid[] {
  const length = Array.isArray(gids) ? gids.length : Infinity;
  if (length > limit) throw typeError(name, `an array of at most ${limit} entries`, gids);
  return Array.from({ length }, (_, index) => {
    const { gid, type } = object(`each of ${name}`, (gids as EndpointGid[])[index]);
    return { gid: normalizeGid(`each GID in ${name}`, gid), type: oneOf(`each type in ${name}`, type, GID_TYPES) };
  });
}

function readGids({ gid, gids = [], moreGids = [] }: PeerEndpoint): Peer['gids'] {
  const listed = [
    ...readList('endpoint.gids', gids, MAX_ENDPOINT_GIDS),
    ...readList('endpoint.moreGids', moreGids, MAX_MORE_GIDS),
    // Release 1.0.0 lists them.
  ].filter((entry) => entry.type !== 'infiniband' || !isBarePrefix(entry.gid));
  const preferred = gid === undefined ? '::' : normalizeGid('endpoint.gid', gid);
  // Someone who replaces `gid` in an endpoint means it.
  return preferred === '::' || listed.some((entry) => entry.gid === preferred) ? listed : [{ gid: preferred }];
}

/** Checks an endpoint that came from a peer. Fields that this release does not know are ignored. */
export function readEndpoint(endpoint: PeerEndpoint): Peer {
  object('endpoint', endpoint);
  const optional = (name: keyof Endpoint, maximum: number): number | undefined =>
    endpoint[name] === undefined ? undefined : Number(parseUnsigned(`endpoint.${name}`, endpoint[name], maximum));
  if ((optional('version', MAX_UINT32) ?? 1) !== 1) throw rangeError('endpoint.version', '1', endpoint.version);

  const peer: Peer = {
    type: endpoint.type === undefined ? undefined : oneOf('endpoint.type', endpoint.type, QUEUE_PAIR_TYPES),
    queuePairNumber: Number(parseUnsigned('endpoint.queuePairNumber', endpoint.queuePairNumber, MAX_UINT24)),
    sequenceNumber: optional('sequenceNumber', MAX_UINT24) ?? 0,
    lid: optional('lid', 0xffff) ?? 0,
    gids: readGids(endpoint),
    mtuBytes: optional('mtuBytes', MAX_UINT32),
    responderDepth: optional('responderDepth', 255),
    queueKey: optional('queueKey', MAX_UINT32) ?? DEFAULT_QUEUE_KEY,
  };
  if (peer.mtuBytes !== undefined) mtuCodeOf('endpoint.mtuBytes', peer.mtuBytes);
  if (peer.lid === 0 && peer.gids.length === 0) throw typeError('endpoint', 'an object with a gid or a lid', endpoint);
  return peer;
}
