import { inspectAs, integer, knownOptions } from '../../support';
import { type RemoteMemory, WindowState } from '../memory';
import { type Lifetime, Resource } from '../resource';
import type { ProtectionDomain } from './protection-domain';

/** Options of `createMemoryWindow`. */
export interface MemoryWindowOptions {
  /**
   * Type 1 serves every queue pair of the domain, and is revoked by binding it again. Type 2, the default, serves only
   * the queue pair that bound it, and is revoked by invalidation, which the peer can do too.
   */
  type?: 1 | 2;
}

/** Grants a peer a part of a region under a key of its own, which can be revoked cheaply. */
export class MemoryWindow extends Resource {
  /** The domain that it belongs to. */
  readonly protectionDomain: ProtectionDomain;
  /** See {@link MemoryWindowOptions.type}. */
  readonly type: 1 | 2;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly state: WindowState;

  static {
    inspectAs(this, ({ type, closed }) => ({ type, closed }));
  }

  /** @internal */
  constructor(domain: ProtectionDomain, options: MemoryWindowOptions) {
    super();
    this.protectionDomain = domain;
    this.type = integer('type', knownOptions(options, ['type']).type ?? 2, 1, 2) as 1 | 2;
    domain.lifetime.assertOpen();
    domain.device.support.require(`memoryWindowType${this.type}`);
    this.state = new WindowState(domain, this.type);
    this.lifetime = this.state.lifetime;
  }

  /** What a peer needs to reach the bound range, or a part of it. Each bind gives a new key. */
  remote(start?: number, end?: number): RemoteMemory {
    return this.state.remote().slice(start, end);
  }
}
