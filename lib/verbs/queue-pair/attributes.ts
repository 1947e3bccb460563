import type { NativeAttributes } from '../../binding';
import { flag, integer, knownOptions, MAX_UINT32, object, oneOf, stateError } from '../../support';
import {
  ackTimeoutCodeOf,
  type AddressVector,
  fromNativeAddress,
  MAX_UINT24,
  mtuBytesOf,
  mtuCodeOf,
  receiverNotReadyCodeOf,
  receiverNotReadyDelayOf,
  timeOf,
  toNativeAddress,
} from '../address';
import { type QueuePairType, TRANSPORTS } from '../device';
import { accessBitsOf, REMOTE_RIGHTS, type RemoteAccess, remoteAccessOf } from '../memory';

/** The state of a queue pair. */
export type QueuePairState =
  'reset' | 'init' | 'readyToReceive' | 'readyToSend' | 'sendQueueDrained' | 'sendQueueError' | 'error';

/** How a reliable queue pair deals with loss and with a slow peer. */
export interface RetryOptions {
  /** Milliseconds until a packet is sent again, rounded up to 4.096 µs times a power of two. `Infinity` never does. */
  ackTimeout?: number;
  /** How often a packet is sent again, 0 to 7. The default is 6, since Soft-RoCE reads 7 as for ever. */
  retryCount?: number;
  /** How often a send that finds no receive is tried again, 0 to 7. The default, 7, means for ever. */
  receiverNotReadyRetryCount?: number;
  /** Milliseconds that a peer whose send finds no receive here is asked to wait. The default is 0.64. */
  receiverNotReadyDelay?: number;
  /** How many of its reads and atomics may be under way. The default is as many as both sides allow. */
  readDepth?: number;
}

/** Every attribute of a queue pair, for `modify` and `query`. */
export interface QueuePairAttributes extends RetryOptions {
  /** The state to enter. */
  state?: QueuePairState;
  /** Its port. */
  port?: number;
  /** Its partition's place in the port's P_Key table. */
  pkeyIndex?: number;
  /** The Q_Key that a datagram must carry. */
  queueKey?: number;
  /** What the peer may do at all. Each region must allow it as well. */
  access?: RemoteAccess;
  /** Where its packets go. */
  address?: AddressVector;
  /** The largest payload of a packet. */
  mtuBytes?: number;
  /** The peer's queue pair. */
  remoteQueuePairNumber?: number;
  /** The sequence number of the next packet to come. */
  receiveSequenceNumber?: number;
  /** The sequence number of the next packet to go. */
  sendSequenceNumber?: number;
  /** How many of the peer's reads and atomics it serves at once. */
  responderDepth?: number;
  /** Asks for the `sendQueueDrained` event. */
  notifyWhenDrained?: boolean;
  /** The path to fail over to. */
  alternatePath?: { address: AddressVector; pkeyIndex: number; ackTimeout: number };
  /** The state of failing over. */
  migrationState?: 'migrated' | 'rearm' | 'armed';
}

type Name = keyof QueuePairAttributes;
type Given = Required<QueuePairAttributes>;

interface Codec<Value> {
  /** Its bit of ibv_qp_attr_mask. */
  bit: number;
  encode(value: Value): Partial<NativeAttributes>;
  decode(native: NativeAttributes): Value | undefined;
}

/** In the order of ibv_qp_state and ibv_mig_state. */
export const STATES: readonly QueuePairState[] = [
  'reset',
  'init',
  'readyToReceive',
  'readyToSend',
  'sendQueueDrained',
  'sendQueueError',
  'error',
];
const MIGRATION_STATES = ['migrated', 'rearm', 'armed'] as const;

function count(name: Name & keyof NativeAttributes, bit: number, maximum: number): Codec<number> {
  return {
    bit,
    encode: (value) => ({ [name]: integer(name, value, 0, maximum) }),
    decode: (native) => native[name] as number,
  };
}

const ackTimeoutOf = (code: number): number => (code === 0 ? Infinity : timeOf(code));

const CODECS: { [Each in Name]-?: Codec<Given[Each]> } = {
  state: {
    bit: 0,
    encode: (state) => ({ state: STATES.indexOf(oneOf('state', state, STATES)) }),
    decode: ({ state }) => STATES[state],
  },
  notifyWhenDrained: {
    bit: 2,
    encode: (value) => ({ notifyWhenDrained: Number(flag('notifyWhenDrained', value)) }),
    decode: () => undefined,
  },
  access: {
    bit: 3,
    encode: (access) => ({ access: accessBitsOf(knownOptions(access, REMOTE_RIGHTS), REMOTE_RIGHTS) }),
    decode: ({ access }) => remoteAccessOf(access),
  },
  pkeyIndex: count('pkeyIndex', 4, 0xffff),
  port: count('port', 5, 255),
  queueKey: count('queueKey', 6, MAX_UINT32),
  address: {
    bit: 7,
    encode: (address) => ({ address: toNativeAddress(address) }),
    decode: ({ address }) => fromNativeAddress(address),
  },
  mtuBytes: {
    bit: 8,
    encode: (bytes) => ({ mtu: mtuCodeOf('mtuBytes', bytes) }),
    decode: ({ mtu }) => mtuBytesOf(mtu),
  },
  ackTimeout: {
    bit: 9,
    encode: (time) => ({ ackTimeout: ackTimeoutCodeOf(time) }),
    decode: ({ ackTimeout }) => ackTimeoutOf(ackTimeout),
  },
  retryCount: count('retryCount', 10, 7),
  receiverNotReadyRetryCount: count('receiverNotReadyRetryCount', 11, 7),
  receiveSequenceNumber: count('receiveSequenceNumber', 12, MAX_UINT24),
  readDepth: count('readDepth', 13, 255),
  alternatePath: {
    bit: 14,
    encode: (path) => ({
      alternateAddress: toNativeAddress(object('alternatePath', path).address),
      alternatePort: path.address.port,
      alternatePkeyIndex: integer('alternatePath.pkeyIndex', path.pkeyIndex, 0, 0xffff),
      alternateAckTimeout: ackTimeoutCodeOf(path.ackTimeout),
    }),
    decode: ({ alternatePort, alternateAddress, alternatePkeyIndex: pkeyIndex, alternateAckTimeout }) =>
      alternatePort === 0
        ? undefined
        : { address: fromNativeAddress(alternateAddress), pkeyIndex, ackTimeout: ackTimeoutOf(alternateAckTimeout) },
  },
  receiverNotReadyDelay: {
    bit: 15,
    encode: (time) => ({ receiverNotReadyDelay: receiverNotReadyCodeOf(time) }),
    decode: (native) => receiverNotReadyDelayOf(native.receiverNotReadyDelay),
  },
  sendSequenceNumber: count('sendSequenceNumber', 16, MAX_UINT24),
  responderDepth: count('responderDepth', 17, 255),
  migrationState: {
    bit: 18,
    encode: (state) => ({ migrationState: MIGRATION_STATES.indexOf(oneOf('migrationState', state, MIGRATION_STATES)) }),
    decode: ({ migrationState }) => MIGRATION_STATES[migrationState],
  },
  remoteQueuePairNumber: count('remoteQueuePairNumber', 20, MAX_UINT24),
};

export const ADDRESS_BIT = 1 << CODECS.address.bit;
export const SEND_SEQUENCE_BIT = 1 << CODECS.sendSequenceNumber.bit;
const NAMES = Object.keys(CODECS) as Name[];
const CONNECTED_ONLY: Name[] = [
  'access',
  'address',
  'mtuBytes',
  'remoteQueuePairNumber',
  'receiveSequenceNumber',
  'alternatePath',
  'migrationState',
];
const RELIABLE_ONLY: Name[] = [
  'ackTimeout',
  'retryCount',
  'receiverNotReadyRetryCount',
  'receiverNotReadyDelay',
  'readDepth',
  'responderDepth',
];

function appliesTo(type: QueuePairType, name: Name): boolean {
  const { connected, reliable } = TRANSPORTS[type];
  if (RELIABLE_ONLY.includes(name)) return reliable;
  return CONNECTED_ONLY.includes(name) ? connected : name !== 'queueKey' || !connected;
}

const BASICS: Name[] = ['pkeyIndex', 'port', 'access', 'queueKey'];
const WHILE_SENDING: Name[] = ['access', 'queueKey', 'alternatePath', 'migrationState', 'receiverNotReadyDelay'];

/** What the kernel demands and allows for each change, for all types together. */
const TRANSITIONS: Record<string, { required?: Name[]; optional?: Name[] } | undefined> = {
  'reset init': { required: BASICS },
  'init init': { optional: BASICS },
  'init readyToReceive': {
    required: [
      'address',
      'mtuBytes',
      'remoteQueuePairNumber',
      'receiveSequenceNumber',
      'responderDepth',
      'receiverNotReadyDelay',
    ],
    optional: ['pkeyIndex', 'access', 'queueKey', 'alternatePath'],
  },
  'readyToReceive readyToSend': {
    required: ['sendSequenceNumber', 'ackTimeout', 'retryCount', 'receiverNotReadyRetryCount', 'readDepth'],
    optional: WHILE_SENDING,
  },
  'readyToSend readyToSend': { optional: WHILE_SENDING },
  'readyToSend sendQueueDrained': { optional: ['notifyWhenDrained'] },
  'sendQueueDrained readyToSend': { optional: WHILE_SENDING },
  'sendQueueDrained sendQueueDrained': { optional: [...BASICS, ...WHILE_SENDING, ...RELIABLE_ONLY, 'address'] },
};

const givenNames = (attributes: QueuePairAttributes): Name[] => NAMES.filter((name) => attributes[name] !== undefined);

export function readAttributes(given: QueuePairAttributes): QueuePairAttributes {
  return knownOptions(given, NAMES);
}

/** The kernel answers every mistake here with a bare EINVAL. Returns the state that the change leads to. */
export function checkTransition(
  type: QueuePairType,
  from: QueuePairState,
  attributes: QueuePairAttributes,
): QueuePairState {
  const to = oneOf('state', attributes.state ?? from, STATES);
  const rule = to === 'reset' || (to === 'error' && from !== 'reset') ? {} : TRANSITIONS[`${from} ${to}`];
  if (rule === undefined) throw stateError(`A queue pair cannot go from ${from} to ${to}. Every state leads to reset.`);

  const change = `To go from ${from} to ${to}, a queue pair of type ${type}`;
  const required = (rule.required ?? []).filter((name) => appliesTo(type, name));
  const allowed = [...new Set([...required, ...(rule.optional ?? []).filter((name) => appliesTo(type, name))])];
  const missing = required.filter((name) => attributes[name] === undefined);
  if (missing.length > 0) throw new TypeError(`${change} also needs ${missing.join(', ')}`);
  const illegal = givenNames(attributes).filter((name) => name !== 'state' && !allowed.includes(name));
  if (illegal.length > 0) {
    throw new TypeError(`${change} takes ${allowed.join(', ') || 'only state'}, but received ${illegal.join(', ')}`);
  }
  return to;
}

export interface Change {
  attributes: Partial<NativeAttributes>;
  mask: number;
}

function maskOf(names: readonly Name[]): number {
  return names.reduce((mask, name) => mask | (1 << CODECS[name].bit), 0);
}

/** Leaves out what the type has no use for. */
export function encodeAttributes(type: QueuePairType, attributes: QueuePairAttributes): Change {
  const names = givenNames(attributes).filter((name) => appliesTo(type, name));
  const parts = names.map((name) => (CODECS[name] as Codec<unknown>).encode(attributes[name]));
  return { attributes: Object.assign({}, ...parts), mask: maskOf(names) };
}

export function queryAttributes(type: QueuePairType, query: (mask: number) => NativeAttributes): QueuePairAttributes {
  const names = NAMES.filter((name) => appliesTo(type, name) && name !== 'notifyWhenDrained');
  const native = query(maskOf(names));
  return Object.fromEntries(
    names.map((name) => [name, CODECS[name].decode(native)]).filter(([, value]) => value !== undefined),
  );
}
