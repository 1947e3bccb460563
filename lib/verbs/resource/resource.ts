import { EventEmitter } from 'node:events';
import { inspect, type InspectOptions } from 'node:util';
import { nextTick, queueMicrotask } from '../../support';
import type { Lifetime } from './lifetime';

/** Shows an object's plain values and leaves out its rings and links, which would fill a screen. */
function summarize(resource: { closed: boolean }, names: readonly string[], options: InspectOptions): string {
  const shown = Object.fromEntries(
    [...names, 'closed'].filter((name) => name in resource).map((name) => [name, Reflect.get(resource, name)]),
  );
  return `${resource.constructor.name} ${inspect(shown, options)}`;
}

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

  /** @internal */
  [inspect.custom](_: number, options: InspectOptions): string {
    return summarize(this, ['length', 'type'], options);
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
    queueMicrotask(() => nextTick(() => (this as EventEmitter).emit(name, ...values)));
  }

  /** @internal */
  [inspect.custom](_: number, options: InspectOptions): string {
    const names = ['name', 'type', 'number', 'depth', 'mode', 'localAddress', 'remoteAddress'];
    return summarize(this, names, options);
  }
}
