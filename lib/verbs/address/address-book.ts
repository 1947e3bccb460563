import { typeError } from '../../support';
import type { Domain } from '../device';
import { Destination } from './destination';
import { type Endpoint, MAX_ENDPOINT_GIDS, MAX_MORE_GIDS } from './endpoint';
import type { PortWatch } from './port-watch';
import type { DatagramAddress, Sender } from './sender';
import type { SourceChoice } from './source-choice';

const MAX_KEPT = 256;

function copyOfList(gids: Endpoint['moreGids'], limit: number): unknown {
  const isList = Array.isArray(gids) && gids.length <= limit;
  return isList ? gids.map((entry) => entry && { gid: entry.gid, type: entry.type }) : gids;
}

/** All that a route depends on, read once. An object's own JSON can leave out what it inherits. */
function copyOf(address: Endpoint & Sender): object {
  const { version, type, queuePairNumber, queueKey, lid, gid, gids, moreGids, destinationGid, serviceLevel } = address;
  const lists = { gids: copyOfList(gids, MAX_ENDPOINT_GIDS), moreGids: copyOfList(moreGids, MAX_MORE_GIDS) };
  return { version, type, queuePairNumber, queueKey, lid, gid, ...lists, destinationGid, serviceLevel };
}

const withBigints = (_: string, value: unknown): unknown => (typeof value === 'bigint' ? String(value) : value);

/** The destinations that a datagram queue pair has made from plain addresses. */
export class AddressBook {
  /** The least recently used is first. */
  private readonly kept = new Map<string, Destination>();

  constructor(
    private readonly domain: Domain,
    private readonly port: PortWatch,
    private readonly source: SourceChoice,
  ) {}

  /** Takes an address handle, an endpoint or a sender. */
  find(to: unknown): Destination {
    if (typeof to !== 'object' || to === null) {
      throw typeError("the option 'to'", 'an address handle, an endpoint or a sender', to);
    }
    const { destination } = to as { destination?: unknown };
    if (destination instanceof Destination) return destination;

    const address = copyOf(to as Endpoint & Sender) as DatagramAddress;
    const key = JSON.stringify(address, withBigints);
    const { kept } = this;
    const found = kept.get(key) ?? this.create(address);
    kept.delete(key);
    // Work may still name it, so closing it is left to the garbage collector.
    if (kept.size === MAX_KEPT) kept.delete(kept.keys().next().value as string);
    kept.set(key, found);
    return found;
  }

  close(): void {
    this.kept.forEach(({ held }) => held.lifetime.closeWhenUnused());
    this.kept.clear();
  }

  private create(address: DatagramAddress): Destination {
    const port = this.port.read();
    return Destination.to(this.domain, address, { port: port.number, ...this.source.on(port) });
  }
}
