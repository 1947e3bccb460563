import cluster from 'node:cluster';
import { type Choice, Port, type SharingOptions, tcpAddress } from '../../net';
import { flag } from '../../support';
import { serveRdma } from './rdma';
import { serveTcp } from './tcp';
import type { Acceptor, Reception } from './types';

const BACKLOG = 1024;

export async function listenBy(
  choice: Choice,
  where: SharingOptions & { host?: string; port: number },
  reception: Reception,
): Promise<Acceptor> {
  const shares = flag('reusePort', where.reusePort) || (cluster.isWorker && !flag('exclusive', where.exclusive));
  if (shares && choice.transport !== 'rdma') {
    throw new TypeError(
      `Workers cannot share a port with transport '${choice.transport}', since TCP would spread one peer's lanes among them. Use 'rdma', or give each worker its own port and exclusive: true.`,
    );
  }
  const closing = new AbortController();
  const options = { ...where, backlog: BACKLOG, requestTimeout: reception.handshakeTimeout, protocol: 'rpc' };
  const port = await Port.open(choice, options, {
    serve: serveRdma(reception, closing.signal),
    onTcp: serveTcp(reception, closing.signal),
    onTcpError: (error) => reception.onHandshakeError(error, tcpAddress()),
    onFailure: (error) => reception.onStop(error),
    onDismissed: () => reception.onStop(undefined),
  }).catch((error: Error) => (closing.abort(), Promise.reject(error)));
  const { address, rdmaAddress } = port;
  const close = async (): Promise<void> => {
    closing.abort();
    await port.close();
  };
  return { address, rdmaAddress, withdraw: () => port.withdraw(), close };
}
