import { isIP, type Socket as TcpSocket } from 'node:net';
import { hostFrom } from '../../cm';
import { clearTimeout, MAX_DURATION, object, setTimeout } from '../../support';
import { settingsFrom } from '../handshake';
import { socketError } from '../protocol';
import { connect, connectOptionsFrom } from '../socket';
import { socketOptionsFrom } from './agent';
import { connectTls, type TlsConnectOptions } from './tls';

/** Options of `connector`: those of `connectTls`, less what the URL says. */
export interface ConnectorOptions extends Omit<TlsConnectOptions, 'host' | 'port'> {
  /** Offers HTTP/2 to HTTPS servers. Give undici the same option. */
  allowH2?: boolean;
}

/** What undici calls for each new socket. */
export type Connector = (
  origin: {
    hostname: string;
    protocol: string;
    port: string;
    servername?: string | null;
    localAddress?: string | null;
  },
  callback: (...outcome: [error: null, socket: TcpSocket] | [error: Error, socket: null]) => void,
) => void;

/** Puts undici and `fetch` on RDMA: `new undici.Agent({ connect: connector() })`. */
export function connector(options: ConnectorOptions = {}): Connector {
  const { allowH2, ...given } = object('options', options);
  const shared = { ...given, ...socketOptionsFrom(given as never) };
  const { handshakeTimeout } = settingsFrom(connectOptionsFrom([{ ...shared, port: 0 }]));
  const ALPNProtocols = allowH2 ? ['http/1.1', 'h2'] : ['http/1.1'];

  return ({ hostname, protocol, port, servername, localAddress }, callback) => {
    const isSecure = protocol === 'https:';
    const host = hostFrom('hostname', hostname);
    const all = {
      ...shared,
      host,
      port: port || (isSecure ? 443 : 80),
      localAddress: localAddress ?? given.localAddress,
    };
    const name = given.servername ?? (servername || (isIP(host) ? undefined : host));
    const socket = (isSecure ? connectTls({ ALPNProtocols, ...all, servername: name }) : connect(all)) as TcpSocket;
    let timer: NodeJS.Timeout | undefined;
    if (isSecure) {
      // The socket has had its own time limit by then.
      const expire = (): unknown =>
        socket.destroy(socketError('ETIMEDOUT', 'The TLS handshake did not finish in time.'));
      timer = setTimeout(expire, Math.min(2 * handshakeTimeout, MAX_DURATION));
    }
    let answered = false;
    const answer: typeof callback = (...outcome) => {
      if (answered) return;
      answered = true;
      clearTimeout(timer);
      callback(...outcome);
    };
    socket.on('error', (error) => answer(error, null));
    socket.once(isSecure ? 'secureConnect' : 'connect', () => answer(null, socket));
  };
}
