import { readFileSync } from 'node:fs';
import type { NativeIdentity } from '../../binding';
import { RdmaError } from '../../support';

/** What identifies a device. */
export interface DeviceInfo {
  /** The kernel's name for it, such as `mlx5_0`. */
  readonly name: string;
  /** Its node GUID, written as `ibv_devinfo` does. */
  readonly guid: string;
  /** The protocol that it speaks. RoCE is `infiniband` on an Ethernet port. */
  readonly transport: 'infiniband' | 'iwarp' | 'other';
}

/** The most that a device offers. */
export interface DeviceLimits {
  /** The size of a region. */
  readonly maxRegionBytes: bigint;
  /** Regions. */
  readonly maxRegions: number;
  /** Memory windows. */
  readonly maxWindows: number;
  /** Protection domains. */
  readonly maxProtectionDomains: number;
  /** Queue pairs. */
  readonly maxQueuePairs: number;
  /** A queue pair's `sendDepth` or `receiveDepth`. */
  readonly maxQueueDepth: number;
  /** The segments of an operation. */
  readonly maxSegments: number;
  /** The segments of a read. */
  readonly maxReadSegments: number;
  /** Reads and atomics that a queue pair has under way. */
  readonly maxReadDepth: number;
  /** Reads and atomics that a queue pair serves at once. */
  readonly maxResponderDepth: number;
  /** Completion queues. */
  readonly maxCompletionQueues: number;
  /** The depth of a completion queue. */
  readonly maxCompletionQueueDepth: number;
  /** The interrupts that completion queues can be spread over. */
  readonly completionVectors: number;
  /** Shared receive queues. */
  readonly maxSharedReceiveQueues: number;
  /** The depth of a shared receive queue. */
  readonly maxSharedReceiveQueueDepth: number;
  /** The segments of a receive on a shared queue. */
  readonly maxSharedReceiveQueueSegments: number;
  /** Address handles. */
  readonly maxAddressHandles: number;
  /** Multicast groups. */
  readonly maxMulticastGroups: number;
}

/** What the kernel calls a device now, if sysfs says. libibverbs never learns of a rename, and there is no event. */
export function currentNameOf({ folder }: NativeIdentity): string | undefined {
  if (folder === '') return undefined;
  try {
    return readFileSync(`${folder}/ibdev`, 'utf8').trim();
  } catch {
    // The device is gone, or this process has no sysfs or no descriptor left.
    return undefined;
  }
}

export function deviceInfoOf(identity: NativeIdentity): DeviceInfo {
  const { firstName, guid, transport } = identity;
  const transports = ['infiniband', 'iwarp'] as const;
  return {
    name: currentNameOf(identity) ?? firstName,
    guid: guid.toString('hex').replace(/(.{4})(?!$)/g, '$1:'),
    transport: transports[transport] ?? 'other',
  };
}

export function deviceLostError(name: string | undefined): RdmaError {
  const message = `${name ?? 'The device'} has failed or been removed. See the kernel log, and open it again when it is back.`;
  return new RdmaError('ERR_RDMA_DEVICE_LOST', message);
}
