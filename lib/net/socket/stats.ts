import type { LinkStats } from '../link';
import type { Transport } from '../transport';

/** What sockets have moved and hold. */
export interface Traffic extends LinkStats {
  /** How many bytes have been received. */
  bytesRead: number;
  /** How many bytes have been written. */
  bytesWritten: number;
}

/** A socket's `stats()`. */
export interface SocketStats extends Traffic {
  /** What carries it, once it is connected. */
  transport: Transport | undefined;
  /** The name of its RDMA device. */
  device: string | undefined;
}
