// The fields of each message, checked.
import { MAX_UINT32, MAX_UINT64, quote, RdmaError } from '../../support';
import { formatGid, MAX_UINT24, parseGid } from '../../verbs';
import { checkRange, type Fields, fieldsOf, protocolError } from './exchange';

const MAX_DEVICES = 64;
const MAX_BUFFERS = 65_536;
const MAX_LOCATIONS = 256;
const MAX_NAME_LENGTH = 512;
/** For one pair of cards. Mooncake has 2 by default. */
export const MAX_QUEUE_PAIRS = 16;

/** Where a card is on the fabric. */
export interface CardAddress {
  gid: string;
  lid: number;
}

export interface RemoteDevice extends CardAddress {
  name: string;
}

export interface DescribedBuffer {
  name: string;
  address: bigint;
  length: number;
  /** One for each device. */
  keys: number[];
}

export interface Descriptor {
  /** How the engine spells itself in the path of a card. */
  name: string;
  devices: RemoteDevice[];
  buffers: DescribedBuffer[];
  /** For the name of a buffer: the devices that are beside that memory. */
  preferred: Map<string, string[]>;
}

/** A request to connect, or its answer. A card's path is `engine@device`. */
export interface Handshake {
  senderPath: string;
  receiverPath: string;
  queuePairNumbers: number[];
  /** An engine from before May 2026 leaves it to its descriptor. */
  address: CardAddress | undefined;
  /** Why an answer says no, or nothing. */
  refusal: string;
}

function numberIn(what: string, value: unknown, minimum: number, maximum: number): number {
  if (!Number.isInteger(value)) throw protocolError(`its ${what} is not a whole number`);
  return checkRange(what, value as number, minimum, maximum);
}

export function textIn(what: string, value: unknown, maxLength = Infinity): string {
  if (typeof value !== 'string') throw protocolError(`its ${what} is not text`);
  checkRange(`length of ${what}`, value.length, 0, maxLength);
  return value;
}

/** Names go into messages, so none may be able to forge a line of a log. */
function nameIn(what: string, value: unknown): string {
  const name = textIn(what, value, MAX_NAME_LENGTH);
  if (/\p{C}/u.test(name)) throw protocolError(`its ${what} has a control character`);
  return name;
}

/** Mooncake writes null for some lists that are empty. */
function listIn(what: string, value: unknown, maxLength: number): unknown[] {
  const list = value ?? [];
  if (!Array.isArray(list)) throw protocolError(`its ${what} is not a list`);
  checkRange(`count of ${what}`, list.length, 0, maxLength);
  return list;
}

function uint64In(what: string, value: unknown): bigint {
  const isLong = typeof value === 'string' && /^\d{16,20}$/.test(value) && BigInt(value) <= MAX_UINT64;
  return isLong ? BigInt(value) : BigInt(numberIn(what, value, 0, Number.MAX_SAFE_INTEGER));
}

function addressIn(gid: unknown, lid: unknown): CardAddress {
  if (!/^[\da-f]{2}(:[\da-f]{2}){15}$/i.test(textIn('GID', gid))) throw protocolError('its GID is not 16 bytes');
  return { gid: formatGid(parseGid('gid', gid)), lid: numberIn('LID', lid ?? 0, 0, 0xbfff) };
}

export const gidText = (gid: string): string =>
  parseGid('gid', gid)
    .toString('hex')
    .replace(/..(?!$)/g, '$&:');

function bufferIn(fields: Fields, deviceCount: number): DescribedBuffer[] {
  const keys = listIn('keys', fields.rkey, MAX_DEVICES).map((key) => numberIn('key', key, 0, MAX_UINT32));
  // Memory that is not remotely accessible is listed all the same.
  if (keys.length === 0) return [];
  checkRange('count of keys', keys.length, deviceCount, deviceCount);
  const address = uint64In('address', fields.addr);
  const length = checkRange('length', Number(uint64In('length', fields.length)), 1, Number.MAX_SAFE_INTEGER);
  if (address + BigInt(length) > MAX_UINT64 + 1n) throw protocolError('it named memory beyond the address space');
  return [{ name: nameIn("buffer's name", fields.name), address, length, keys }];
}

function preferredIn(matrix: unknown): Descriptor['preferred'] {
  const entries = Object.entries(fieldsOf('priority_matrix', matrix ?? {}));
  checkRange('count of locations', entries.length, 0, MAX_LOCATIONS);
  const namesIn = (lists: unknown): string[] =>
    listIn('devices', listIn('lists of devices', lists, 2)[0], MAX_DEVICES).map((name) => nameIn('device', name));
  return new Map(entries.map(([location, lists]) => [location, namesIn(lists)]));
}

export function decodeDescriptor(fields: Fields): Descriptor {
  const protocols = [fields.protocol].flat().map((protocol) => nameIn('protocol', protocol));
  if (!protocols.includes('rdma')) {
    const message = `The engine's protocol is ${quote(protocols.slice(0, 8).join())}. This library speaks only "rdma".`;
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', message);
  }
  const devices = listIn('devices', fields.devices, MAX_DEVICES).map((entry) => {
    const { name, gid, lid } = fieldsOf('device', entry);
    return { name: nameIn('device', name), ...addressIn(gid, lid) };
  });
  const buffers = listIn('buffers', fields.buffers, MAX_BUFFERS).flatMap((entry) =>
    bufferIn(fieldsOf('buffer', entry), devices.length),
  );
  const name = nameIn('name', fields.rdma_server_name || fields.name);
  return { name, devices, buffers, preferred: preferredIn(fields.priority_matrix) };
}

/** A buffer's place in a descriptor. It is text, since JSON.stringify has no way to write every address. */
export function encodeBuffer({ name, address, length, keys }: DescribedBuffer): string {
  return `{"addr":${address},${JSON.stringify({ name, length, rkey: keys, lkey: keys.map(() => 0) }).slice(1)}`;
}

/** Mooncake numbers the devices as the matrix first names them, so that has the same order. */
export function encodeDescriptor(name: string, devices: RemoteDevice[], buffers: string[]): string {
  const fields = {
    name,
    protocol: 'rdma',
    devices: devices.map(({ name, lid, gid }) => ({ name, lid, gid: gidText(gid) })),
    priority_matrix: { 'cpu:0': [devices.map((device) => device.name), []] },
  };
  return `{"buffers":[${buffers.join()}],${JSON.stringify(fields).slice(1)}`;
}

export function decodeHandshake(fields: Fields): Handshake {
  const numbers = listIn('queue pairs', fields.qp_num, MAX_QUEUE_PAIRS);
  return {
    senderPath: nameIn('path', fields.local_nic_path ?? ''),
    receiverPath: nameIn('path', fields.peer_nic_path ?? ''),
    queuePairNumbers: numbers.map((number) => numberIn('queue pair number', number, 2, MAX_UINT24 - 1)),
    address: fields.local_gid ? addressIn(fields.local_gid, fields.local_lid) : undefined,
    refusal: textIn('reply_msg', fields.reply_msg ?? '').slice(0, 1024),
  };
}

/** It has no `ready_ack`, so no further message follows it. */
export function encodeHandshake(given: Partial<Handshake>): Fields {
  const { senderPath = '', receiverPath = '', queuePairNumbers = [], address, refusal = '' } = given;
  return {
    local_nic_path: senderPath,
    peer_nic_path: receiverPath,
    qp_num: queuePairNumbers,
    local_gid: address === undefined ? '' : gidText(address.gid),
    local_lid: address?.lid ?? 0,
    reply_msg: refusal,
  };
}

export function splitPath(path: string): { engine: string; device: string } {
  const at = path.lastIndexOf('@');
  if (at <= 0) throw protocolError(`its path ${quote(path)} names no device`);
  return { engine: path.slice(0, at), device: path.slice(at + 1) };
}
