// The peer's leases to this side.
import type { RemoteMemory } from '../../verbs';
import { type MemoryUser, Right } from '../../memory';
import {
  checkRange,
  encodeNumbers,
  type Fields,
  Frame,
  leaseEndedError,
  Limit,
  type Outbox,
  protocolError,
} from '../protocol';

export interface Borrowed {
  readonly rights: number;
  readonly length: number;
  /** By the number of the lender's domain. */
  readonly keys: (RemoteMemory | undefined)[];
  readonly transfers: Set<MemoryUser>;
}

export class Borrower {
  readonly leases = new Map<number, Borrowed>();

  constructor(private readonly outbox: Outbox) {}

  acceptLease(rights: number, fields: Fields): void {
    const [id, length] = [fields.number(), fields.number()];
    if (this.leases.has(id)) throw protocolError('it gave a lease twice');
    checkRange('count of leases', this.leases.size + 1, 1, Limit.Leases + Limit.OwnLeases);
    checkRange('set of rights', rights, Right.Read, Right.Read | Right.Write);
    this.leases.set(id, { rights, length, keys: [], transfers: new Set() });
  }

  acceptKey(domain: number, fields: Fields): void {
    const lease = this.find(fields.number());
    const key = fields.remoteMemory();
    checkRange('length of a key', key.length, lease.length, lease.length);
    lease.keys[checkRange('domain', domain, 0, Limit.Domains - 1)] = key;
  }

  acceptRevoke(id: number): void {
    const { transfers } = this.find(id);
    this.leases.delete(id);
    const sendDrained = (): void => this.outbox.send(Frame.Drained, 0, encodeNumbers(id));
    if (transfers.size === 0) sendDrained();
    else void Promise.all([...transfers].map((transfer) => transfer.stop(leaseEndedError()))).then(sendDrained);
  }

  private find(id: number): Borrowed {
    const lease = this.leases.get(id);
    if (lease === undefined) throw protocolError('it named a lease that it had not given');
    return lease;
  }
}
