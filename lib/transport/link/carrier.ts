// What a link or a lane needs of its connection, whether rdma_cm made that or a meeting did.
import type { Address, Connection, ConnectionOptions, ConnectionRequest } from '../../cm';

export interface Ends {
  local: Address;
  remote: Address;
}

type Shown = 'device' | 'localAddress' | 'remoteAddress';

/** A connected queue pair. */
export interface Carrier extends Pick<Connection, Shown | 'queuePair' | 'peerPrivateData' | 'close'> {
  /** What to add to the message of a failure. It is empty, or starts with a space. */
  readonly mtuAdvice: string;
  once(name: 'close', listener: (error: Error | undefined) => void): unknown;
  ref(): unknown;
  unref(): unknown;
}

/** A client's request for one. */
export interface CarrierRequest extends Pick<
  ConnectionRequest,
  Shown | 'privateData' | 'privateDataLimits' | 'reject'
> {
  /** Gives the private data of the refusal, when `accept` fails before the client has been answered. */
  refusalFor: (error: Error) => Buffer | undefined;
  accept(options: ConnectionOptions): Promise<Carrier>;
}
