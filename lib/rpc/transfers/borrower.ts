// The peer's leases to this side.
import { clearTimeout, setTimeout } from '../../support';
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

/** The lender hears what has moved after so many milliseconds, or before a lease or the session ends. */
const REPORT_DELAY = 500;

export interface Borrowed {
  readonly rights: number;
  readonly length: number;
  /** By the number of the lender's domain. */
  readonly keys: (RemoteMemory | undefined)[];
  readonly transfers: Set<MemoryUser>;
}

export class Borrower {
  readonly leases = new Map<number, Borrowed>();
  /** What the user's transfers have moved. */
  bytesRead = 0;
  bytesWritten = 0;
  /** Runs while the lender has not heard of all that. */
  private reporting: NodeJS.Timeout | undefined = undefined;

  constructor(private readonly outbox: Outbox) {}

  noteMoved(writes: boolean, bytes: number): void {
    if (writes) this.bytesWritten += bytes;
    else this.bytesRead += bytes;
    this.reporting ??= setTimeout(() => this.report(), REPORT_DELAY).unref();
  }

  report(): void {
    if (this.reporting === undefined) return;
    clearTimeout(this.reporting);
    this.reporting = undefined;
    this.outbox.send(Frame.Moved, 0, encodeNumbers(this.bytesRead, this.bytesWritten));
  }

  end(): void {
    clearTimeout(this.reporting);
    this.leases.clear();
  }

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
    const sendDrained = (): void => {
      this.report();
      this.outbox.send(Frame.Drained, 0, encodeNumbers(id));
    };
    if (transfers.size === 0) sendDrained();
    else void Promise.all([...transfers].map((transfer) => transfer.stop(leaseEndedError()))).then(sendDrained);
  }

  private find(id: number): Borrowed {
    const lease = this.leases.get(id);
    if (lease === undefined) throw protocolError('it named a lease that it had not given');
    return lease;
  }
}
