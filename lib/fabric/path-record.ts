import { RdmaError } from '../support';
import { formatGid, GID_BYTES, mtuBytesOf, type Path, rateOf, timeOf } from '../verbs';
import { byteLengthOf, decode, encode } from './layout';
import { ADMINISTRATION_HEADER, DATAGRAM_BYTES, PATH_COMPONENTS, PATH_RECORD, SUBNET_ADMINISTRATION } from './wire';

/** A path as the subnet administrator gave it. Pass it to a queue pair's `connect` as `path`. */
export interface SubnetPath extends Path {
  /** Whether the same path also works in the other direction. */
  readonly reversible: boolean;
  /** The administrator's ranking of this path; 0 is the best. */
  readonly preference: number;
}

export type PathConditions = Partial<Record<keyof typeof PATH_COMPONENTS, bigint | number>>;

export const PATH_REPLY_BYTES = SUBNET_ADMINISTRATION.dataOffset + byteLengthOf(PATH_RECORD);

export function gidNumberOf(gid: Buffer): bigint {
  return BigInt(`0x${gid.toString('hex')}`);
}

function gidTextOf(gid: bigint): string {
  return formatGid(Buffer.from(gid.toString(16).padStart(GID_BYTES * 2, '0'), 'hex'));
}

export function encodePathQuery(conditions: PathConditions): Buffer {
  const datagram = Buffer.alloc(DATAGRAM_BYTES);
  const fields = Object.keys(conditions) as (keyof PathConditions)[];
  const given = fields.filter((field) => conditions[field] !== undefined);
  const componentMask = given.reduce((mask, field) => mask | PATH_COMPONENTS[field], 0);
  encode(ADMINISTRATION_HEADER, { componentMask }, datagram);
  encode(PATH_RECORD, conditions, datagram.subarray(SUBNET_ADMINISTRATION.dataOffset));
  return datagram;
}

/** `datagram` holds at least {@link PATH_REPLY_BYTES}. */
export function decodePathReply(datagram: Buffer): SubnetPath {
  const record = decode(PATH_RECORD, datagram.subarray(SUBNET_ADMINISTRATION.dataOffset));
  const mtuBytes = mtuBytesOf(Number(record.mtu));
  if (mtuBytes === 0) {
    const message = `The subnet administrator gave a path with the MTU code ${record.mtu}, which names no size.`;
    throw new RdmaError('ERR_RDMA_MANAGEMENT', `${message} Check the mtu settings of its partitions and QoS policy.`);
  }
  const rate = rateOf(Number(record.rate));
  return {
    sourceGid: gidTextOf(record.sourceGid),
    destinationGid: gidTextOf(record.destinationGid),
    sourceLid: Number(record.sourceLid),
    destinationLid: Number(record.destinationLid),
    pkey: Number(record.pkey),
    serviceLevel: Number(record.serviceLevel),
    trafficClass: Number(record.trafficClass),
    flowLabel: Number(record.flowLabel),
    hopLimit: Number(record.hopLimit),
    mtuBytes,
    ...(rate !== undefined && { rateGigabitsPerSecond: rate }),
    packetLifetimeMilliseconds: timeOf(Number(record.packetLifetime)),
    reversible: record.reversible === 1n,
    preference: Number(record.preference),
  };
}
