import { addon } from '../../binding';
import { integer, RdmaError } from '../../support';
import type { OpenDevice } from '../device';
import { formatGid } from './gid';
import { findPkeyIndex, formatPkey, type PkeyLike } from './pkey';
import { mtuBytesOf } from './units';

/** Which packets a GID is for. RoCE peers must use the same type. iWARP has no use for GIDs. */
export type GidType = 'infiniband' | 'roceV1' | 'roceV2';

/** An entry of a port's GID table. */
export interface GidEntry {
  /** Its place in the table. */
  readonly index: number;
  /** The GID, as a short IPv6 address. */
  readonly gid: string;
  /** Which packets it is for. */
  readonly type: GidType;
  /** The network interface that it belongs to, on Ethernet. */
  readonly networkInterface?: string;
}

/** A port's logical state. Only an active one carries data. */
export type PortState = 'down' | 'initializing' | 'armed' | 'active';

/** A port as it was when it was read. */
export interface Port {
  /** Its number, from 1. */
  readonly number: number;
  /** Its logical state. */
  readonly state: PortState;
  /** `ethernet` for RoCE and iWARP. */
  readonly linkLayer: 'infiniband' | 'ethernet';
  /** The largest payload of one packet, and so of a datagram. */
  readonly mtuBytes: number;
  /** The largest MTU that it could have. */
  readonly maxMtuBytes: number;
  /** The longest message. */
  readonly maxMessageBytes: number;
  /** Its base LID; 0 on Ethernet. */
  readonly lid: number;
  /** How many low bits of the LID select a path. */
  readonly lidMaskBits: number;
  /** The subnet manager's LID; 0 on Ethernet. */
  readonly subnetManagerLid: number;
  /** Whether even packets within the subnet must carry GIDs. */
  readonly needsRouteHeader: boolean;
  /** The link's rate; absent if this release does not know its code. An older rdma-core reports at most 100 for each lane.  */
  readonly rateGigabitsPerSecond?: number;
  /** The GID table, without its holes. */
  readonly gids: readonly GidEntry[];
}

export const GID_TYPES: readonly GidType[] = ['infiniband', 'roceV1', 'roceV2'];
const STATES: Record<number, PortState> = { 2: 'initializing', 3: 'armed', 4: 'active', 5: 'active' };
const LANES: Record<number, number> = { 1: 1, 2: 4, 4: 8, 8: 12, 16: 2 };
const LANE_GIGABITS: Record<number, number> = {
  1: 2.5,
  2: 5,
  4: 10,
  8: 10,
  16: 14,
  32: 25,
  64: 50,
  128: 100,
  256: 200,
};

export function readPorts(device: OpenDevice): Port[] {
  const { handle } = device.lifetime;
  const ports = Array.from({ length: device.portCount }, (_, index) => addon().queryPort(handle, index + 1));
  const capacity = ports.reduce((sum, port) => sum + port.gidCount, 0);
  const gids = capacity === 0 ? [] : addon().queryGids(handle, capacity);
  return ports.map((port, index) => ({
    number: index + 1,
    state: STATES[port.state] ?? 'down',
    linkLayer: port.ethernet ? 'ethernet' : 'infiniband',
    mtuBytes: mtuBytesOf(port.mtu),
    maxMtuBytes: mtuBytesOf(port.maxMtu),
    maxMessageBytes: port.maxMessageBytes,
    lid: port.lid,
    lidMaskBits: port.lidMaskBits,
    subnetManagerLid: port.subnetManagerLid,
    needsRouteHeader: port.ethernet || port.needsRouteHeader,
    rateGigabitsPerSecond: LANES[port.width] * LANE_GIGABITS[port.speed] || undefined,
    gids: gids
      .filter((entry) => entry.port === index + 1)
      .map(({ index, gid, type, networkInterface }) => ({
        index,
        gid: formatGid(gid),
        type: GID_TYPES[type],
        networkInterface,
      })),
  }));
}

/** The given port, or else the first active one, or else the first. */
export function choosePort(device: OpenDevice, number: number | undefined): Port {
  const ports = readPorts(device);
  if (number !== undefined) return ports[integer('port', number, 1, ports.length) - 1];
  return ports.find(({ state }) => state === 'active') ?? ports[0];
}

export function portDownError(device: string, port: Port): RdmaError {
  const advice =
    port.linkLayer === 'ethernet'
      ? 'Check the cable, and bring its network interface up with `ip link set NAME up`.'
      : 'Check the cable, and that a subnet manager such as OpenSM is running.';
  return new RdmaError('ERR_RDMA_PORT_DOWN', `Port ${port.number} of ${device} is ${port.state}. ${advice}`);
}

export function pkeyIndexOf(device: OpenDevice, port: number, pkey: PkeyLike): number {
  const { handle } = device.lifetime;
  const length = device.transport === 'iwarp' ? 0 : addon().queryPort(handle, port).pkeyCount;
  const table = Array.from({ length }, (_, index) => addon().queryPkey(handle, port, index));
  const index = findPkeyIndex(table, pkey);
  if (index !== undefined) return index;
  const members =
    table
      .filter((entry) => entry & 0x7fff)
      .map(formatPkey)
      .join(', ') || 'no P_Key';
  const message = `Port ${port} of ${device.name} is not in partition ${formatPkey(pkey)}: it has ${members}. Partitions are set in the subnet manager.`;
  throw new RdmaError('ERR_RDMA_NO_ROUTE', message);
}
