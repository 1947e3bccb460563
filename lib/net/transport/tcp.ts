import { once } from 'node:events';
import { connect, type Socket, type TcpNetConnectOpts } from 'node:net';
import { clearTimeout, located, setTimeout } from '../../support';
import { socketError } from '../protocol';

/** The socket has a listener for errors, so that one before its new owner's cannot end the process. */
export async function dialTcp(options: TcpNetConnectOpts, timeout: number, signal: AbortSignal): Promise<Socket> {
  const socket = connect(options).on('error', () => {});
  const late = (): Error => socketError('ETIMEDOUT', `Connecting to ${options.host}:${options.port} timed out.`);
  const timer = setTimeout(
    () => socket.destroy(located(late(), { address: options.host, port: options.port })),
    timeout,
  );
  try {
    await once(socket, 'connect', { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
