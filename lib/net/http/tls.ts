import { connect as tlsConnect, type ConnectionOptions, type TLSSocket } from 'node:tls';
import { hostFrom } from '../../cm';
import { clampedDuration, inspectAs, object, optionalListener } from '../../support';
import { connectWith } from '../internals';
import { connect, type ConnectOptions, type Socket, summaryOf } from '../socket';

/** The options of `tls.connect`, and those of `connect`. */
export interface TlsConnectOptions
  extends Omit<ConnectOptions, 'onread'>, Omit<ConnectionOptions, keyof ConnectOptions | 'path' | 'socket'> {}

/** Has `start` put TLS on the socket. */
export function secure(socket: Socket, timeout: number | undefined, start: () => TLSSocket): TLSSocket {
  try {
    const secured = start();
    socket.carryTls();
    socket.guardInPools(secured);
    connectWith(secured, socket);
    // Node would show all the options, the private key among them.
    inspectAs({ prototype: secured }, ({ authorized, alpnProtocol }) => ({
      ...summaryOf(secured, socket),
      authorized,
      alpnProtocol,
    }));
    return timeout ? secured.setTimeout(clampedDuration('timeout', timeout)) : secured;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** `tls.connect` over RDMA. `listener` is for `secureConnect`. */
export function connectTls(options: TlsConnectOptions, listener?: () => void): TLSSocket {
  const { timeout, signal, handshake, ...rest } = object('options', options);
  optionalListener(listener);
  const host = hostFrom('host', rest.host ?? 'localhost');
  const socket = connect({ ...rest, handshake, onread: undefined });
  return secure(socket, timeout, () => tlsConnect({ ...rest, ...{ signal }, host, port: undefined, socket }, listener));
}
