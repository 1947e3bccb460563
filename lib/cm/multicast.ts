import { addon } from '../binding';
import { flag, knownOptions, rangeError, systemError } from '../support';
import { AddressHandle, Destination, EventResource, type Lifetime, type QueuePair } from '../verbs';
import { lookUpHost, portSpaceOf } from './addressing';
import { Attempt, WAIT_OPTIONS, type WaitOptions } from './attempt';
import { checkDatagramQueuePair } from './datagram';
import { addressesOf } from './devices';
import { type ConnectionEvent, EventType, Identifier } from './identifier';
import { bind, resolveStep } from './resolve';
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

const joinError = ({ status }: ConnectionEvent): Error =>
  systemError('rdma_join_multicast', Math.abs(status), 'Check that the interface is up and has multicast turned on.');

/** A queue pair's place in a multicast group. Closing it, or the queue pair, leaves the group. */
export class MulticastMembership extends EventResource<MulticastEvents> {
  /** What to give `send` as `to`. */
  readonly addressHandle: AddressHandle;
  /** @internal */
  readonly lifetime: Lifetime;
  private readonly detach: () => void;

  /** @internal */
  constructor(identifier: Identifier, queuePair: QueuePair<'ud'>, joined: ConnectionEvent, receives: boolean) {
    super();
    const { address, queuePairNumber, queueKey } = joined;
    const domain = queuePair.protectionDomain;
    this.lifetime = identifier.lifetime;
    this.addressHandle = new AddressHandle(domain, new Destination(domain, address, queuePairNumber, queueKey));
    queuePair.managed.postAllStaged();
    if (receives) addon().attachMulticast(queuePair.lifetime.handle, address.gid, address.lid);
    queuePair.lifetime.pin();
    this.detach = () => receives && addon().detachMulticast(queuePair.lifetime.handle, address.gid, address.lid);
    identifier.keepAlive(false);
    identifier.onClosed = (reason) => {
      this.addressHandle.close();
      this.emitSoon('close', reason);
    };
    identifier.listen((event) => event.type === EventType.MulticastError && this.end(joinError(event)));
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
  const attempt = new Attempt(
    knownOptions(options, ['group', 'queuePair', 'localAddress', 'sendOnly', ...WAIT_OPTIONS]),
  );
  const { queuePair } = options;
  const receives = !flag('sendOnly', options.sendOnly);
  checkDatagramQueuePair(queuePair);
  const { device } = queuePair.protectionDomain;
  device.support.require('multicast');

  return attempt.run(`Joining ${options.group}`, async () => {
    const [group] = await attempt.wait(lookUpHost('group', options.group, 0));
    if (!/^(22[4-9]\.|23\d\.|ff[\da-f]{2}:)/.test(group.address))
      throw rangeError('group', 'a multicast address', options.group);
    const sources =
      options.localAddress === undefined
        ? addressesOf(device).map((address) => ipAddress(address, 0))
        : await attempt.wait(lookUpHost('localAddress', options.localAddress, 0));
    const source = sources.find(({ family }) => family === group.family);
    const encoded = encodeAddress(group);

    const identifier = Identifier.create(portSpaceOf(group, true));
    attempt.adopt(identifier);
    if (source !== undefined) bind(identifier, source);
    else
      await resolveStep(attempt, identifier, group, () =>
        addon().resolveAddress(identifier.handle, undefined, encoded, attempt.kernelTimeout),
      );
    checkDatagramQueuePair(queuePair, identifier.query().device);
    addon().attachQueuePair(identifier.handle, queuePair.lifetime.handle);
    addon().joinMulticast(identifier.handle, encoded);

    const event = await attempt.wait(identifier.next());
    if (event.type !== EventType.MulticastJoined) throw joinError(event);
    return new MulticastMembership(identifier, queuePair, event, receives);
  });
}
