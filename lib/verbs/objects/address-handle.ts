import { inspectAs } from '../../support';
import type { Destination } from '../address';
import { type Lifetime, Resource } from '../resource';
import type { ProtectionDomain } from './protection-domain';

/** The way to one datagram queue pair or multicast group. */
export class AddressHandle extends Resource {
  /** The domain that it belongs to. */
  readonly protectionDomain: ProtectionDomain;
  /** The queue pair that it leads to. */
  readonly queuePairNumber: number;
  /** The Q_Key that datagrams will carry. */
  readonly queueKey: number;
  /** @internal */
  readonly destination: Destination;

  static {
    inspectAs(this, ({ queuePairNumber, closed }) => ({ queuePairNumber, closed }));
  }

  /** @internal */
  constructor(domain: ProtectionDomain, destination: Destination) {
    super();
    this.protectionDomain = domain;
    this.queuePairNumber = destination.queuePairNumber;
    this.queueKey = destination.queueKey;
    this.destination = destination;
  }

  /** @internal */
  get lifetime(): Lifetime {
    return this.destination.held.lifetime;
  }

  /** Closes it. Datagrams that are posted already still go out. */
  override close(): void {
    this.lifetime.closeWhenUnused();
  }
}
