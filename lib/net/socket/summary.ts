import { isIPv6, type Socket as TcpSocket } from 'node:net';
import type { SocketStats } from './stats';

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
