import { AsyncResource } from 'node:async_hooks';
import type { EventEmitter } from 'node:events';
import { nextTick } from './timers';

/** An async context of its own, which starts as the caller's. */
export function createContext(): AsyncResource {
  return new AsyncResource('RdmaCallback');
}

/**
 * The async context in which a server or a connection was made. Connections share ticks and wake-ups, so users' code
 * runs in a copy of this. It then sees what its maker saw, and what it enters reaches nobody else.
 */
export class Origin {
  private readonly context = createContext();

  copy(): AsyncResource {
    return this.context.runInAsyncScope(createContext);
  }

  run<Result>(callback: () => Result): Result {
    return this.copy().runInAsyncScope(callback);
  }

  /** Emits in a tick of its own, since a listener may throw, or call back into what is half done. */
  emitSoon(emitter: Pick<EventEmitter, 'emit'>, name: string, values: unknown[]): void {
    nextTick(() => this.run(() => emitter.emit(name, ...values)));
  }
}
