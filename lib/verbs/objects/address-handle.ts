import { addon, type HeldHandle, type NativeAddress } from '../../binding';
import { knownOptions, typeError } from '../../support';
import { type PeerEndpoint, readEndpoint } from '../address/endpoint';
import { choosePort } from '../address/port';
import { ROUTE_OPTIONS, type RouteOptions, routeTo, toNativeAddress } from '../address/routing';
import { Lifetime } from '../resource/lifetime';
import { Resource } from '../resource/resource';
import type { ProtectionDomain } from './protection-domain';

/** Who sent a datagram. Give it to `send` as `to`, to reply. */
export interface Sender {
  /** The sender's queue pair. */
  readonly queuePairNumber: number;
  /** The Q_Key that the datagram came with. */
  readonly queueKey: number;
  /** The sender's LID; 0 on Ethernet. */
  readonly lid: number;
  /** The sender's GID, if the datagram carried a route header. */
  readonly gid?: string;
  /** The GID that it was sent to: one of this port's, or a group's. */
  readonly destinationGid?: string;
  /** The service level that it came on. */
  readonly serviceLevel: number;
}

/** Where a datagram can be sent. */
export type DatagramAddress = PeerEndpoint | Sender;

/** Options of `createAddressHandle`. */
export interface AddressHandleOptions extends RouteOptions {
  /** The local port. The default is the first active one. */
  port?: number;
}

/** The way to one datagram queue pair or multicast group. */
export class AddressHandle extends Resource {
  /** The domain that it belongs to. */
  readonly protectionDomain: ProtectionDomain;
  /** The queue pair that it leads to. */
  readonly queuePairNumber: number;
  /** The Q_Key that datagrams will carry. */
  readonly queueKey: number;
  /** @internal */
  readonly lifetime: Lifetime<HeldHandle>;

  /** @internal */
  constructor(domain: ProtectionDomain, address: NativeAddress, queuePairNumber: number, queueKey: number) {
    super();
    this.protectionDomain = domain;
    this.queuePairNumber = queuePairNumber;
    this.queueKey = queueKey;
    this.lifetime = new Lifetime('address handle', addon().createAddressHandle(domain.lifetime.handle, address), {});
  }

  /** @internal */
  static create(domain: ProtectionDomain, destination: DatagramAddress, options: AddressHandleOptions): AddressHandle {
    const peer = readEndpoint(destination);
    if ((peer.type ?? 'ud') !== 'ud') throw typeError('endpoint.type', "'ud'", peer.type);
    const port = choosePort(domain.device, knownOptions(options, [...ROUTE_OPTIONS, 'port']).port);
    domain.device.support.require('unreliableDatagram');

    // A reply should come from the address that was asked, on the same service level.
    const { destinationGid, serviceLevel } = destination as Partial<Sender>;
    const asked = options.gidIndex === undefined ? port.gids.find(({ gid }) => gid === destinationGid) : undefined;
    const route = routeTo(port, peer, { serviceLevel, ...options, sourceGid: options.sourceGid ?? asked?.gid });
    return new AddressHandle(domain, toNativeAddress(route), peer.queuePairNumber, peer.queueKey);
  }

  /** Closes it. Datagrams that are posted already still go out. */
  override close(): void {
    this.lifetime.closeWhenUnused();
  }
}
