import { flag } from '../../support';

/** What a peer may do. Everything is off unless asked for. */
export interface RemoteAccess {
  /** Allows `read`. */
  remoteRead?: boolean;
  /** Allows `write` and `atomicWrite`. */
  remoteWrite?: boolean;
  /** Allows `fetchAdd` and `compareSwap`. */
  remoteAtomic?: boolean;
  /** Allows `flush`. */
  remoteFlush?: boolean;
  /** Allows `flush` with `persistent`. */
  remoteFlushPersistent?: boolean;
}

/** The bits of ibv_access_flags. */
export const ACCESS = {
  localWrite: 1,
  remoteWrite: 1 << 1,
  remoteRead: 1 << 2,
  remoteAtomic: 1 << 3,
  windowBinding: 1 << 4,
  onDemandPaging: 1 << 6,
  remoteFlush: 1 << 8,
  remoteFlushPersistent: 1 << 9,
  relaxedOrdering: 1 << 20,
};

export type AccessName = keyof typeof ACCESS;

export const WINDOW_RIGHTS = ['remoteRead', 'remoteWrite', 'remoteAtomic'] as const;
export const REMOTE_RIGHTS = [...WINDOW_RIGHTS, 'remoteFlush', 'remoteFlushPersistent'] as const;

export function accessBitsOf(options: Partial<Record<AccessName, boolean>>, names: readonly AccessName[]): number {
  return names.reduce((bits, name) => bits | (flag(name, options[name]) ? ACCESS[name] : 0), 0);
}

export function remoteAccessOf(bits: number): RemoteAccess {
  return Object.fromEntries(REMOTE_RIGHTS.map((name) => [name, (bits & ACCESS[name]) !== 0]));
}

export function readOnlyError(): TypeError {
  return new TypeError('Expected memory that can be written to, but received a region that is readOnly');
}
