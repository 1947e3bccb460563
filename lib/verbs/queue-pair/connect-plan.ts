import { integer, knownOptions, typeError } from '../../support';
import { type Endpoint, MAX_ENDPOINT_GIDS, type PeerEndpoint, readEndpoint } from '../address/endpoint';
import { choosePort, pkeyIndexOf, portDownError } from '../address/port';
import { ROUTE_OPTIONS, type RouteOptions, routeTo, summarizeRoute, usableGids } from '../address/routing';
import { mtuCodeOf } from '../address/units';
import { unsupportedError } from '../device/feature-support';
import type { RemoteAccess } from '../memory/access';
import type { Device } from '../objects/device';
import { type Change, encodeAttributes, type QueuePairAttributes, type RetryOptions } from './attributes';
import type { QueuePairSettings } from './settings';

// The steps that take a queue pair from reset to ready without rdma_cm.

/** Options of a queue pair's `connect`. */
export interface QueuePairConnectOptions extends RouteOptions, RetryOptions {
  /** The largest payload of a packet, which both sides must agree on. The default is the smaller of the two ports'. */
  mtuBytes?: number;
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
export function fullAccess(device: Device): RemoteAccess {
  const { support } = device;
  return {
    remoteRead: true,
    remoteWrite: true,
    remoteAtomic: support.advertised.atomics,
    remoteFlush: support.mayHave('flush'),
    remoteFlushPersistent: support.mayHave('flushPersistent'),
  };
}

function responderDepthOf({ limits }: Device): number {
  return Math.min(limits.maxResponderDepth, MAX_READ_DEPTH);
}

export function initialSteps(device: Device, { type, port, pkeyIndex, queueKey }: QueuePairSettings): Change[] {
  const steps: QueuePairAttributes[] = [
    { state: 'init', port: port.number, pkeyIndex, queueKey, access: fullAccess(device) },
  ];
  if (type === 'ud') steps.push({ state: 'readyToReceive' }, { state: 'readyToSend', sendSequenceNumber: 0 });
  return steps.map((step) => encodeAttributes(type, step));
}

export function endpointOf(
  device: Device,
  settings: QueuePairSettings,
  queuePairNumber: number,
  sequenceNumber: number,
): Endpoint {
  const port = choosePort(device, settings.port.number);
  const gids = usableGids(port, settings.gidOptions).slice(0, MAX_ENDPOINT_GIDS);
  return {
    version: 1,
    type: settings.type,
    queuePairNumber,
    sequenceNumber,
    lid: port.lid,
    gid: gids[0]?.gid ?? '::',
    gids: gids.map(({ gid, type }) => ({ gid, type })),
    mtuBytes: port.mtuBytes,
    responderDepth: settings.type === 'rc' ? responderDepthOf(device) : 0,
    ...(settings.type === 'ud' && { queueKey: settings.queueKey }),
  };
}

/** Checks everything first, so that a bad argument leaves the queue pair as it was. */
export function planConnection(
  device: Device,
  settings: QueuePairSettings,
  sendSequenceNumber: number,
  endpoint: PeerEndpoint,
  options: QueuePairConnectOptions,
): { steps: Change[]; routeSummary: string } {
  const { type } = settings;
  if (type === 'ud')
    throw unsupportedError('connect', 'A queue pair of type ud has no connection. Give each send a `to`.');
  if (device.transport === 'iwarp') {
    throw unsupportedError(
      'connect',
      `${device.name} is an iWARP device, which connects only by address. Use connect() and listen().`,
    );
  }
  const peer = readEndpoint(endpoint);
  if ((peer.type ?? type) !== type) throw typeError('endpoint.type', `'${type}', like this queue pair`, peer.type);
  knownOptions(options, [...ROUTE_OPTIONS, ...RETRY_OPTIONS, 'mtuBytes']);
  const port = choosePort(device, settings.port.number);
  if (port.state !== 'active') throw portDownError(device.name, port);

  const overridesGid = (options.gidIndex ?? options.sourceGid) !== undefined;
  const address = routeTo(port, peer, overridesGid ? options : { ...options, ...settings.gidOptions });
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
