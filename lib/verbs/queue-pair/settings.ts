import { integer, MAX_UINT32, oneOf, parseUnsigned } from '../../support';
import {
  choosePort,
  DEFAULT_QUEUE_KEY,
  type GidOptions,
  parsePkey,
  pkeyIndexOf,
  type PkeyLike,
  SourceChoice,
} from '../address';
import { type OpenDevice, QUEUE_PAIR_TYPES, type QueuePairType, TRANSPORTS, unsupportedError } from '../device';
import { MAX_SEGMENTS, type SendSettings } from '../requests';

/** Those of QueuePairOptions that are plain values. */
interface Options extends GidOptions {
  type?: QueuePairType;
  port?: number;
  pkey?: PkeyLike;
  queueKey?: number;
  sendDepth?: number;
  receiveDepth?: number;
  maxSegments?: number;
  maxInlineBytes?: number;
  signalInterval?: number;
}

export interface QueuePairSettings extends SendSettings {
  /** Not its index, which the subnet manager can change. */
  pkey: number | undefined;
  queueKey: number;
  receiveDepth: number;
  signalInterval: number;
}

export const QUEUE_OPTIONS = [
  'sendDepth',
  'receiveDepth',
  'maxSegments',
  'maxInlineBytes',
  'signalInterval',
  'completionQueue',
  'sharedReceiveQueue',
] as const;
const DEFAULTS = { depth: 64, segments: 4, inlineBytes: 64, signalInterval: 16 };

export function segmentsFrom(given: number | undefined, deviceLimit: number, datagram: boolean): number {
  // A datagram's route header takes one.
  const limit = Math.min(deviceLimit - (datagram ? 1 : 0), MAX_SEGMENTS);
  return integer('maxSegments', given ?? Math.min(DEFAULTS.segments, limit), 1, limit);
}

export function settingsFrom(device: OpenDevice, options: Options, sharesReceives: boolean): QueuePairSettings {
  const type = oneOf('type', options.type ?? 'rc', QUEUE_PAIR_TYPES);
  const transport = TRANSPORTS[type];
  if (transport.reliable && !device.support.mayHave(transport.feature)) {
    const advice = device.support.mayHave(TRANSPORTS.ud.feature)
      ? "Use datagrams, with { type: 'ud' }."
      : 'See `rdma-verbs probe`.';
    throw unsupportedError(
      transport.feature,
      `${device.name} has no reliable connections, which this needs. ${advice}`,
    );
  }
  device.support.require(transport.feature);

  const port = choosePort(device, options.port);
  const pkey = options.pkey === undefined ? undefined : parsePkey(options.pkey);
  if (pkey !== undefined) pkeyIndexOf(device, port.number, pkey);
  const depth = (name: 'sendDepth' | 'receiveDepth'): number =>
    integer(name, options[name] ?? DEFAULTS.depth, 1, device.limits.maxQueueDepth);
  const inlineBytes = integer(
    'maxInlineBytes',
    options.maxInlineBytes ?? device.support.largestInline(DEFAULTS.inlineBytes),
    0,
  );
  return {
    type,
    port,
    source: new SourceChoice(device, port, options),
    pkey,
    queueKey: Number(parseUnsigned('queueKey', options.queueKey ?? DEFAULT_QUEUE_KEY, MAX_UINT32)),
    sendDepth: depth('sendDepth'),
    receiveDepth: sharesReceives ? 0 : depth('receiveDepth'),
    maxSegments: segmentsFrom(options.maxSegments, device.limits.maxSegments, !transport.connected),
    maxInlineBytes: integer('maxInlineBytes', inlineBytes, 0, device.support.largestInline(inlineBytes)),
    signalInterval: integer('signalInterval', options.signalInterval ?? DEFAULTS.signalInterval, 1),
  };
}
