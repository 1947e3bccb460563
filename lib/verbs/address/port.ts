import { readFileSync } from 'node:fs';
import { addon } from '../../binding';
import { integer, RdmaError } from '../../support';
import type { OpenDevice } from '../device';
import { formatGid, isBarePrefix, isLinkLocal } from './gid';
import { interfaceAttribute, withOwnInterfaces } from './interfaces';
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
  /** The network interface that it belongs to, on Ethernet. An address of another network namespace has none. */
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

function meaningfulGids({ transport }: OpenDevice, ethernet: boolean, gids: GidEntry[]): GidEntry[] {
  if (transport === 'iwarp' || gids.length === 0) return gids;
  return ethernet ? withOwnInterfaces(gids) : gids.filter(({ gid }) => !isBarePrefix(gid));
}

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
    // EFA has no link layer, and so no LIDs.
    needsRouteHeader: port.ethernet || port.needsRouteHeader || device.transport === 'other',
    rateGigabitsPerSecond: LANES[port.width] * LANE_GIGABITS[port.speed] || undefined,
    gids: meaningfulGids(
      device,
      port.ethernet,
      gids
        .filter((entry) => entry.port === index + 1)
        .map(({ index, gid, type, networkInterface }) => ({
          index,
          gid: formatGid(gid),
          type: GID_TYPES[type],
          networkInterface,
        })),
    ),
  }));
}

interface Reading {
  changes: number;
  ports: Port[];
  /** The MTUs of the ports' interfaces, from just before the ports were read. */
  interfaceMtus?: string;
}

/** By the device's key. Asking about a port is a firmware command on some cards. */
const readings = new Map<string, Reading>();

function read(device: OpenDevice, interfaceMtus?: string): Reading {
  const changes = addon().countPortChanges(device.lifetime.handle);
  const reading = { changes, interfaceMtus, ports: readPorts(device) };
  readings.set(device.key, reading);
  return reading;
}

function lastReading(device: OpenDevice): Reading | undefined {
  const reading = readings.get(device.key);
  return reading?.changes === addon().countPortChanges(device.lifetime.handle) ? reading : undefined;
}

function pick({ ports }: Reading, number: number | undefined): Port {
  if (number !== undefined) return ports[integer('port', number, 1, ports.length) - 1];
  const active = ports.filter(({ state }) => state === 'active');
  const hasAddress = ({ linkLayer, gids }: Port): boolean =>
    gids.some(({ gid }) => linkLayer === 'infiniband' || !isLinkLocal(gid));
  return active.find(hasAddress) ?? active[0] ?? ports[0];
}

/**
 * The given port, or else the first active one with an address, as of the device's last event. A port that is down is
 * always read again, since not every driver tells when it comes up.
 */
export function choosePort(device: OpenDevice, number: number | undefined): Port {
  const last = lastReading(device);
  const port = last && pick(last, number);
  return port?.state === 'active' ? port : rereadPort(device, number);
}

export function rereadPort(device: OpenDevice, number: number | undefined): Port {
  return pick(read(device), number);
}

/** As `choosePort`, and right about the MTU too, which changes without an event. */
export function currentPort(device: OpenDevice, number: number): Port {
  const port = choosePort(device, number);
  if (port.linkLayer !== 'ethernet') return port;
  if (interfaceOf(port) === undefined) return rereadPort(device, number);
  const reading = readings.get(device.key) as Reading;
  const names = reading.ports.map(interfaceOf);
  const mtus = names.map((name) => name && interfaceAttribute(name, 'mtu')).join();
  return mtus === reading.interfaceMtus ? port : pick(read(device, mtus), number);
}

/** The first GID is that of the port's own interface, and later ones may be of VLANs on it. */
export function interfaceOf({ gids }: Port): string | undefined {
  return gids.find(({ networkInterface }) => networkInterface)?.networkInterface;
}

export function portDownError(device: string, port: Port): RdmaError {
  const name = interfaceOf(port);
  const raising = name ? `, as root, run \`ip link set ${name} up\`` : ' that its network interface is up';
  const advice =
    port.linkLayer === 'ethernet'
      ? `Check the cable, and${raising}.`
      : 'Check the cable, and that a subnet manager such as OpenSM is running.';
  return new RdmaError('ERR_RDMA_PORT_DOWN', `Port ${port.number} of ${device} is ${port.state}. ${advice}`);
}

function readPkeys(device: OpenDevice, port: number): number[] {
  const { name, firstName, lifetime } = device;
  const length = device.transport === 'iwarp' ? 0 : addon().queryPort(lifetime.handle, port).pkeyCount;
  if (name === firstName) return Array.from({ length }, (_, index) => addon().queryPkey(lifetime.handle, port, index));
  // libibverbs reads these files too, but looks for them under the name that the device has lost.
  const folder = `/sys/class/infiniband/${name}/ports/${port}/pkeys`;
  return Array.from({ length }, (_, index) => Number(readFileSync(`${folder}/${index}`, 'utf8')));
}

export function pkeyIndexOf(device: OpenDevice, port: number, pkey: PkeyLike): number {
  const table = readPkeys(device, port);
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
