import { constants } from 'node:os';
import { addon, type EventDetail, type Handle, type NativeIdentifier, Notice } from '../binding';
import { afterSilence, RdmaError } from '../support';
import { asAdministrator, deviceLostError, Lifetime, nodeProblem, openDevice } from '../verbs';
import { forgetDevice, nameOfDevice } from './devices';

/** The values of rdma_cm_event_type, and one for a call that failed on a background thread. */
export const enum EventType {
  CallFailed = -1,
  AddressResolved = 0,
  AddressError = 1,
  RouteResolved = 2,
  RouteError = 3,
  Request = 4,
  Response = 5,
  ConnectError = 6,
  Unreachable = 7,
  Rejected = 8,
  Established = 9,
  Disconnected = 10,
  DeviceRemoval = 11,
  MulticastJoined = 12,
  MulticastError = 13,
}

export const enum IdentifierOption {
  TypeOfService = 0,
  OneFamilyOnly = 2,
  AckTimeout = 3,
}

export interface ConnectionEvent extends EventDetail {
  type: EventType;
}

const SILENCE = { type: EventType.CallFailed, status: -constants.errno.ETIMEDOUT, privateData: Buffer.alloc(0) };

/** An rdma_cm identifier and its events. It lives until it is closed. */
export class Identifier {
  readonly lifetime: Lifetime;
  /** Called when it has been closed, which its queue pair's closing also does. */
  onClosed: (reason: Error | undefined) => void = () => {};
  /** The milliseconds that `next` waits before it reports a timeout of its own. */
  waitLimit = Infinity;
  /** Whether `next` has done that. */
  wasSilent = false;
  private onEvent: ((event: ConnectionEvent) => void) | undefined;
  private readonly early: ConnectionEvent[] = [];

  constructor(handle: Handle) {
    this.lifetime = new Lifetime('connection', handle, {
      onClosed: (reason) => this.onClosed(reason),
      onNotice: (notice, value, detail) => {
        const event =
          notice === Notice.CallFailed
            ? { type: EventType.CallFailed, status: -value }
            : { type: value, ...(detail as EventDetail) };
        this.deliver(event as ConnectionEvent);
      },
    });
    this.lifetime.pin();
  }

  static create(portSpace: number): Identifier {
    try {
      return new Identifier(addon().createIdentifier(portSpace));
    } catch (cause) {
      const { syscall, code, errno } = cause as RdmaError;
      if (syscall === 'rdma_create_id' && code === 'EACCES') {
        const message =
          'The kernel refuses rdma_cm to a process that has changed its user since it first used it. Call process.setuid() before the first connect or listen.';
        throw new RdmaError(code, message, { syscall, errno, cause });
      }
      if (syscall !== 'rdma_create_event_channel' || code === 'EMFILE') throw cause;
      openDevice().close();
      const problem = nodeProblem('/dev/infiniband/rdma_cm') ?? (cause as Error).message;
      const message = `The connection manager is not available: ${problem} ${asAdministrator()}, \`modprobe rdma_ucm\` loads it.`;
      throw new RdmaError('ERR_RDMA_NO_DEVICE', message, { reason: 'noConnectionManager', cause });
    }
  }

  get handle(): Handle {
    return this.lifetime.handle;
  }

  query(): NativeIdentifier {
    return addon().queryIdentifier(this.handle);
  }

  keepAlive(alive: boolean): void {
    if (!this.lifetime.closed) addon().keepAlive(this.handle, alive);
  }

  /** Hands every event, from the oldest not yet seen, to `listener`. */
  listen(listener: (event: ConnectionEvent) => void): void {
    this.onEvent = listener;
    while (this.onEvent === listener && this.early.length > 0) listener(this.early.shift() as ConnectionEvent);
  }

  /** The next event. It never comes if the identifier is closed first. */
  next(): Promise<ConnectionEvent> {
    return new Promise((resolve) => {
      const giveUp = (): void => {
        this.wasSilent = true;
        this.deliver(SILENCE as ConnectionEvent);
      };
      const stopWaiting = this.waitLimit === Infinity ? undefined : afterSilence(this.waitLimit, giveUp);
      this.listen((event) => {
        stopWaiting?.();
        this.onEvent = undefined;
        resolve(event);
      });
    });
  }

  private deliver(event: ConnectionEvent): void {
    // The later types are hints that need no action.
    if (event.type > EventType.MulticastError) return;
    if (event.type === EventType.DeviceRemoval) {
      const native = this.query();
      this.lifetime.close(deviceLostError(nameOfDevice(native)));
      forgetDevice(native.deviceKey);
    } else if (this.onEvent) this.onEvent(event);
    else this.early.push(event);
  }
}
