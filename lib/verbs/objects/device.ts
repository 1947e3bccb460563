import { addon, type NativeDevice } from '../../binding';
import { inspectAs } from '../../support';
import { type Port, readPorts } from '../address';
import {
  currentNameOf,
  DeviceEvent,
  type DeviceInfo,
  deviceInfoOf,
  type DeviceLimits,
  deviceLostError,
  FeatureSupport,
  type Quirks,
  quirksOf,
} from '../device';
import { EventResource, Lifetime } from '../resource';
import { CompletionQueue, type CompletionQueueOptions } from './completion-queue';
import type { RdmaError } from './error';
import { ProtectionDomain } from './protection-domain';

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

/** A handle to an open device. Closing it closes what was created through this handle, and no other's. */
export class Device extends EventResource<DeviceEvents> implements DeviceInfo {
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
  readonly key: string;
  /** @internal */
  readonly portCount: number;
  /** @internal */
  readonly support: FeatureSupport;
  /** @internal */
  readonly quirks: Quirks;
  /** @internal */
  readonly lifetime: Lifetime;
  private readonly native: NativeDevice<DeviceLimits>;
  private lastName: string;

  static {
    inspectAs(this, ({ name, guid, transport, closed }) => ({ name, guid, transport, closed }));
  }

  /**
   * A second handle to an open device need not ask it again, which on some cards takes firmware commands.
   * @internal
   */
  constructor(key: string, sibling?: Device) {
    super();
    this.key = key;
    this.lifetime = new Lifetime('device', addon().openDevice(key), {
      onClosed: () => this.emitSoon('close'),
      onNotice: (_, event, port) => this.onDeviceEvent(event, port as number),
    });
    try {
      const native = (this.native = sibling?.native ?? addon().queryDevice<DeviceLimits>(this.lifetime.handle));
      ({ name: this.lastName, guid: this.guid, transport: this.transport } = deviceInfoOf(native));
      this.firmwareVersion = native.firmwareVersion;
      this.vendorId = native.vendorId;
      this.partId = native.partId;
      this.limits = sibling?.limits ?? Object.freeze({ ...native.limits });
      this.portCount = native.portCount;
      this.support = new FeatureSupport(this, native);
      if (sibling === undefined) {
        const { quirks, bits } = quirksOf(this);
        this.quirks = quirks;
        addon().setQuirks(this.lifetime.handle, bits);
      } else {
        this.quirks = sibling.quirks;
      }
    } catch (error) {
      this.lifetime.close();
      throw error;
    }
    // Someone may keep it only to hear of its ports.
    (this as NodeJS.EventEmitter).once('newListener', () => this.lifetime.pin());
  }

  /** The kernel's name for it, such as `mlx5_0`. It follows a rename for as long as this handle is open. */
  get name(): string {
    if (!this.closed) this.lastName = currentNameOf(this.native) ?? this.lastName;
    return this.lastName;
  }

  /** @internal */
  get firstName(): string {
    return this.native.firstName;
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
    if (name !== undefined) this.emitNow(name, port);
    if (event !== DeviceEvent.DeviceFatal) return;
    const error = deviceLostError(this.name) as RdmaError;
    this.emitSoon('failure', error);
    this.lifetime.close(error);
  }
}
