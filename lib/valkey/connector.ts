import { clearTimeout, ignore, inspectAs, knownOptions, object, setTimeout } from '../support';
import { CONNECTOR_OPTIONS, type ConnectorOptions, settingsFrom } from './options';
import { connect, type ValkeySocket } from './socket';

/** A class for the `Connector` option of ioredis and iovalkey. */
export interface ConnectorClass {
  /** Each client's type for a connector has private members, which no other class can match, so this takes theirs. */
  new <ClientConnector>(clientOptions: unknown): ClientConnector;
  /** A connector class whose connections have these options. */
  with(options: ConnectorOptions): ConnectorClass;
}

/** The clients' options that concern a connector. */
interface ClientOptions {
  host?: string | null;
  port?: number | null;
  family?: number | null;
  disconnectTimeout?: number;
  tls?: unknown;
  path?: unknown;
  sentinels?: unknown;
}

/** Ignoring one of these would connect elsewhere, or send in the clear what was meant to be encrypted. */
const REFUSED = {
  tls: 'Valkey has no TLS over RDMA',
  path: 'it connects by host and port',
  sentinels: 'it takes the place of the connector that asks them',
};

class RdmaConnector {
  protected static readonly options: ConnectorOptions = {};
  private socket: ValkeySocket | undefined = undefined;

  static {
    // The client's options have its password.
    inspectAs(this, ({ client, socket }) => ({ host: client.host, port: client.port, socket }));
  }

  /** It keeps the client's own object, in which a client may change `host` and `port` between connections. */
  constructor(private readonly client: ClientOptions) {
    object('options', client);
    for (const name of ['tls', 'path', 'sentinels'] as const) {
      if (client[name]) throw new TypeError(`Expected no ${name} option with the RDMA Connector: ${REFUSED[name]}`);
    }
  }

  static with(given: ConnectorOptions): typeof RdmaConnector {
    const options = { ...this.options, ...knownOptions(given, CONNECTOR_OPTIONS) };
    settingsFrom(options);
    return class extends this {
      protected static override readonly options = options;
    };
  }

  /** The clients read this if the socket has failed before they could listen to it. */
  get firstError(): Error | undefined {
    return this.socket?.errored ?? undefined;
  }

  /** Whether to keep a server, given its INFO. Only Sentinel's connector has a reason not to. */
  check(): boolean {
    return true;
  }

  /** The clients never retry after a rejection, so only wrong options reject. The socket reports all else. */
  async connect(): Promise<ValkeySocket> {
    const { options } = this.constructor as typeof RdmaConnector;
    const { host, port, family } = this.client;
    // On TCP the clients take an empty host for the default.
    this.socket = connect({
      ...options,
      host: host || undefined,
      port: port ?? undefined,
      family: family ?? undefined,
    });
    return this.socket.on('error', ignore);
  }

  disconnect(): void {
    const { socket } = this;
    if (socket === undefined || socket.destroyed) return;
    if (socket.connecting) return void socket.destroy();
    const timer = setTimeout(() => socket.destroy(), this.client.disconnectTimeout ?? 2000);
    socket.once('close', () => clearTimeout(timer)).end();
  }
}

/** Makes ioredis or iovalkey connect by RDMA: `new Redis({ host, port, Connector })`. */
export const Connector = RdmaConnector as unknown as ConnectorClass;
