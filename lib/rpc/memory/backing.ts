import { closedError, RdmaError } from '../../support';
import type { MemoryRegion, ProtectionDomain, RemoteAccess } from '../../verbs';

/** Where the bytes of a Memory are. */
export interface Source {
  readonly length: number;
  readonly buffer?: Buffer;
  readonly readOnly?: boolean;
  register(domain: ProtectionDomain, start: number, end: number, access: RemoteAccess): Promise<MemoryRegion>;
  /** For one without a buffer that TCP can send all the same. */
  copyOut?(start: number, target: Buffer): Promise<void>;
  close?(): Promise<void>;
}

/** A lease or a transfer. */
export interface MemoryUser {
  /** Resolves once it has let go of the memory. */
  stop(reason: Error): Promise<void>;
}

/** A domain that keeps registrations. */
export interface RegistrationHolder {
  release(backing: Backing): Promise<void>;
}

/** A range of a backing. */
export interface Part {
  readonly backing: Backing;
  readonly offset: number;
  readonly length: number;
}

/** What a Memory and its slices share: the bytes, and who must let go of them before it has closed. */
export class Backing {
  readonly users = new Set<MemoryUser>();
  readonly holders = new Set<RegistrationHolder>();
  closing: Promise<void> | undefined = undefined;

  constructor(readonly source: Source) {}

  /** Throws unless it can be used so. */
  check(stores: boolean, copies: boolean): void {
    const { buffer, copyOut, readOnly } = this.source;
    if (this.closing !== undefined) throw closedError('memory');
    if (stores && readOnly) throw new TypeError('A mapped file is read-only, so nothing can be stored in it.');
    if (copies && (buffer ?? copyOut) === undefined) {
      throw new RdmaError('ERR_RDMA_UNSUPPORTED', "TCP cannot reach a dma-buf. Use transport 'rdma'.", {
        feature: 'dmabuf',
      });
    }
  }

  close(): Promise<void> {
    return (this.closing ??= this.letGo());
  }

  private async letGo(): Promise<void> {
    await Promise.all([...this.users].map((user) => user.stop(closedError('memory'))));
    await Promise.all([...this.holders].map((holder) => holder.release(this)));
    await this.source.close?.();
  }
}
