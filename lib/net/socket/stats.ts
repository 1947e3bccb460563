import { isIPv6, type Socket as TcpSocket } from 'node:net';
import type { LinkStats, SkippedPair, Transport } from '../../transport';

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
  /** For a client with `setup: 'tcp'`: the pairs of cards that did not answer when it connected, or shortly before. */
  skippedPairs?: SkippedPair[];
}

type Shown =
  'readyState' | 'localAddress' | 'localPort' | 'remoteAddress' | 'remotePort' | 'bytesRead' | 'bytesWritten';

function endpoint(address: string | undefined, port: number | undefined): string | undefined {
  if (address === undefined) return undefined;
  return isIPv6(address) ? `[${address}]:${port}` : `${address}:${port}`;
}

/** What `console.log` shows of a socket, or of the TLS on it. */
export function summaryOf(stream: Pick<TcpSocket, Shown>, carrier: { stats(): SocketStats }): object {
  const { transport, device } = carrier.stats();
  const { readyState, bytesRead, bytesWritten } = stream;
  const local = endpoint(stream.localAddress, stream.localPort);
  const remote = endpoint(stream.remoteAddress, stream.remotePort);
  return { readyState, transport, device, local, remote, bytesRead, bytesWritten };
}
