import { addon, type HeldHandle } from '../../binding';
import { integer, knownOptions, stateError } from '../../support';
import { RemoteMemory } from '../memory/remote-memory';
import { Lifetime } from '../resource/lifetime';
import { Resource } from '../resource/resource';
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
  readonly lifetime: Lifetime<HeldHandle>;
  /** The addon learns of a bind or an invalidation only when it is posted. */
  private promised: 'bind' | 'invalidate' | undefined = undefined;

  /** @internal */
  constructor(domain: ProtectionDomain, options: MemoryWindowOptions) {
    super();
    this.protectionDomain = domain;
    this.type = integer('type', knownOptions(options, ['type']).type ?? 2, 1, 2) as 1 | 2;
    const domainHandle = domain.lifetime.handle;
    domain.device.support.require(`memoryWindowType${this.type}`);
    this.lifetime = new Lifetime('memory window', addon().createWindow(domainHandle, this.type), {});
    this.lifetime.pin();
  }

  /** What a peer needs to reach the bound range, or a part of it. Each bind gives a new key. */
  remote(start?: number, end?: number): RemoteMemory {
    const { key, address, length } = addon().queryWindow(this.lifetime.handle);
    if (key === undefined) throw stateError('The memory window is not bound. Wait for a bind to complete.');
    return new RemoteMemory({ address, key, length }).slice(start, end);
  }

  /** @internal */
  assertBindable(): void {
    const { binding, key } = addon().queryWindow(this.lifetime.handle);
    if (binding || this.promised === 'bind')
      throw stateError('The memory window has a bind under way. Wait for it to complete.');
    if (this.type === 2 && key !== undefined)
      throw stateError('A type 2 window must be invalidated before it is bound again.');
  }

  /** @internal */
  keyToInvalidate(): number {
    const { key } = this.remote();
    if (this.promised === 'invalidate' || addon().queryWindow(this.lifetime.handle).invalidating) {
      throw stateError(
        'The memory window is already being invalidated. Wait for that, or if it failed, close the window.',
      );
    }
    return key;
  }

  /** @internal */
  during(operation: 'bind' | 'invalidate', request: Promise<void>): Promise<void> {
    this.promised = operation;
    return request.finally(() => {
      if (this.promised === operation) this.promised = undefined;
    });
  }
}
