import { integer, knownOptions, parseUnsigned, typeError } from '../../support';
import {
  currentPort,
  type Endpoint,
  endpointGids,
  MAX_UINT24,
  mtuCodeOf,
  type PeerEndpoint,
  pkeyIndexOf,
  portDownError,
  readEndpoint,
  ROUTE_OPTIONS,
  type RouteOptions,
  routeTo,
  summarizeRoute,
} from '../address';
import { type OpenDevice, TRANSPORTS, unsupportedError } from '../device';
import type { RemoteAccess } from '../memory';
import { type Change, encodeAttributes, type QueuePairAttributes, type RetryOptions } from './attributes';
import type { QueuePairSettings } from './settings';

// The steps that take a queue pair from reset to ready without rdma_cm.

/** Options of a queue pair's `connect`. */
export interface QueuePairConnectOptions extends RouteOptions, RetryOptions {
  /** The largest payload of a packet, which both sides must agree on. The default is the smaller of the two ports'. */
  mtuBytes?: number;
  /**
   * The sequence number of the first packet that this side sends, for a peer that expects a fixed one, such as 0. It
   * may be text. The default is the random one of this queue pair's `endpoint`.
   */
  sendSequenceNumber?: number | string;
}

export const RETRY_OPTIONS = [
  'ackTimeout',
  'retryCount',
  'receiverNotReadyRetryCount',
  'receiverNotReadyDelay',
  'readDepth',
] as const;
/** With the retries, this gives up on a silent peer after about four seconds. */
const DEFAULT_ACK_TIMEOUT = 536;
/** Not 7 retries, which rxe reads as for ever. */
export const RETRY_DEFAULTS = { retryCount: 6, receiverNotReadyRetryCount: 7, receiverNotReadyDelay: 0.64 };
/** Not 255, which rdma_cm reads as "the device's most". */
export const MAX_READ_DEPTH = 128;
/** What a peer that does not say can be trusted to serve. */
const SAFE_READ_DEPTH = 1;

/** The queue pair allows all that the device can do: access is granted region by region. */
export function fullAccess(device: OpenDevice): RemoteAccess {
  const { support } = device;
  return {
    remoteRead: true,
    remoteWrite: true,
    remoteAtomic: support.advertised.atomics,
    remoteFlush: support.mayHave('flush'),
    remoteFlushPersistent: support.mayHave('flushPersistent'),
  };
}

function responderDepthOf({ limits }: OpenDevice): number {
  return Math.min(limits.maxResponderDepth, MAX_READ_DEPTH);
}

export function initialSteps(device: OpenDevice, { type, port, pkey, queueKey }: QueuePairSettings): Change[] {
  const pkeyIndex = pkey === undefined ? 0 : pkeyIndexOf(device, port.number, pkey);
  const steps: QueuePairAttributes[] = [
    { state: 'init', port: port.number, pkeyIndex, queueKey, access: fullAccess(device) },
  ];
  if (!TRANSPORTS[type].connected)
    steps.push({ state: 'readyToReceive' }, { state: 'readyToSend', sendSequenceNumber: 0 });
  return steps.map((step) => encodeAttributes(type, step));
}

export function endpointOf(
  device: OpenDevice,
  settings: QueuePairSettings,
  queuePairNumber: number,
  sequenceNumber: number,
): Endpoint {
  const port = currentPort(device, settings.port.number);
  return {
    version: 1,
    type: settings.type,
    queuePairNumber,
    sequenceNumber,
    lid: port.lid,
    ...endpointGids(port, settings.source.on(port)),
    mtuBytes: port.mtuBytes,
    responderDepth: TRANSPORTS[settings.type].reliable ? responderDepthOf(device) : 0,
    ...(!TRANSPORTS[settings.type].connected && { queueKey: settings.queueKey }),
  };
}

/** Checks everything first, so that a bad argument leaves the queue pair as it was. */
export function planConnection(
  device: OpenDevice,
  settings: QueuePairSettings,
  announcedSequenceNumber: number,
  endpoint: PeerEndpoint,
  given: QueuePairConnectOptions,
): { steps: Change[]; routeSummary: string } {
  const { type } = settings;
  if (!TRANSPORTS[type].connected)
    throw unsupportedError('connect', 'A queue pair of type ud has no connection. Give each send a `to`.');
  if (device.transport === 'iwarp') {
    throw unsupportedError(
      'connect',
      `${device.name} is an iWARP device, which connects only by address. Use connect() and listen().`,
    );
  }
  const peer = readEndpoint(endpoint);
  if ((peer.type ?? type) !== type) throw typeError('endpoint.type', `'${type}', like this queue pair`, peer.type);
  const options = knownOptions(given, [...ROUTE_OPTIONS, ...RETRY_OPTIONS, 'mtuBytes', 'sendSequenceNumber']);
  const chosen = options.sendSequenceNumber ?? announcedSequenceNumber;
  const sendSequenceNumber = Number(parseUnsigned('sendSequenceNumber', chosen, MAX_UINT24));
  const port = currentPort(device, settings.port.number);
  if (port.state !== 'active') throw portDownError(device.name, port);

  const overridesGid = (options.gidIndex ?? options.sourceGid) !== undefined;
  const address = routeTo(port, peer, overridesGid ? options : { ...options, ...settings.source.on(port) });
  const largestMtu = Math.min(port.mtuBytes, peer.mtuBytes ?? Infinity, options.path?.mtuBytes ?? Infinity);
  mtuCodeOf('mtuBytes', options.mtuBytes ?? largestMtu);
  const mtuBytes = integer('mtuBytes', options.mtuBytes ?? largestMtu, 256, port.mtuBytes);
  const maxReadDepth = Math.min(device.limits.maxReadDepth, peer.responderDepth ?? MAX_READ_DEPTH);
  const readDepth = options.readDepth ?? Math.min(maxReadDepth, peer.responderDepth ?? SAFE_READ_DEPTH);

  const toReceive: QueuePairAttributes = {
    state: 'readyToReceive',
    address,
    mtuBytes,
    pkeyIndex: options.path && pkeyIndexOf(device, port.number, options.path.pkey),
    remoteQueuePairNumber: peer.queuePairNumber,
    receiveSequenceNumber: peer.sequenceNumber,
    responderDepth: responderDepthOf(device),
    receiverNotReadyDelay: options.receiverNotReadyDelay ?? RETRY_DEFAULTS.receiverNotReadyDelay,
  };
  const toSend: QueuePairAttributes = {
    state: 'readyToSend',
    sendSequenceNumber,
    ackTimeout:
      options.ackTimeout ?? Math.max(DEFAULT_ACK_TIMEOUT, 2 * (options.path?.packetLifetimeMilliseconds ?? 0)),
    retryCount: options.retryCount ?? RETRY_DEFAULTS.retryCount,
    receiverNotReadyRetryCount: options.receiverNotReadyRetryCount ?? RETRY_DEFAULTS.receiverNotReadyRetryCount,
    readDepth: integer('readDepth', readDepth, 0, maxReadDepth),
  };
  const localType = port.gids.find(({ index }) => index === address.gidIndex)?.type;
  const peerType = peer.gids.find(({ gid, type }) => gid === address.gid && type === localType)?.type;
  return {
    steps: [toReceive, toSend].map((step) => encodeAttributes(type, step)),
    routeSummary: summarizeRoute(port, address, mtuBytes, peerType),
  };
}
