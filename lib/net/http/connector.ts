import { isIP, type Socket as TcpSocket } from 'node:net';
import { hostFrom } from '../../cm';
import { clampedDuration, Deadline, object, RdmaError } from '../../support';
import { connect, connectOptionsFrom, settingsFrom } from '../socket';
import { refuseSocketPath, socketOptionsFrom } from './agent';
import { connectTls, type TlsConnectOptions } from './tls';
import { callerOffersHttp2 } from './undici';

/** Options of `connector`: those of `connectTls`, less what the URL says. */
export interface ConnectorOptions extends Omit<TlsConnectOptions, 'host' | 'port'> {
  /** Offers HTTP/2 to HTTPS servers. The default is undici's, which is true from version 8 on. Give undici the same option. */
  allowH2?: boolean;
  /** As in undici: milliseconds for connecting, with TLS. The default is twice `handshakeTimeout`. */
  timeout?: number;
}

/** What undici calls for each new socket. It destroys the result to cancel the attempt. */
export type Connector = (
  origin: {
    hostname: string;
    protocol: string;
    port: string;
    servername?: string | null;
    localAddress?: string | null;
    socketPath?: string | null;
    allowH2?: boolean;
  },
  callback: (...outcome: [error: null, socket: TcpSocket] | [error: Error, socket: null]) => void,
) => TcpSocket;

/** Puts undici and `fetch` on RDMA: `new undici.Agent({ connect: connector() })`. */
export function connector(options: ConnectorOptions = {}): Connector {
  const { allowH2, timeout, ...given } = object('options', options);
  const shared = { ...given, ...socketOptionsFrom(given as never) };
  const { handshakeTimeout } = settingsFrom(connectOptionsFrom([{ ...shared, port: 0 }]));
  // By default the socket's own limit comes first, since its error says more.
  const timeLimit = clampedDuration('timeout', timeout || 2 * handshakeTimeout);

  return (origin, callback) => {
    const { hostname, protocol, port, servername, localAddress } = origin;
    refuseSocketPath(origin.socketPath);
    const isSecure = protocol === 'https:';
    const host = hostFrom('hostname', hostname);
    const all = {
      ...shared,
      host,
      port: port || (isSecure ? 443 : 80),
      localAddress: localAddress ?? given.localAddress,
    };
    if (!isSecure) return reportOutcome(connect(all) as unknown as TcpSocket, 'connect', timeLimit, callback);
    // undici asks for HTTP/1.1 alone where it needs that, as for a WebSocket.
    const offersHttp2 = origin.allowH2 !== false && (allowH2 ?? origin.allowH2 ?? callerOffersHttp2());
    const ALPNProtocols = offersHttp2 ? ['http/1.1', 'h2'] : ['http/1.1'];
    const name = given.servername ?? (servername || (isIP(host) ? undefined : host));
    const socket = connectTls({ ALPNProtocols, ...all, servername: name });
    return reportOutcome(socket, 'secureConnect', timeLimit, callback);
  };
}

/** Calls back once, whichever way the attempt ends. */
function reportOutcome(
  socket: TcpSocket,
  success: 'connect' | 'secureConnect',
  timeLimit: number,
  callback: Parameters<Connector>[1],
): TcpSocket {
  const deadline = new Deadline({ timeout: timeLimit }, 'Connecting', (error) => socket.destroy(error));
  let answered = false;
  const answer: typeof callback = (...outcome) => {
    if (answered) return;
    answered = true;
    deadline.cancel();
    socket.off('close', onClose);
    callback(...outcome);
  };
  const onClose = (): void => answer(new RdmaError('ECANCELED', 'The socket was destroyed while it connected.'), null);
  socket.on('error', (error) => answer(error, null));
  socket.on('close', onClose);
  return socket.once(success, () => answer(null, socket));
}
