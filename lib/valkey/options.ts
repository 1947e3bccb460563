import { type DestinationOptions, ipDestinationFrom } from '../cm';
import { integer, knownOptions, optionalSignal, positiveDuration } from '../support';

/** What can be chosen about a connection, besides where it goes. */
export interface ConnectorOptions {
  /** The size of the buffer for each direction, from 4 KiB to 16 MiB. The default is 128 KiB. */
  bufferBytes?: number;
  /** Milliseconds for connecting and for hearing of the server's buffer. The default is 30 seconds. */
  handshakeTimeout?: number;
  /** The local IP address to use, which chooses the device. */
  localAddress?: string;
  /** The IP type of service, 0 to 255. It sets the traffic class on RoCE, and the QoS class on InfiniBand. */
  typeOfService?: number;
}

/** Options of `connect`. */
export interface ConnectOptions extends ConnectorOptions {
  /** A name or an IP address. The default is `localhost`, which stands for an address of a local RDMA device. */
  host?: string;
  /** The server's `rdma-port`. The default is 6379. */
  port?: number | string;
  /** Uses only a name's addresses of IP version 4 or 6. The default, 0, is both. */
  family?: number | string;
  /** Destroys the socket. */
  signal?: AbortSignal;
}

export interface Settings {
  destination: DestinationOptions;
  bufferBytes: number;
  handshakeTimeout: number;
  signal: AbortSignal | undefined;
}

export const CONNECTOR_OPTIONS = ['bufferBytes', 'handshakeTimeout', 'localAddress', 'typeOfService'];

const KIB = 1024;

export function settingsFrom(given: ConnectOptions): Settings {
  const options = knownOptions(given, [...CONNECTOR_OPTIONS, 'host', 'port', 'family', 'signal']);
  const { typeOfService } = options;
  return {
    destination: {
      ...ipDestinationFrom({ ...options, port: options.port ?? 6379 }),
      typeOfService: typeOfService === undefined ? undefined : integer('typeOfService', typeOfService, 0, 255),
    },
    // The server pins as much for each client, and takes at most this for its own buffer.
    bufferBytes: integer('bufferBytes', options.bufferBytes ?? 128 * KIB, 4 * KIB, 16 * KIB * KIB),
    handshakeTimeout: positiveDuration('handshakeTimeout', options.handshakeTimeout ?? 30_000),
    signal: optionalSignal(options.signal),
  };
}
