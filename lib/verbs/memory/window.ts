import { addon } from '../../binding';
import { stateError } from '../../support';
import type { Domain } from '../device';
import { Held } from '../resource';
import { RemoteMemory } from './remote-memory';

/** What stands behind a MemoryWindow. */
export class WindowState extends Held {
  /** The operation that a pending promise has on it. The addon learns of that only when it is posted. */
  promised: string | undefined = undefined;

  constructor(
    domain: Domain,
    readonly type: 1 | 2,
  ) {
    super('memory window', domain, addon().createWindow(domain.lifetime.handle, type));
    this.lifetime.pin();
  }

  remote(): RemoteMemory {
    const { key, address, length } = addon().queryWindow(this.lifetime.handle);
    if (key === undefined) throw stateError('The memory window is not bound. Wait for a bind to complete.');
    return new RemoteMemory({ address, key, length });
  }

  assertBindable(): void {
    const { binding, key } = addon().queryWindow(this.lifetime.handle);
    if (binding || this.promised === 'bind')
      throw stateError('The memory window has a bind under way. Wait for it to complete.');
    if (this.type === 2 && key !== undefined)
      throw stateError('A type 2 window must be invalidated before it is bound again.');
  }

  keyToInvalidate(): number {
    const { key } = this.remote();
    if (this.promised === 'invalidate' || addon().queryWindow(this.lifetime.handle).invalidating) {
      throw stateError(
        'The memory window is already being invalidated. Wait for that, or if it failed, close the window.',
      );
    }
    return key;
  }
}
