import { EventEmitter } from 'node:events';
import { Origin, queueMicrotask } from '../../support';
import type { Lifetime } from './lifetime';

/** Something that holds a kernel object until it is closed. */
export abstract class Resource {
  /** @internal */
  abstract readonly lifetime: Lifetime;

  /** Only the library creates one. */
  protected constructor() {}

  /** Whether it has been closed, by itself or with its parent. */
  get closed(): boolean {
    return this.lifetime.closed;
  }

  /** Closes it, after all that depends on it. Closing again does nothing. */
  close(): void {
    this.lifetime.close();
  }

  /** The same as `close`, for `using`. */
  [Symbol.dispose](): void {
    this.close();
  }
}

/** A {@link Resource} that has events. None is called `error`, so none needs a listener. */
export abstract class EventResource<Events extends Record<keyof Events, unknown[]>> extends EventEmitter<Events> {
  /** @internal */
  abstract readonly lifetime: Lifetime;

  /**
   * The object itself, even when it is reached through a proxy. The library keeps that, and so never runs a trap.
   * @internal
   */
  readonly self: this = this;
  /** Its listeners run in the context that created it, whatever causes the event. */
  private readonly origin = new Origin();

  /** Only the library creates one. */
  protected constructor() {
    super();
  }

  /** Whether it has been closed, by itself or with its parent. */
  get closed(): boolean {
    return this.lifetime.closed;
  }

  /** Closes it, after all that depends on it. Closing again does nothing. */
  close(): void {
    this.lifetime.close();
  }

  /** The same as `close`, for `using`. */
  [Symbol.dispose](): void {
    this.close();
  }

  /**
   * Emits once the library is in a settled state, since a listener may do anything.
   * @internal
   */
  emitSoon<Name extends keyof Events & string>(name: Name, ...values: Events[Name]): void {
    queueMicrotask(() => this.origin.emitSoon(this as EventEmitter, name, values));
  }

  /** @internal */
  emitNow<Name extends keyof Events & string>(name: Name, ...values: Events[Name]): void {
    this.origin.run(() => (this as EventEmitter).emit(name, ...values));
  }
}
