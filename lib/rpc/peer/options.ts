import { duration, flag, integer, object, Origin, positiveDuration, typeError } from '../../support';
import { sliceSizesFrom } from '../../transfer';
import { choiceFrom, type FallbackOptions, type TransportOptions } from '../../transport';
import type { Handler } from '../calls';
import { Budget } from '../messages';
import { Feature, Limit, OWN_VALUE_FEATURES } from '../protocol';
import type { Settings } from '../session';
import type { Methods } from './types';

/** What `connect` and `listen` both take. Each limit but `maxBufferedBytes` is for one peer. */
export interface PeerOptions extends Omit<TransportOptions, 'transport'> {
  /** What the other side may call: the object's own properties, as they are now. */
  methods?: Methods;
  /** The default is `'rdma'`. `'tcp'` copies, and needs no device. `'auto'` makes a server take both, and a client prefer RDMA. */
  transport?: 'rdma' | 'tcp' | 'auto';
  /** How many of the peer's calls may be under way. Further ones wait on its side. The default is 1,024. */
  maxCalls?: number;
  /** The longest argument, result or item that this side takes, 1 KiB to 1 GiB. The default is 64 MiB. */
  maxMessageBytes?: number;
  /** While so many bytes of results wait for the peer to take them, none of its handlers starts. The default is 64 MiB. */
  maxUnsentBytes?: number;
  /** How many bytes the calls of a whole server, client or pool may hold, 1 MiB at least. The default is 1 GiB. */
  maxBufferedBytes?: number;
  /** How many leases the peer may hold, up to 65,536. The default is 4,096. */
  maxLeases?: number;
  /** How many bytes they may cover together. The default is 4 GiB, or no limit with `trustPeers`. */
  maxLentBytes?: number;
  /** Shares one registration of each memory among all peers. Leases then do not hold against a hostile one. */
  trustPeers?: boolean;
  /** Milliseconds that slices get to drain after a revoke or an abort, before their lanes are cut. The default is 1,000. */
  revokeTimeout?: number;
  /** Milliseconds of silence after which a rail that is in use is dead. The default is 5,000. */
  railTimeout?: number;
  /** Milliseconds for each step of opening a rail or a lane. The default is 30 seconds. */
  handshakeTimeout?: number;
  /** The most bytes of a transfer that go on one lane in one go, 4 KiB to 1 MiB. By default it is 256 KiB, and more on a lane that is fast enough. */
  sliceBytes?: number;
}

export const PEER_OPTIONS = [
  ...['methods', 'transport', 'maxCalls', 'maxMessageBytes', 'maxUnsentBytes', 'maxLeases', 'maxLentBytes'],
  ...['trustPeers', 'revokeTimeout', 'railTimeout', 'handshakeTimeout', 'sliceBytes', 'rdmaPort', 'maxBufferedBytes'],
  ...['setup', 'devices'],
];

const MIB = 2 ** 20;

function methodsFrom(methods: Methods): Map<string, Handler> {
  const entries = Object.entries(object('methods', methods)).map(([name, method]): [string, Handler] => {
    if (typeof method !== 'function') throw typeError(`methods.${name}`, 'a function', method);
    return [name, (method as Handler).bind(methods)];
  });
  return new Map(entries);
}

export function settingsFrom(options: PeerOptions & FallbackOptions): Settings {
  const trustPeers = flag('trustPeers', options.trustPeers);
  const { maxMessageBytes = 64 * MIB, maxLentBytes = trustPeers ? Infinity : 4096 * MIB } = options;
  const methods = methodsFrom(options.methods ?? {});
  return {
    methods,
    features: OWN_VALUE_FEATURES | (methods.size > 0 ? Feature.HasMethods : 0),
    origin: new Origin(),
    choice: choiceFrom(options),
    maxCalls: integer('maxCalls', options.maxCalls ?? 1024, 1, Limit.Calls),
    maxMessageBytes: integer('maxMessageBytes', maxMessageBytes, Limit.LeastMessageBytes, Limit.MessageBytes),
    maxUnsentBytes: integer('maxUnsentBytes', options.maxUnsentBytes ?? 64 * MIB, 1),
    budget: new Budget(integer('maxBufferedBytes', options.maxBufferedBytes ?? 1024 * MIB, MIB)),
    maxLeases: integer('maxLeases', options.maxLeases ?? 4096, 0, Limit.Leases),
    maxLentBytes: maxLentBytes === Infinity ? Infinity : integer('maxLentBytes', maxLentBytes, 0),
    trustPeers,
    revokeTimeout: duration('revokeTimeout', options.revokeTimeout ?? 1000),
    railTimeout: positiveDuration('railTimeout', options.railTimeout ?? 5000),
    handshakeTimeout: positiveDuration('handshakeTimeout', options.handshakeTimeout ?? 30_000),
    ...sliceSizesFrom(options.sliceBytes),
  };
}
