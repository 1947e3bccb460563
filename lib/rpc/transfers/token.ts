import { integer, object } from '../../support';

/** Names a lease to the peer that it was given to. It is a plain object, and opens nothing for anybody else. */
export interface Token {
  /** The lease's ID. */
  readonly id: number;
  /** How many bytes are lent. */
  readonly length: number;
}

export const leaseOf = (token: unknown): number => integer("the token's id", object('token', token as Token).id, 0);
