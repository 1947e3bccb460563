import { addon, Backing, type Handle, type NativeDevice } from '../../binding';
import { RdmaError } from '../../support';
import type { OpenDevice } from './open-device';
import { type QueuePairType, TRANSPORTS } from './transports';

/** Something that a device may or may not be able to do. None implies another. */
export type FeatureName =
  | 'send'
  | 'write'
  | 'read'
  | 'readScatter'
  | 'sendWithImmediate'
  | 'writeWithImmediate'
  | 'sendWithInvalidate'
  | 'localInvalidate'
  | 'fetchAdd'
  | 'compareSwap'
  | 'atomicWrite'
  | 'flush'
  | 'flushPersistent'
  | 'memoryWindowType1'
  | 'memoryWindowType2'
  | 'sharedReceiveQueue'
  | 'unreliableConnection'
  | 'unreliableDatagram'
  | 'multicast'
  | 'onDemandPaging'
  | 'dmabuf'
  | 'maskedAtomics'
  | 'readV2';

/** What is known of one feature. */
export interface FeatureReport {
  /** `unknown` where nothing tried so far can tell. */
  readonly status: 'supported' | 'unsupported' | 'unknown';
  /** How it is known: from what the device advertises, from whether it accepted a trial, or from running it. */
  readonly evidence: 'none' | 'advertised' | 'accepted' | 'executed';
  /** The same in words. */
  readonly reason: string;
}

export type Advertised = Pick<NativeDevice<unknown>, 'flags' | 'atomics' | 'onDemandPaging' | 'scattersToCompletions'>;
type Check = (device: OpenDevice, advertised: Advertised) => FeatureReport;

/** Bits of ibv_qp_create_send_ops_flags. */
export const EXTENDED_OPERATIONS = { flush: 1 << 11, atomicWrite: 1 << 12 };
const OPCODES = { writeWithImmediate: 1, send: 2, sendWithImmediate: 3 };
const REFUSALS = ['ENOTSUP', 'EINVAL', 'ENOSYS', 'EPROTONOSUPPORT'];

const hasBit = (flags: bigint, bit: number): boolean => ((flags >> BigInt(bit)) & 1n) === 1n;

function claim(made: boolean, what: string): FeatureReport {
  return made
    ? { status: 'supported', evidence: 'advertised', reason: `The device advertises ${what}.` }
    : { status: 'unsupported', evidence: 'advertised', reason: `The device does not advertise ${what}.` };
}

function unknown(reason: string): FeatureReport {
  return { status: 'unknown', evidence: 'none', reason };
}

/** Only a plain refusal counts against a feature: running out of something says nothing about it. */
function trial(what: string, attempt: () => void, whenRefused = ''): FeatureReport {
  try {
    attempt();
    return { status: 'supported', evidence: 'accepted', reason: `The driver accepted ${what}.` };
  } catch (error) {
    if (!(error instanceof RdmaError) || error.code === 'ERR_RDMA_CLOSED') throw error;
    if (!REFUSALS.includes(error.code)) return unknown(`Trying ${what} gave: ${error.message}`);
    return { status: 'unsupported', evidence: 'accepted', reason: `The driver refused ${what}.${whenRefused}` };
  }
}

function queuePairs(type: QueuePairType): Check {
  return ({ lifetime }) =>
    trial(`a queue pair of type ${type}`, () => addon().tryQueuePair(lifetime.handle, TRANSPORTS[type].code, 0, 0));
}

function immediateData(name: 'sendWithImmediate' | 'writeWithImmediate'): Check {
  return ({ lifetime, transport, quirks }) => {
    const queues = (opcode: number): boolean => addon().tryPost(lifetime.handle, TRANSPORTS.rc.code, 0, 0, opcode);
    // Immediate data is optional only on iWARP, where providers turn down what they lack as it is posted.
    let refused = false;
    if (transport === 'iwarp' && !quirks.ringsWhenUnconnected)
      trial('a post', () => (refused = queues(OPCODES.send) && !queues(OPCODES[name])));
    return refused
      ? { status: 'unsupported', evidence: 'accepted', reason: 'The driver queues a plain send, but refused this.' }
      : unknown('Verbs has no flag for immediate data; only running it can tell.');
  };
}

/** The kernel and the library can each have these without the other. */
function extendedOperation(
  operation: keyof typeof EXTENDED_OPERATIONS,
  bit: number,
  what: string,
  release: number,
): Check {
  return ({ lifetime }, { flags }) => {
    if (!hasBit(flags, bit)) return claim(false, what);
    const attempt = (): void =>
      addon().tryQueuePair(lifetime.handle, TRANSPORTS.rc.code, 0, EXTENDED_OPERATIONS[operation]);
    return trial(
      `a queue pair with ${what}`,
      attempt,
      ` The kernel has it; libibverbs needs rdma-core ${release} or later.`,
    );
  };
}

const persistentFlush: Check = (device, advertised) => {
  const report = extendedOperation('flush', 39, 'persistent flush', 45)(device, advertised);
  if (report.status !== 'supported') return report;
  return unknown('It is advertised and accepted, but only a region of persistent memory could show that it works.');
};

function trialInDomain({ lifetime }: OpenDevice, what: string, attempt: (domain: Handle) => void): FeatureReport {
  return trial(what, () => {
    const domain = addon().createProtectionDomain(lifetime.handle);
    try {
      attempt(domain);
    } finally {
      addon().close(domain);
    }
  });
}

// A driver that has the call gets as far as complaining about the descriptor.
const dmabuf: Check = (device) =>
  trialInDomain(device, 'the dma-buf registration call', (domain) =>
    addon().createRegion(domain, 1, 0, Backing.Dmabuf, -1, 0),
  );

const atomics: Check = (_, advertised) => claim(advertised.atomics, 'atomics');

/** A kernel driver can advertise windows that its provider cannot allocate. */
function windows(type: 1 | 2, what: string): Check {
  return (device, { flags }) => {
    const flagged = type === 1 ? hasBit(flags, 17) : hasBit(flags, 23) || hasBit(flags, 24);
    if (!flagged || device.limits.maxWindows === 0) return claim(false, what);
    const report = trialInDomain(device, what, (domain) => addon().createWindow(domain, type));
    return report.status === 'unsupported' ? report : claim(true, what);
  };
}

const invalidation = windows(2, 'type 2 memory windows, which are all that a program can invalidate');

function outOfReach(what: string): Check {
  return () => ({ status: 'unsupported', evidence: 'none', reason: `libibverbs has no way to ask for ${what}.` });
}

/**
 * Each feature's meaning, its bit in a packed feature set, and how to check it without sending anything. A bit is
 * never reused.
 */
export const FEATURES: Record<FeatureName, { bit: number; summary: string; check: Check }> = {
  send: { bit: 0, summary: 'Send and receive', check: queuePairs('rc') },
  write: { bit: 1, summary: 'RDMA write', check: queuePairs('rc') },
  read: { bit: 2, summary: 'RDMA read', check: ({ limits }) => claim(limits.maxReadDepth > 0, 'reads') },
  readScatter: {
    bit: 3,
    summary: 'A read into several segments',
    check: ({ limits }) => claim(limits.maxReadSegments > 1, 'more than one segment in a read'),
  },
  sendWithImmediate: {
    bit: 4,
    summary: 'A send with 32 bits of immediate data',
    check: immediateData('sendWithImmediate'),
  },
  writeWithImmediate: { bit: 5, summary: 'A write that notifies the peer', check: immediateData('writeWithImmediate') },
  sendWithInvalidate: { bit: 6, summary: "A send that revokes the peer's window", check: invalidation },
  localInvalidate: { bit: 7, summary: "Revoking one's own window", check: invalidation },
  fetchAdd: { bit: 8, summary: '64-bit fetch and add', check: atomics },
  compareSwap: { bit: 9, summary: '64-bit compare and swap', check: atomics },
  atomicWrite: {
    bit: 10,
    summary: 'An 8-byte write that is never torn',
    check: extendedOperation('atomicWrite', 40, 'atomic write', 44),
  },
  flush: { bit: 11, summary: 'Making earlier writes visible', check: extendedOperation('flush', 38, 'flush', 45) },
  flushPersistent: { bit: 12, summary: 'Making earlier writes durable', check: persistentFlush },
  memoryWindowType1: {
    bit: 13,
    summary: 'Windows for a whole domain',
    check: windows(1, 'type 1 memory windows'),
  },
  memoryWindowType2: { bit: 14, summary: 'Windows for one queue pair', check: windows(2, 'type 2 memory windows') },
  sharedReceiveQueue: {
    bit: 15,
    summary: 'Receives shared by queue pairs',
    check: ({ limits }) => claim(limits.maxSharedReceiveQueues > 0, 'shared receive queues'),
  },
  unreliableConnection: { bit: 16, summary: 'UC queue pairs', check: queuePairs('uc') },
  unreliableDatagram: { bit: 17, summary: 'UD queue pairs', check: queuePairs('ud') },
  multicast: {
    bit: 18,
    summary: 'Datagrams to a group',
    check: ({ limits }) => claim(limits.maxMulticastGroups > 0, 'multicast groups'),
  },
  onDemandPaging: {
    bit: 19,
    summary: 'Regions that are not pinned',
    check: (_, advertised) => claim(advertised.onDemandPaging, 'on-demand paging'),
  },
  dmabuf: { bit: 20, summary: 'Regions in GPU or other device memory', check: dmabuf },
  maskedAtomics: { bit: 21, summary: 'Atomics on part of a word (RFC 7306)', check: outOfReach('masked atomics') },
  readV2: { bit: 22, summary: 'RDMA Read v2 (an iWARP draft)', check: outOfReach('RDMA Read v2') },
};

/** Every feature's name. */
export const featureNames: readonly FeatureName[] = Object.freeze(Object.keys(FEATURES) as FeatureName[]);
