import { knownOptions, MAX_UINT64, parseUnsigned, RdmaError, typeError } from '../support';
import { findPkeyIndex, formatGid, formatPkey, isFullMember, parseGid, parsePkey, type PkeyLike } from '../verbs';
import { decodePathReply, encodePathQuery, gidNumberOf, PATH_REPLY_BYTES, type SubnetPath } from './path-record';
import { unsigned } from './ports';
import { lidOf, patienceOf, QUERY_OPTIONS, type QueryOptions, statusError, type Subnet, subnetOf } from './subnet';
import type { Request } from './transactions';
import { ATTRIBUTE, STATUS, SUBNET_ADMINISTRATION } from './wire';

/** A destination, by either `lid` or `gid`, and what the subnet's QoS policy may match on. */
export interface PathQuery extends QueryOptions {
  /** The destination port's LID. */
  lid?: number;
  /** The destination port's GID, written as an IPv6 address. */
  gid?: string;
  /** The partition, with or without the membership bit. Without it, a policy's P_Key rules do not apply. */
  pkey?: PkeyLike;
  /** The QoS class, 0 to 4095. */
  qosClass?: number;
  /** The 64-bit service ID: a bigint, a safe integer, or text in decimal or `0x` form. */
  serviceId?: bigint | number | string;
}

export const MAX_QOS_CLASS = 0xfff;

function administratorOf({ managerLid, managerServiceLevel, pkeyIndex }: Subnet): Request['destination'] {
  return { ...SUBNET_ADMINISTRATION, lid: managerLid, serviceLevel: managerServiceLevel, pkeyIndex };
}

function partitionCause({ pkeys, device, port }: Subnet, pkey: number | undefined): string {
  if (pkey === undefined) return 'the two ports share no partition in which one is a full member';
  const index = findPkeyIndex([...pkeys], pkey);
  if (index === undefined) return `${device} port ${port} is not in partition ${formatPkey(pkey)}`;
  const outside = `the destination is not in partition ${formatPkey(pkey)}`;
  return isFullMember(pkeys[index]) ? outside : `${outside}; both ports are only limited members of it`;
}

function noPathError(subnet: Subnet, destination: string, pkey: number | undefined): RdmaError {
  const message =
    `The subnet administrator has no path from LID ${subnet.lid} to ${destination}. Likely causes: ` +
    `${partitionCause(subnet, pkey)}; no active port has that address; the QoS policy allows no such path.`;
  return new RdmaError('ERR_RDMA_NO_PATH', message);
}

/**
 * Asks an InfiniBand subnet's administrator for a reversible path from a local port.
 * Rejects with `ERR_RDMA_NO_PATH` if there is none, and at once with `ERR_RDMA_UNSUPPORTED` on RoCE and iWARP.
 */
export async function queryPath(query: PathQuery): Promise<SubnetPath> {
  query = knownOptions(query, ['lid', 'gid', 'pkey', 'qosClass', 'serviceId', ...QUERY_OPTIONS]);
  if ((query.lid === undefined) === (query.gid === undefined)) {
    throw typeError('the destination', 'either lid or gid', { lid: query.lid, gid: query.gid });
  }
  const lid = query.lid === undefined ? undefined : lidOf(query.lid);
  const gid = query.gid === undefined ? undefined : parseGid('gid', query.gid);
  const conditions = {
    pkey: query.pkey === undefined ? undefined : parsePkey(query.pkey),
    qosClass: query.qosClass === undefined ? undefined : unsigned('qosClass', query.qosClass, 0, MAX_QOS_CLASS),
    serviceId: query.serviceId === undefined ? undefined : parseUnsigned('serviceId', query.serviceId, MAX_UINT64),
    reversible: 1,
    pathCount: 1,
  };
  const patience = patienceOf(query);

  const subnet = await subnetOf(query);
  const { device, port, managerLid } = subnet;
  const ends = gid
    ? { sourceGid: gidNumberOf(subnet.gid), destinationGid: gidNumberOf(gid) }
    : { sourceLid: subnet.lid, destinationLid: lid };
  const peer = `the subnet administrator at LID ${managerLid}`;
  const { status, datagram } = await subnet.transactions.get(
    {
      destination: administratorOf(subnet),
      // Another subnet manager may have taken over.
      locate: () => subnetOf({ device, port }).then(administratorOf),
      attribute: ATTRIBUTE.pathRecord,
      datagram: encodePathQuery({ ...ends, ...conditions }),
      replyBytes: PATH_REPLY_BYTES,
      peer,
      advice: 'Check that a subnet manager is running, with `sminfo`.',
    },
    patience,
  );
  if (status === STATUS.noRecords || status === STATUS.invalidGid) {
    throw noPathError(subnet, gid ? `GID ${formatGid(gid)}` : `LID ${lid}`, conditions.pkey);
  }
  if (status !== 0) throw statusError(peer, status, "The subnet manager's log may say why.");
  return decodePathReply(datagram);
}
