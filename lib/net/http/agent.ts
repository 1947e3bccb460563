import {
  Agent as HttpAgent,
  type AgentOptions as HttpAgentOptions,
  type ClientRequest,
  type ClientRequestArgs,
} from 'node:http';
import { Agent as NodeHttpsAgent, type AgentOptions as NodeHttpsAgentOptions, type RequestOptions } from 'node:https';
import type { TLSSocket } from 'node:tls';
import { inspectAs, object, pick, typeError } from '../../support';
import { choiceFrom, handshakeFrom, requireRdma } from '../../transport';
import { connect, type ConnectOptions, LOOKUP_OPTIONS, PoolGuard, settingsFrom, type Socket } from '../socket';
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
  'setup',
  'devices',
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

/** To ignore a path would send the request to a port of `localhost` instead. */
export function refuseSocketPath(socketPath: unknown): void {
  if (socketPath) throw typeError('socketPath', 'absent, since RDMA has no Unix sockets', socketPath);
}

/** What Node's agent is given. It copies its options into each request, where a log would show the handshake. */
function nodeOptionsFrom<Options extends AgentOptions>(options: Options, protocol: 'http' | 'https'): Options {
  const { proxyEnv, socketPath } = object('options', options) as { proxyEnv?: NodeJS.ProcessEnv; socketPath?: string };
  refuseSocketPath(socketPath);
  const proxy = [`${protocol}_proxy`, `${protocol.toUpperCase()}_PROXY`].find((name) => proxyEnv?.[name]);
  if (proxy !== undefined) {
    throw new TypeError(`This agent would bypass the proxy in proxyEnv.${proxy}. Leave it out, or use Node's agent.`);
  }
  return { ...options, handshake: undefined };
}

function connectionOptionsOf(request: ClientRequestArgs): ConnectOptions {
  const destination = ['host', 'port', 'family', 'localAddress', 'localPort', ...LOOKUP_OPTIONS] as const;
  return pick(request as ConnectOptions, [...destination, 'highWaterMark', 'noDelay']);
}

/** Node's own fields hold its options, and the names of an HTTPS agent's pools hold the private key. */
function summaryOfAgent(agent: HttpAgent, { transport = 'rdma' }: ConnectOptions): object {
  const count = (pools: NodeJS.ReadOnlyDict<unknown[]>): number => Object.values(pools).flat().length;
  const { maxSockets, sockets, freeSockets, requests } = agent;
  return { transport, maxSockets, sockets: count(sockets), freeSockets: count(freeSockets), requests: count(requests) };
}

/** The event loop may not have had a turn since an idle socket got bytes that would pass for the next response. */
function addRequest(agent: HttpAgent, request: ClientRequest, rest: [ClientRequestArgs, ...unknown[]]): void {
  refuseSocketPath(rest[0]?.socketPath);
  PoolGuard.closeUnfit();
  // Node documents this method nowhere, but every agent has it, and the HTTPS one inherits it.
  Reflect.apply(Reflect.get(HttpAgent.prototype, 'addRequest'), agent, [request, ...rest]);
}

/** Makes `node:http` requests over RDMA: `http.get(url, { agent })`. */
export class Agent extends HttpAgent {
  private readonly socketOptions: ConnectOptions;

  static {
    inspectAs(this, (agent) => summaryOfAgent(agent, agent.socketOptions));
  }

  /** Makes an agent. */
  constructor(options: AgentOptions = {}) {
    super(nodeOptionsFrom(options, 'http'));
    this.socketOptions = socketOptionsFrom(options);
  }

  /** @internal */
  addRequest(request: ClientRequest, ...rest: [ClientRequestArgs, ...unknown[]]): void {
    addRequest(this, request, rest);
  }

  /** Called by `node:http` for each new socket. */
  override createConnection(options: ClientRequestArgs): Socket {
    return connect({
      ...this.socketOptions,
      ...connectionOptionsOf(options),
      port: options.port ?? 80,
      timeout: options.timeout,
    });
  }
}

/** Makes `node:https` requests over RDMA: `https.get(url, { agent })`. */
export class HttpsAgent extends NodeHttpsAgent {
  private readonly socketOptions: ConnectOptions;

  static {
    inspectAs(this, (agent) => summaryOfAgent(agent, agent.socketOptions));
  }

  /** Makes an agent. */
  constructor(options: HttpsAgentOptions = {}) {
    super(nodeOptionsFrom(options, 'https'));
    this.socketOptions = socketOptionsFrom(options);
  }

  /** @internal */
  addRequest(request: ClientRequest, ...rest: [ClientRequestArgs, ...unknown[]]): void {
    addRequest(this, request, rest);
  }

  /** Called by `node:https` for each new socket. */
  override createConnection(options: RequestOptions): TLSSocket {
    const socket = connect({ ...this.socketOptions, ...connectionOptionsOf(options), port: options.port ?? 443 });
    // Node's own method resumes sessions.
    return secure(socket, options.timeout, () => super.createConnection({ ...options, ...{ socket } }) as TLSSocket);
  }
}
