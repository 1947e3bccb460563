import type { HeldHandle } from '../../binding';
import { closedError } from '../../support';
import { Lifetime } from './lifetime';

/**
 * What a request can name: a region, a window or an address handle. Users hold objects that wrap these, and may wrap
 * those in turn, so the rings trust only these.
 */
export class Held<Native extends HeldHandle = HeldHandle> {
  readonly ticket: number;
  readonly lifetime: Lifetime<Native>;

  constructor(
    private readonly what: string,
    readonly domain: object,
    handle: Native,
  ) {
    this.ticket = handle.ticket;
    this.lifetime = new Lifetime(what, handle, { onClosed: () => this.onClosed() });
  }

  assertUsableIn(domain: object): void {
    if (this.lifetime.closed) throw closedError(this.what);
    if (this.domain !== domain) throw wrongDomainError(this.what);
  }

  protected onClosed(): void {}
}

export function wrongDomainError(what: string): TypeError {
  return new TypeError(`Expected the ${what} to be in this queue's protection domain, but received one from another`);
}
