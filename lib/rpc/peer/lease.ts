import { inspectAs } from '../../support';
import type { Loan, Token } from '../transfers';

/** Options of a peer's `lend`. At least one right is needed. */
export interface LendOptions {
  /** Lets the peer read the bytes. */
  read?: boolean;
  /** Lets the peer write them. */
  write?: boolean;
  /** Milliseconds after which it starts to be revoked. It has ended only when `ended` resolves. */
  timeout?: number;
}

/** One peer's access to some memory, from `lend`. */
export class Lease {
  /** What the peer needs for `read` and `write`. Send it in a call. */
  readonly token: Token;
  /** Resolves once nothing more is read or written through it, however it came to end. It never rejects. */
  readonly ended: Promise<void>;
  readonly #loan: Loan;

  static {
    inspectAs(this, (lease) => ({ length: lease.token.length, open: lease.#loan.state === 'open' }));
  }

  /** @internal */
  constructor(loan: Loan) {
    this.#loan = loan;
    this.token = Object.freeze({ id: loan.id, length: loan.part.length });
    this.ended = loan.ended.promise;
  }

  /** Ends it, and gives `ended`. A peer that does not answer delays that by `revokeTimeout` at most. */
  revoke(): Promise<void> {
    return this.#loan.stop();
  }

  /** The same as `revoke`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.revoke();
  }
}
