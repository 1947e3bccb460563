import { addon, type NativeAddress } from '../../binding';
import { knownOptions, object, typeError } from '../../support';
import type { Domain } from '../device';
import { Held } from '../resource';
import { readEndpoint } from './endpoint';
import { choosePort, type GidEntry, type Port } from './port';
import { addressRemovedError, findGid, type PortWatch } from './port-watch';
import { explainRouteFailure } from './route-failure';
import { ROUTE_OPTIONS, type RouteOptions, routeTo, toNativeAddress } from './routing';
import type { DatagramAddress, Sender } from './sender';

/** Options of `createAddressHandle`. */
export interface AddressHandleOptions extends RouteOptions {
  /** The local port. The default is the first active one. */
  port?: number;
}

/** Where datagrams go. An address handle names its source by index, so this makes a new one when that is out of date. */
export class Destination {
  held!: Held;
  private address!: NativeAddress;
  private source: GidEntry | undefined = undefined;
  /** The reading of the port that `held` is known to be right for. */
  private checked!: Port;

  /** `reroute` finds another way, once the source address is gone. */
  constructor(
    private readonly domain: Domain,
    address: NativeAddress,
    readonly queuePairNumber: number,
    readonly queueKey: number,
    port = choosePort(domain.device, address.port),
    private readonly reroute?: (port: Port) => NativeAddress,
  ) {
    this.aim(address, port);
  }

  static to(domain: Domain, address: DatagramAddress, given: AddressHandleOptions): Destination {
    const peer = readEndpoint(address);
    if ((peer.type ?? 'ud') !== 'ud') throw typeError('endpoint.type', "'ud'", peer.type);
    const { destinationGid, serviceLevel } = address as Partial<Sender>;
    const options = knownOptions(given, [...ROUTE_OPTIONS, 'port']);
    if (options.path !== undefined) options.path = { ...object('path', options.path) };
    const port = choosePort(domain.device, options.port);
    domain.device.support.require('unreliableDatagram');

    const route = (from: Port): NativeAddress => {
      // A reply should come from the address that was asked, on the same service level.
      const asked = options.gidIndex === undefined ? from.gids.find(({ gid }) => gid === destinationGid) : undefined;
      return toNativeAddress(
        routeTo(from, peer, { serviceLevel, ...options, sourceGid: options.sourceGid ?? asked?.gid }),
      );
    };
    const chosen = (options.gidIndex ?? options.sourceGid) !== undefined;
    return new Destination(domain, route(port), peer.queuePairNumber, peer.queueKey, port, chosen ? undefined : route);
  }

  /** Makes `held` right for the port as it is now, or says what has changed. */
  follow(watch: PortWatch): void {
    const { address, source } = this;
    if (source === undefined) return;
    let port = watch.current;
    if (port === this.checked || port.number !== address.port) return;
    if (findGid(port, source)?.index !== address.gidIndex) port = watch.read();
    const found = findGid(port, source);
    if (found?.index === address.gidIndex) this.checked = port;
    else this.aim(found ? { ...address, gidIndex: found.index } : this.otherWay(port, source), port);
  }

  private otherWay(port: Port, { gid }: GidEntry): NativeAddress {
    let cause: unknown;
    try {
      if (this.reroute !== undefined) return this.reroute(port);
    } catch (error) {
      cause = error;
    }
    throw addressRemovedError(this.domain.device.name, port.number, gid, cause);
  }

  /** Work may still name the earlier handle, so closing that is left to the garbage collector. */
  private aim(address: NativeAddress, port: Port): void {
    const { domain } = this;
    try {
      this.held = new Held('address handle', domain, addon().createAddressHandle(domain.lifetime.handle, address));
    } catch (error) {
      throw explainRouteFailure(error, domain.device, address);
    }
    this.address = address;
    this.source = address.global ? port.gids.find(({ index }) => index === address.gidIndex) : undefined;
    this.checked = port;
  }
}
