import { closedError, integer, knownOptions, MAX_UINT32, oneOf, parseUnsigned, typeError } from '../../support';
import { DEFAULT_QUEUE_KEY } from '../address/endpoint';
import type { PkeyLike } from '../address/pkey';
import { choosePort, pkeyIndexOf, type Port } from '../address/port';
import { type GidOptions, usableGids } from '../address/routing';
import { CompletionQueue } from '../objects/completion-queue';
import type { ProtectionDomain } from '../objects/protection-domain';
import { SharedReceiveQueue } from '../objects/shared-receive-queue';
import { checkDomain } from '../requests/work-queue';

/** Reliable connected, unreliable connected, or unreliable datagram. */
export type QueuePairType = 'rc' | 'uc' | 'ud';

/** The sizes of a queue pair, and what it shares with others. */
export interface QueueOptions {
  /** How many requests other than receives can be posted at once. The default is 64. */
  sendDepth?: number;
  /** How many receives can be posted at once. The default is 64. */
  receiveDepth?: number;
  /** How many segments a request may have. The default is 4. */
  maxSegments?: number;
  /** Sends and writes up to this size are copied as they are posted. The default is 64, where the device allows. */
  maxInlineBytes?: number;
  /** With promises, a run of writes asks for a completion at least this often. The default is 16. */
  signalInterval?: number;
  /** Where it reports. The default is a queue of its own, in promise mode. */
  completionQueue?: CompletionQueue;
  /** Where its receives come from, instead of a queue of its own. */
  sharedReceiveQueue?: SharedReceiveQueue;
}

/** Options of `createQueuePair`. */
export interface QueuePairOptions<Type extends QueuePairType = QueuePairType> extends QueueOptions, GidOptions {
  /** The default is `rc`. */
  type?: Type;
  /** The default is the first active port. */
  port?: number;
  /** Its partition, with either membership bit. The default is the first entry of the port's table. */
  pkey?: PkeyLike;
  /** The Q_Key that a datagram must carry to reach it. The default is rdma_cm's, 0x01234567. */
  queueKey?: number;
}

export interface QueuePairSettings {
  type: QueuePairType;
  port: Port;
  pkeyIndex: number;
  queueKey: number;
  gidOptions: GidOptions;
  sendDepth: number;
  receiveDepth: number;
  maxSegments: number;
  maxInlineBytes: number;
  signalInterval: number;
  completionQueue: CompletionQueue | undefined;
  sharedReceiveQueue: SharedReceiveQueue | undefined;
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
const MAX_SEGMENTS = 128;

export function segmentsFrom(given: number | undefined, deviceLimit: number, datagram: boolean): number {
  // A datagram's route header takes one.
  const limit = Math.min(deviceLimit - (datagram ? 1 : 0), MAX_SEGMENTS);
  return integer('maxSegments', given ?? Math.min(DEFAULTS.segments, limit), 1, limit);
}

function checkShared(domain: ProtectionDomain, type: QueuePairType, options: QueueOptions): void {
  const { completionQueue: completions, sharedReceiveQueue: shared } = options;
  if (completions !== undefined) {
    if (!(completions instanceof CompletionQueue) || completions.device.name !== domain.device.name) {
      throw typeError('completionQueue', `a completion queue of ${domain.device.name}`, completions);
    }
    if (completions.closed) throw closedError('completion queue');
  }
  if (shared === undefined) return;
  if (!(shared instanceof SharedReceiveQueue)) throw typeError('sharedReceiveQueue', 'a shared receive queue', shared);
  checkDomain('shared receive queue', shared, domain);
  if (type !== (shared.datagram ? 'ud' : 'rc')) {
    throw typeError(
      'type',
      `'${shared.datagram ? 'ud' : 'rc'}', as the shared receive queue's datagram option says`,
      type,
    );
  }
  if (options.receiveDepth !== undefined)
    throw typeError('receiveDepth', 'absent with sharedReceiveQueue', options.receiveDepth);
}

export function settingsFrom(domain: ProtectionDomain, options: QueuePairOptions): QueuePairSettings {
  knownOptions(options, [...QUEUE_OPTIONS, 'type', 'port', 'pkey', 'queueKey', 'gidIndex', 'sourceGid']);
  domain.lifetime.assertOpen();
  const { device } = domain;
  const type = oneOf('type', options.type ?? 'rc', ['rc', 'uc', 'ud']);
  if (type !== 'rc') device.support.require(type === 'uc' ? 'unreliableConnection' : 'unreliableDatagram');
  checkShared(domain, type, options);

  const port = choosePort(device, options.port);
  const gidOptions = { gidIndex: options.gidIndex, sourceGid: options.sourceGid };
  usableGids(port, gidOptions);
  const depth = (name: 'sendDepth' | 'receiveDepth'): number =>
    integer(name, options[name] ?? DEFAULTS.depth, 1, device.limits.maxQueueDepth);
  const inlineBytes = options.maxInlineBytes ?? device.support.largestInline(DEFAULTS.inlineBytes);
  return {
    type,
    port,
    gidOptions,
    pkeyIndex: options.pkey === undefined ? 0 : pkeyIndexOf(device, port.number, options.pkey),
    queueKey: Number(parseUnsigned('queueKey', options.queueKey ?? DEFAULT_QUEUE_KEY, MAX_UINT32)),
    sendDepth: depth('sendDepth'),
    receiveDepth: options.sharedReceiveQueue ? 0 : depth('receiveDepth'),
    maxSegments: segmentsFrom(options.maxSegments, device.limits.maxSegments, type === 'ud'),
    maxInlineBytes: integer(
      'maxInlineBytes',
      inlineBytes,
      0,
      inlineBytes > 0 ? device.support.largestInline(inlineBytes) : 0,
    ),
    signalInterval: integer('signalInterval', options.signalInterval ?? DEFAULTS.signalInterval, 1),
    completionQueue: options.completionQueue,
    sharedReceiveQueue: options.sharedReceiveQueue,
  };
}
