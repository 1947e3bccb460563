import { Agent as HttpAgent, type AgentOptions as HttpAgentOptions, type ClientRequestArgs } from 'node:http';
import { Agent as NodeHttpsAgent, type AgentOptions as NodeHttpsAgentOptions, type RequestOptions } from 'node:https';
import type { TLSSocket } from 'node:tls';
import { handshakeFrom, pick, settingsFrom } from '../handshake';
import { connect, type ConnectOptions, LOOKUP_OPTIONS, type Socket } from '../socket';
import { choiceFrom, requireRdma } from '../transport';
import { secure } from './tls';

const OWN_OPTIONS = [
  'handshake',
  'handshakeTimeout',
  'keepAliveTimeout',
  'typeOfService',
  'windowBytes',
  'transport',
  'rdmaPort',
  'fallbackDelay',
] as const;

/** The options of an `http.Agent`, and those of its sockets. `keepAlive` means reusing sockets, as in `node:http`. */
export interface AgentOptions extends HttpAgentOptions, Pick<ConnectOptions, (typeof OWN_OPTIONS)[number]> {}

/** The options of an `https.Agent`, and those of its sockets. */
export interface HttpsAgentOptions extends NodeHttpsAgentOptions, Pick<ConnectOptions, (typeof OWN_OPTIONS)[number]> {}

/** A wrong option should throw here, not at the first request. */
export function socketOptionsFrom(options: AgentOptions): ConnectOptions {
  const own = pick(options, OWN_OPTIONS);
  settingsFrom(own);
  requireRdma(choiceFrom(own).transport, pick(own, ['handshake']));
  return own.handshake === undefined ? own : { ...own, handshake: handshakeFrom(own.handshake) };
}

function destinationOf(request: ClientRequestArgs): ConnectOptions {
  return pick(request as ConnectOptions, ['host', 'port', 'localAddress', 'localPort', ...LOOKUP_OPTIONS]);
}

/** Makes `node:http` requests over RDMA: `http.get(url, { agent })`. */
export class Agent extends HttpAgent {
  private readonly socketOptions: ConnectOptions;

  /** Makes an agent. */
  constructor(options: AgentOptions = {}) {
    super(options);
    this.socketOptions = socketOptionsFrom(options);
  }

  /** Called by `node:http` for each new socket. */
  override createConnection(options: ClientRequestArgs): Socket {
    return connect({
      ...this.socketOptions,
      ...destinationOf(options),
      port: options.port ?? 80,
      timeout: options.timeout,
    });
  }
}

/** Makes `node:https` requests over RDMA: `https.get(url, { agent })`. */
export class HttpsAgent extends NodeHttpsAgent {
  private readonly socketOptions: ConnectOptions;

  /** Makes an agent. */
  constructor(options: HttpsAgentOptions = {}) {
    super(options);
    this.socketOptions = socketOptionsFrom(options);
  }

  /** Called by `node:https` for each new socket. */
  override createConnection(options: RequestOptions): TLSSocket {
    const socket = connect({ ...this.socketOptions, ...destinationOf(options), port: options.port ?? 443 });
    // Node's own method resumes sessions.
    return secure(socket, options.timeout, () => super.createConnection({ ...options, ...{ socket } }) as TLSSocket);
  }
}
