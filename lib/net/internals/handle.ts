import type { Socket } from 'node:net';
import { constants } from 'node:os';
import type { Address } from '../../cm';

/** What a wrapper's handle asks of a socket. */
export interface Handle {
  getsockname(out: object): number;
  getpeername(out: object): number;
  ref(): void;
  unref(): void;
  setNoDelay(noDelay: boolean): void;
  setKeepAlive(enable: boolean, seconds: number): void;
  /** Gives the socket a way to ask whether the wrapper has yet to hear that its last write is done. */
  watchWrites(isWriting: () => boolean): void;
}

/** The method by which a socket gives its `Handle`. It is registered, so that two copies of the package agree. */
export const HANDLE = Symbol.for('rdma-verbs.handle');

export function reportAddress(address: Address | undefined, out: object): number {
  Object.assign(out, address);
  return address === undefined ? -constants.errno.ENOTCONN : 0;
}

/** Has a connected socket of Node's report these addresses, and so the TLS on it too, which asks the same handle. */
export function replaceAddresses(socket: Socket, local: Address, remote: Address): void {
  const internals = socket as unknown as { _handle: Handle | null; _sockname: unknown; _peername: unknown };
  if (internals._handle === null) return;
  internals._handle.getsockname = (out) => reportAddress(local, out);
  internals._handle.getpeername = (out) => reportAddress(remote, out);
  internals._sockname = { ...local };
  internals._peername = { ...remote };
}
