import { addon, type NativeAddress } from '../binding';
import { flag, inspectAs, knownOptions, rangeError, RdmaError, systemError, text } from '../support';
import {
  AddressHandle,
  addressesOf,
  Destination,
  EventResource,
  formatGid,
  type Lifetime,
  type Port,
  type QueuePair,
  routeTo,
  unsupportedError,
} from '../verbs';
import { isLoopback, lookUpHost, portSpaceOf } from './addressing';
import { Attempt, WAIT_OPTIONS, type WaitOptions } from './attempt';
import { checkDatagramQueuePair } from './datagram';
import { bind } from './bind';
import { keptDevice } from './devices';
import { type ConnectionEvent, EventType, Identifier } from './identifier';
import { resolveStep } from './resolve';
import { encodeAddress, ipAddress } from './socket-address';

/** Options of `joinMulticast`. */
export interface MulticastOptions extends WaitOptions {
  /** The group's IP address. */
  group: string;
  /** The queue pair that will send to the group and receive from it. */
  queuePair: QueuePair<'ud'>;
  /** The local IP address to join from. The default is one of the queue pair's device, or else what routing says. */
  localAddress?: string;
  /** Joins only to send: the queue pair receives nothing from the group. */
  sendOnly?: boolean;
}

/** The events of a {@link MulticastMembership}. */
export interface MulticastEvents {
  /** The group has been left. There is an error only if the fabric ended the membership; join again then. */
  close: [error: Error | undefined];
}

/** The kernel's own number, which has no name outside it. */
const KERNEL_ENOTSUPP = 524;

function joinError(group: string, device: string, cause: RdmaError): Error {
  const { code, syscall, errno } = cause;
  if (syscall === undefined) return cause;
  if (errno === -KERNEL_ENOTSUPP && group.includes(':')) {
    return unsupportedError(
      'multicast',
      `Linux has no IPv6 groups on RoCE v2, so ${device} cannot join ${group}. Use an IPv4 group.`,
    );
  }
  const advice =
    code === 'ENOMEM'
      ? 'The device has no room for another group, or for another member of this one. Leave one first.'
      : 'Check that the interface is up and has multicast turned on, and on InfiniBand that the subnet manager has the group.';
  return new RdmaError(code, `${device} cannot be in the group ${group}. ${advice}`, { syscall, errno, cause });
}

const eventError = ({ status }: ConnectionEvent): RdmaError => systemError('rdma_join_multicast', Math.abs(status));

/** The way to the group from whatever address the port has now. Any of the group's family will do. */
function rerouted(address: NativeAddress, port: Port): NativeAddress {
  const { gidIndex = 0 } = routeTo(port, { lid: address.lid, gids: [{ gid: formatGid(address.gid) }] }, {});
  return { ...address, gidIndex };
}

/** A queue pair's place in a multicast group. Closing it, or the queue pair, leaves the group. */
export class MulticastMembership extends EventResource<MulticastEvents> {
  /** What to give `send` as `to`. */
  readonly addressHandle: AddressHandle;
  /** @internal */
  readonly lifetime: Lifetime;
  private readonly group: string;
  private readonly detach: () => void;

  static {
    inspectAs(this, ({ group, closed }) => ({ group, closed }));
  }

  /** @internal */
  constructor(
    identifier: Identifier,
    queuePair: QueuePair<'ud'>,
    joined: ConnectionEvent,
    group: string,
    receives: boolean,
  ) {
    super();
    const { address, queuePairNumber, queueKey } = joined;
    const domain = queuePair.protectionDomain;
    this.lifetime = identifier.lifetime;
    this.group = group;
    const reroute = (port: Port): NativeAddress => rerouted(address, port);
    const destination = new Destination(domain, address, queuePairNumber, queueKey, undefined, reroute);
    this.addressHandle = new AddressHandle(domain, destination);
    queuePair.managed.postAllStaged();
    try {
      if (receives) addon().attachMulticast(queuePair.lifetime.handle, address.gid, address.lid);
    } catch (error) {
      this.addressHandle.close();
      throw error;
    }
    queuePair.lifetime.pin();
    this.detach = () => receives && addon().detachMulticast(queuePair.lifetime.handle, address.gid, address.lid);
    identifier.keepAlive(false);
    identifier.onClosed = (reason) => {
      this.addressHandle.close();
      this.emitSoon('close', reason);
    };
    identifier.listen(
      (event) =>
        event.type === EventType.MulticastError && this.end(joinError(group, domain.device.name, eventError(event))),
    );
  }

  /** Leaves the group. */
  override close(): void {
    this.end(undefined);
  }

  private end(reason: Error | undefined): void {
    if (this.closed) return;
    this.detach();
    this.lifetime.close(reason);
  }
}

/** Joins a datagram queue pair to a multicast group. */
export async function joinMulticast(options: MulticastOptions): Promise<MulticastMembership> {
  options = knownOptions(options, ['group', 'queuePair', 'localAddress', 'sendOnly', ...WAIT_OPTIONS]);
  const attempt = new Attempt(options);
  const { queuePair } = options;
  const receives = !flag('sendOnly', options.sendOnly);
  checkDatagramQueuePair(queuePair);
  const { device } = queuePair.protectionDomain;
  device.support.require('multicast');

  return attempt.run(`Joining ${text('group', options.group)}`, async () => {
    const [group] = await attempt.wait(lookUpHost('group', options.group, 0));
    if (!/^(22[4-9]\.|23\d\.|ff[\da-f]{2}:)/.test(group.address))
      throw rangeError('group', 'a multicast address', options.group);
    const given =
      options.localAddress === undefined ? [] : await attempt.wait(lookUpHost('localAddress', options.localAddress, 0));
    const sources = given.every(isLoopback) ? addressesOf(device).map((address) => ipAddress(address, 0)) : given;
    const source = sources.find(({ family }) => family === group.family);
    const encoded = encodeAddress(group);

    const identifier = Identifier.create(portSpaceOf(group, true));
    attempt.adopt(identifier);
    if (source !== undefined) bind(identifier, source);
    else {
      const resolve = (): void => addon().resolveAddress(identifier.handle, undefined, encoded, attempt.kernelTimeout);
      const failure = await resolveStep(attempt, identifier, group, resolve);
      if (failure !== undefined) throw failure;
    }
    const { deviceKey } = identifier.query();
    checkDatagramQueuePair(queuePair, deviceKey === undefined ? undefined : keptDevice(deviceKey));
    addon().attachQueuePair(identifier.handle, queuePair.lifetime.handle);
    try {
      addon().joinMulticast(identifier.handle, encoded);
      const event = await attempt.wait(identifier.next());
      if (event.type !== EventType.MulticastJoined) throw eventError(event);
      return new MulticastMembership(identifier, queuePair, event, group.address, receives);
    } catch (error) {
      throw error instanceof RdmaError ? joinError(group.address, device.name, error) : error;
    }
  });
}
