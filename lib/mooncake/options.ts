import { type BlockList, isIP } from 'node:net';
import { hostFrom, ipAddress, isWildcard, portFrom } from '../cm';
import { blockListFrom, integer, knownOptions, positiveDuration, typeError } from '../support';
import { type SliceSizes, sliceSizesFrom } from '../transfer';
import { devicesFrom } from '../transport';
import { mtuCodeOf } from '../verbs';
import type { Caller } from './responder';

/** Options of `createEngine`. */
export interface EngineOptions {
  /** The address or name by which peers reach this engine. It is the only one that is bound. */
  host: string;
  /** The port. The default, 0, picks a free one. */
  port?: number | string;
  /** The only devices to use, such as `'mlx5_0'`. The default is all, up to 16. */
  devices?: readonly string[] | string;
  /** The MTU of its queue pairs. The protocol does not exchange it, so it must be the peer's. The default is each port's. */
  mtuBytes?: number;
  /** Addresses whose callers are turned away. */
  blockList?: BlockList;
  /** Sees each request before it is answered. Unless it gives `true`, the caller is turned away. */
  admit?: (caller: Caller) => boolean | Promise<boolean>;
  /** How many connections peers may have to this engine, one for each pair of cards. The default is 1,024. */
  maxPeers?: number;
  /** Milliseconds for each exchange by TCP. The default is 30 seconds. */
  handshakeTimeout?: number;
  /** Milliseconds without an answer from a peer's card, after which that peer counts as gone. The default is 10 seconds. */
  stallTimeout?: number;
  /** The most bytes of a transfer that go on one queue pair in one go, 4 KiB to 1 MiB. By default it is 256 KiB, and more on one that is fast enough. */
  sliceBytes?: number;
}

const OPTIONS = [
  ...['host', 'port', 'devices', 'mtuBytes', 'blockList', 'admit'],
  ...['maxPeers', 'handshakeTimeout', 'stallTimeout', 'sliceBytes'],
];

export interface Settings extends Pick<EngineOptions, 'host' | 'mtuBytes' | 'admit'>, SliceSizes {
  port: number;
  devices: string[] | undefined;
  isBlocked(address: string): boolean;
  maxPeers: number;
  handshakeTimeout: number;
  stallTimeout: number;
}

export function settingsFrom(options: EngineOptions): Settings {
  const given = knownOptions(options, OPTIONS);
  const { mtuBytes, admit } = given;
  const host = hostFrom('host', given.host);
  if (host === '' || (isIP(host) && isWildcard(ipAddress(host, 0))))
    throw typeError('host', 'the one address by which peers reach this engine', given.host);
  if (mtuBytes !== undefined) mtuCodeOf('mtuBytes', mtuBytes);
  if (admit !== undefined && typeof admit !== 'function') throw typeError('admit', 'a function', admit);
  return {
    host,
    mtuBytes,
    admit,
    port: portFrom('port', given.port ?? 0),
    devices: devicesFrom(given.devices),
    isBlocked: blockListFrom(given.blockList),
    maxPeers: integer('maxPeers', given.maxPeers ?? 1024, 0),
    handshakeTimeout: positiveDuration('handshakeTimeout', given.handshakeTimeout ?? 30_000),
    stallTimeout: positiveDuration('stallTimeout', given.stallTimeout ?? 10_000),
    ...sliceSizesFrom(given.sliceBytes),
  };
}
