import { connectLoopback } from '../../capabilities';
import { connect, type Connection, type ConnectOptions, formatAddress } from '../../cm';
import { RdmaError } from '../../support';
import {
  type CompletionQueue,
  type Device,
  type MemoryRegion,
  openDevice,
  type QueueOptions,
  type QueuePair,
  RemoteMemory,
} from '../../verbs';
import { CREDIT_DEPTH, encodeRequest, windowFor } from './protocol';
import { startTarget, targetQueues } from './target';

export const OPERATIONS: readonly Operation[] = ['send', 'write', 'read', 'fetchAdd', 'compareSwap'];
/** What the verbs can be measured with. */
export type Operation = 'send' | 'write' | 'read' | 'fetchAdd' | 'compareSwap';

export interface RigSettings {
  host: string | undefined;
  port: number;
  device: string | undefined;
  style: 'promise' | 'batch';
  size: number;
  depth: number;
  queuePairs: number;
  maxInlineBytes: number | undefined;
  busyPoll: number | undefined;
  timeout: number;
}

/** One queue pair of the measuring side. */
export interface Lane {
  readonly queuePair: QueuePair;
  readonly local: MemoryRegion;
  readonly remote: RemoteMemory;
  /** How many more operations to issue. Setting it to 0 ends a run. */
  remaining: number;
  /** How many operations this run has issued. */
  issued: number;
  /** How many sends the target has receives for. */
  credits: number;
}

/** All that the measuring side has. Closing `device` closes the rest. */
export interface Rig {
  device: Device;
  completionQueue: CompletionQueue;
  lanes: Lane[];
  peer: string;
  depth: number;
}

/** Issues each lane's `remaining` operations, `depth` at a time, and reports the milliseconds that some of them took. */
export type Driver = (operation: Operation, size: number, onSample: (milliseconds: number) => void) => Promise<void>;

type Opener = (queues: QueueOptions) => Promise<[QueuePair, RemoteMemory]>;

async function ask(options: ConnectOptions): Promise<Connection> {
  try {
    return await connect(options);
  } catch (error) {
    const { code, privateData } = error as RdmaError;
    const reason = code === 'ERR_RDMA_REJECTED' && privateData?.toString().replace(/[^ -~]/g, '');
    throw reason ? new RdmaError('ERR_RDMA_REJECTED', `The server refused: ${reason}`) : error;
  }
}

/** The port holds for as long as the connection does. */
export async function askForControl(options: ConnectOptions): Promise<{ connection: Connection; port: number }> {
  const connection = await ask({ ...options, privateData: encodeRequest({ size: 0, depth: 1 }) });
  const port = Buffer.concat([connection.peerPrivateData], 2).readUInt16BE();
  if (port !== 0) return { connection, port };
  connection.close();
  throw new RdmaError('ERR_RDMA_PROTOCOL', 'The server measures only the verbs. Update rdma-verbs there.');
}

async function openLanes(device: Device, peer: string, settings: RigSettings, open: Opener): Promise<Rig> {
  const { style, size, depth, queuePairs, maxInlineBytes, busyPoll } = settings;
  try {
    const completionQueue = device.createCompletionQueue({
      depth: queuePairs * (depth + CREDIT_DEPTH),
      mode: style === 'batch' ? 'manual' : 'promise',
      busyPoll,
    });
    const queues = { completionQueue, sendDepth: depth, receiveDepth: CREDIT_DEPTH, maxInlineBytes };
    const lanes: Lane[] = [];
    while (lanes.length < queuePairs) {
      const [queuePair, remote] = await open(queues);
      // Closing a queue pair completes nothing in a batch, so this is what ends a wait.
      queuePair.once('close', () => completionQueue.close());
      // iWARP cards deliver a read's data as a remote write.
      const local = queuePair.protectionDomain.allocate(size, { remoteWrite: device.transport === 'iwarp' });
      lanes.push({ queuePair, local, remote, remaining: 0, issued: 0, credits: windowFor(depth) });
    }
    return { device, completionQueue, lanes, peer, depth };
  } catch (error) {
    device.close();
    throw error;
  }
}

export async function openRig(settings: RigSettings): Promise<Rig> {
  const { host, port, size, depth, timeout } = settings;
  if (host === undefined) {
    const device = openDevice(settings.device);
    const domain = device.createProtectionDomain();
    return openLanes(device, 'loopback', settings, async (queues) => {
      const signal = AbortSignal.timeout(timeout);
      const [initiator, target] = await connectLoopback(domain, targetQueues(device, depth), signal, queues);
      return [initiator, startTarget(target, size).remote()];
    });
  }
  // The first connection tells which device the rest go through.
  const first = await ask({ host, port, timeout, privateData: encodeRequest({ size: 0, depth: 0 }) });
  const { device, protectionDomain } = first;
  return openLanes(device, formatAddress(first.remoteAddress), settings, async (queues) => {
    const privateData = encodeRequest({ size, depth });
    const { queuePair, peerPrivateData } = await ask({ host, port, timeout, protectionDomain, privateData, ...queues });
    return [queuePair, RemoteMemory.fromBytes(peerPrivateData)];
  });
}
