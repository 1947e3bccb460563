import { addon, type NativeIdentity } from '../../binding';
import { RdmaError } from '../../support';
import { type Port, readPorts } from '../address/port';
import { DeviceEvent } from '../device/events';
import { FeatureSupport } from '../device/feature-support';
import { Lifetime } from '../resource/lifetime';
import { EventResource } from '../resource/resource';
import { CompletionQueue, type CompletionQueueOptions } from './completion-queue';
import { ProtectionDomain } from './protection-domain';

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

/** The events of a {@link Device}. */
export interface DeviceEvents {
  /** A port has come up. */
  portActive: [port: number];
  /** A port has gone down. */
  portDown: [port: number];
  /** A port's GID table has changed, as it does with its IP addresses. */
  gidChange: [port: number];
  /** A port's LID has changed. */
  lidChange: [port: number];
  /** A port's P_Key table has changed. */
  pkeyChange: [port: number];
  /** Another subnet manager has taken over. */
  subnetManagerChange: [port: number];
  /** The subnet manager asks that multicast groups be joined again. */
  clientReregister: [port: number];
  /** The device has failed or been removed. This handle is closed by now. */
  failure: [error: RdmaError];
  /** This handle has been closed. */
  close: [];
}

const PORT_EVENTS: Record<number, Exclude<keyof DeviceEvents, 'failure' | 'close'> | undefined> = {
  [DeviceEvent.PortActive]: 'portActive',
  [DeviceEvent.PortDown]: 'portDown',
  [DeviceEvent.GidChange]: 'gidChange',
  [DeviceEvent.LidChange]: 'lidChange',
  [DeviceEvent.PkeyChange]: 'pkeyChange',
  [DeviceEvent.SubnetManagerChange]: 'subnetManagerChange',
  [DeviceEvent.ClientReregister]: 'clientReregister',
};

export function deviceInfoOf({ name, guid, transport }: NativeIdentity): DeviceInfo {
  const transports = ['infiniband', 'iwarp'] as const;
  return {
    name,
    guid: guid.toString('hex').replace(/(.{4})(?!$)/g, '$1:'),
    transport: transports[transport] ?? 'other',
  };
}

export function deviceLostError(name: string | undefined): RdmaError {
  const message = `${name ?? 'The device'} has failed or been removed. See the kernel log, and open it again when it is back.`;
  return new RdmaError('ERR_RDMA_DEVICE_LOST', message);
}

/** A handle to an open device. Closing it closes what was created through this handle, and no other's. */
export class Device extends EventResource<DeviceEvents> implements DeviceInfo {
  /** {@inheritDoc DeviceInfo.name} */
  readonly name: string;
  /** {@inheritDoc DeviceInfo.guid} */
  readonly guid: string;
  /** {@inheritDoc DeviceInfo.transport} */
  readonly transport: DeviceInfo['transport'];
  /** Its firmware's version. */
  readonly firmwareVersion: string;
  /** Its maker's IEEE number. */
  readonly vendorId: number;
  /** Its maker's number for the model. */
  readonly partId: number;
  /** The most that it offers. */
  readonly limits: DeviceLimits;
  /** @internal */
  readonly portCount: number;
  /** @internal */
  readonly support: FeatureSupport;
  /** @internal */
  readonly lifetime: Lifetime;

  /** @internal */
  constructor(name: string) {
    super();
    this.lifetime = new Lifetime('device', addon().openDevice(name), {
      onClosed: () => this.emitSoon('close'),
      onNotice: (_, event, port) => this.onDeviceEvent(event, port as number),
    });
    const native = addon().queryDevice<DeviceLimits>(this.lifetime.handle);
    ({ name: this.name, guid: this.guid, transport: this.transport } = deviceInfoOf(native));
    this.firmwareVersion = native.firmwareVersion;
    this.vendorId = native.vendorId;
    this.partId = native.partId;
    this.limits = Object.freeze({ ...native.limits });
    this.portCount = native.portCount;
    this.support = new FeatureSupport(this, native);
    // Someone may keep it only to hear of its ports.
    (this as NodeJS.EventEmitter).once('newListener', () => this.lifetime.pin());
  }

  /** Its ports and their GID tables, read afresh. */
  get ports(): Port[] {
    return readPorts(this);
  }

  /** Creates a protection domain: keys work only on the queue pairs of their own domain. */
  createProtectionDomain(): ProtectionDomain {
    return new ProtectionDomain(this);
  }

  /** Creates a completion queue, to share among queue pairs or to poll by hand. */
  createCompletionQueue(options: CompletionQueueOptions = {}): CompletionQueue {
    return new CompletionQueue(this, options);
  }

  private onDeviceEvent(event: DeviceEvent, port: number): void {
    const name = PORT_EVENTS[event];
    if (name !== undefined) this.emit(name, port);
    if (event !== DeviceEvent.DeviceFatal) return;
    const error = deviceLostError(this.name);
    this.emitSoon('failure', error);
    this.lifetime.close(error);
  }
}
