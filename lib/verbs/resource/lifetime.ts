import { addon, type Handle, type Listener, Notice } from '../../binding';
import { closedError, Origin } from '../../support';
import { postStaged } from './scheduler';

/** What a peer may be using, and so must not be left to the garbage collector. */
const pinned = new Set<object>();

export interface LifetimeHooks {
  /** Runs once, however the object came to be closed. It must not call users' code. */
  onClosed?(reason: Error | undefined): void;
  onNotice?: Listener;
}

/** Ties an object to its native resource. The addon knows what depends on what, and says what a close took along. */
export class Lifetime<Native extends Handle = Handle> {
  closed = false;
  private readonly listener: Listener;

  constructor(
    private readonly what: string,
    private readonly native: Native,
    private readonly hooks: LifetimeHooks,
  ) {
    this.listener = (notice, value, detail) => {
      if (notice === Notice.Closed) return this.finish(detail as Error | undefined);
      if (this.closed) return;
      // A wake-up is on the hot path, and only settles promises, whose reactions have contexts of their own.
      if (notice === Notice.Wake) hooks.onNotice?.(notice, value, detail);
      else this.passOn(notice, value, detail);
    };
    addon().listen(native, this.listener);
  }

  get handle(): Native {
    this.assertOpen();
    return this.native;
  }

  assertOpen(): void {
    if (this.closed) throw closedError(this.what);
  }

  /** Keeps the owner alive until it is closed. */
  pin(): void {
    if (!this.closed) pinned.add(this);
  }

  close(reason?: Error): void {
    if (this.closed) return;
    postStaged();
    for (const listener of addon().close(this.native)) listener(Notice.Closed, 0, reason);
    // A hook can ask to close what the addon has closed already, but whose listener has not had its turn.
    this.finish(reason);
  }

  /** Closes it for users now, and natively once posted work has finished with it. */
  closeWhenUnused(): void {
    if (this.closed) return;
    postStaged();
    addon().abandon(this.native);
    this.finish(undefined);
  }

  /** One turn of the event loop can bring notices for several peers, so each has an async context of its own. */
  private passOn(notice: Notice, value: number, detail: unknown): void {
    new Origin().run(() => this.hooks.onNotice?.(notice, value, detail));
  }

  private finish(reason: Error | undefined): void {
    if (this.closed) return;
    this.closed = true;
    pinned.delete(this);
    this.hooks.onClosed?.(reason);
  }
}
