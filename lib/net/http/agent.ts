import { Agent as HttpAgent, type AgentOptions as HttpAgentOptions, type ClientRequestArgs } from 'node:http';
import { handshakeFrom, pick, settingsFrom } from '../handshake';
import { connect, type ConnectOptions, type Socket } from '../socket';

const OWN_OPTIONS = ['handshake', 'handshakeTimeout', 'keepAliveTimeout', 'typeOfService', 'windowBytes'] as const;

/** The options of an `http.Agent`, and those of its sockets. `keepAlive` means reusing sockets, as in `node:http`. */
export interface AgentOptions extends HttpAgentOptions, Pick<ConnectOptions, (typeof OWN_OPTIONS)[number]> {}

/** Makes `node:http` requests over RDMA: `http.get(url, { agent })`. */
export class Agent extends HttpAgent {
  private readonly socketOptions: ConnectOptions;

  /** Makes an agent. */
  constructor(options: AgentOptions = {}) {
    super(options);
    const own = pick(options, OWN_OPTIONS);
    this.socketOptions = { ...own, handshake: handshakeFrom(own.handshake) };
    // A wrong option should throw here, not at the first request.
    settingsFrom(this.socketOptions);
  }

  /** Called by `node:http` for each new socket. */
  override createConnection(options: ClientRequestArgs): Socket {
    const { host, port, localAddress, localPort, timeout } = options;
    return connect({
      ...this.socketOptions,
      host: host ?? undefined,
      port: port ?? 80,
      localAddress,
      localPort,
      timeout,
    });
  }
}
