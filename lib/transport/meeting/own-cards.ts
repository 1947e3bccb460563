// The cards that this process can offer.
import { readFileSync } from 'node:fs';
import { BlockList } from 'node:net';
import { now, RdmaError, text, typeError } from '../../support';
import {
  addressesOf,
  assess,
  type Device,
  type EndpointGid,
  endpointGids,
  isLinkLocal,
  normalizeGid,
  openDevice,
  type Port,
  runningInterfaces,
  Standing,
  surveyDevices,
  MAX_ENDPOINT_GIDS,
  whyUnavailable,
} from '../../verbs';
import { type Card, MAX_CARDS } from './messages';

export interface OwnCard extends Card {
  deviceName: string;
  deviceKey: string;
  port: Port;
  /** The IP subnets that it is in. */
  subnets: BlockList;
}

/** A burst of connections shares one survey. */
const SURVEY_LIFETIME = 1000;
let lastSurvey: { cards: OwnCard[]; expires: number } | undefined;

/** Reads a list such as `0-7,16-23`. */
function listHas(list: string, wanted: number): boolean {
  return list.split(',').some((range) => {
    const [first, last = first] = range.split('-').map((part) => parseInt(part));
    return first <= wanted && wanted <= last;
  });
}

/** Whether this thread is running on one of the processors beside the device. A software device has none. */
function isNear(deviceName: string): boolean {
  try {
    const processors = readFileSync(`/sys/class/infiniband/${deviceName}/device/local_cpulist`, 'latin1');
    // The processor is the 39th field, and the second is the program's name, which may have spaces.
    const status = readFileSync('/proc/thread-self/stat', 'latin1');
    const laterFields = status.slice(status.lastIndexOf(')') + 2).split(' ');
    return listHas(processors, Number(laterFields[39 - 3]));
  } catch {
    return false;
  }
}

function subnetsOf(gids: readonly EndpointGid[]): BlockList {
  const subnets = new BlockList();
  for (const { address, cidr, family } of Object.values(runningInterfaces()).flatMap((entries = []) => entries)) {
    const own = normalizeGid('address', address);
    if (cidr === null || isLinkLocal(own) || !gids.some(({ gid }) => gid === own)) continue;
    subnets.addSubnet(address, Number(cidr.split('/')[1]), family === 'IPv4' ? 'ipv4' : 'ipv6');
  }
  return subnets;
}

function gidsOf(device: Device, port: Port): readonly EndpointGid[] {
  if (device.transport !== 'iwarp') return endpointGids(port, {}).gids;
  const gids = addressesOf(device, [port]).map((address) => normalizeGid('address', address));
  // A link-local address would need the peer's zone.
  const routable = gids.filter((gid) => !isLinkLocal(gid)).slice(0, MAX_ENDPOINT_GIDS);
  return routable.map((gid) => ({ gid, type: 'roceV2' }));
}

function cardsOf(device: Device): OwnCard[] {
  const { name, key, transport, ports } = device;
  if (transport === 'other' || assess(device).standing === Standing.Unusable) return [];
  return ports.flatMap((port) => {
    const gids = port.state === 'active' ? gidsOf(device, port) : [];
    if (gids.length === 0) return [];
    return {
      kind: transport === 'iwarp' ? 'iwarp' : port.linkLayer === 'ethernet' ? 'roce' : 'infiniband',
      name: ports.length > 1 ? `${name}:${port.number}` : name,
      isNear: isNear(name),
      gigabits: Math.floor(port.rateGigabitsPerSecond ?? 0),
      lid: port.lid,
      gids,
      listeningPort: 0,
      deviceName: name,
      deviceKey: key,
      port,
      subnets: subnetsOf(gids),
    };
  });
}

/** It puts mlx5_2 before mlx5_10. */
function byName({ name: first }: Card, { name: second }: Card): number {
  return first.length - second.length || (first < second ? -1 : 1);
}

function allCards(): OwnCard[] {
  if (lastSurvey !== undefined && now() < lastSurvey.expires) return lastSurvey.cards;
  // Both sides then pair their first cards, and their second, as rails are cabled.
  const cards = surveyDevices(cardsOf).sort(byName);
  lastSurvey = cards.length > 0 ? { cards, expires: now() + SURVEY_LIFETIME } : undefined;
  return cards;
}

/** Reads the option `devices`. */
export function devicesFrom(given: readonly string[] | string | undefined): string[] | undefined {
  if (given === undefined) return undefined;
  const names = typeof given === 'string' ? given.split(',') : given;
  if (!Array.isArray(names) || names.length === 0 || names.length > MAX_CARDS)
    throw typeError('devices', `the names of 1 to ${MAX_CARDS} devices`, given);
  return Array.from(names, (name) => {
    const plain = text('each of devices', name).replace(/\s*:\s*/, ':');
    if (!/^[^:]+(:\d+)?$/.test(plain)) throw typeError('each of devices', "like 'mlx5_0' or 'mlx5_0:1'", name);
    return plain.toLowerCase();
  });
}

function isNamed({ deviceName, port }: OwnCard, name: string): boolean {
  return [deviceName, `${deviceName}:${port.number}`].some((own) => own.toLowerCase() === name);
}

/** Those that are usable now. */
export function ownCards(devices: string[] | undefined): OwnCard[] {
  const all = allCards();
  const chosen = devices?.flatMap((name) => all.filter((card) => isNamed(card, name))) ?? all;
  return chosen.slice(0, MAX_CARDS);
}

/** The card as it is now, since its device may have been removed and added again. */
export function currentCard({ name }: Card): OwnCard {
  const card = allCards().find((each) => each.name === name);
  if (card === undefined) throw new RdmaError('ERR_RDMA_PORT_DOWN', `${name} is down, or has been removed.`);
  return card;
}

/** Why a device that was asked for gives no card, if it is there at all. */
function problemWith(name: string): RdmaError {
  const [deviceName, number] = name.split(':');
  const device = openDevice(deviceName);
  try {
    if (number !== undefined && device.ports[Number(number) - 1] === undefined)
      throw new RdmaError('ERR_RDMA_NO_DEVICE', `${device.name} has no port ${number}.`, { reason: 'noDevice' });
    return assess(device).problem ?? new RdmaError('ERR_RDMA_PORT_DOWN', `${name} is not active.`);
  } finally {
    device.close();
  }
}

/** As `ownCards`, but it throws if there are none, or if a name is that of no device. */
export function requireCards(devices: string[] | undefined): OwnCard[] {
  const cards = ownCards(devices);
  const missing = devices?.filter((name) => !cards.some((card) => isNamed(card, name)));
  const problems = missing?.map(problemWith) ?? [];
  if (cards.length > 0) return cards;
  const noneConnects = (): Error => new RdmaError('ERR_RDMA_UNSUPPORTED', 'No device here can make a connection.');
  throw problems[0] ?? whyUnavailable({ connections: true }) ?? noneConnects();
}
