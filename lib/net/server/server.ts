import { EventEmitter } from 'node:events';
import type { Socket as TcpSocket } from 'node:net';
import type { Address, ConnectionRequest } from '../../cm';
import {
  closedError,
  Deferred,
  flag,
  inspectAs,
  integer,
  knownOptions,
  nextTick,
  onAbort,
  optionalSignal,
  Origin,
  parseUnsigned,
  RdmaError,
} from '../../support';
import { ChannelGroup, Coordinator, type GroupOptions, type Member, memberOf, openingFrom } from '../groups';
import {
  admit,
  Handshakes,
  NOTHING,
  optionalListener,
  type PendingHandshake,
  pick,
  type Settings,
  settingsFrom,
  turnDown,
} from '../handshake';
import { tcpAddress, TcpLink } from '../link';
import { Port, type Reception } from '../listening';
import { decodeChannelRequest, encodeStamp, Refusal } from '../protocol';
import { blockListFrom, Socket } from '../socket';
import { type Choice, choiceFrom, requireRdma } from '../transport';
import { Census, type ServerStats } from './census';
import { ask, type Gate, gateFrom, refusingFailure } from './gate';
import {
  type ListenArguments,
  type ListenOptions,
  listenOptionsFrom,
  SERVER_OPTIONS,
  type ServerOptions,
} from './server-options';

function ignore(): void {}

/** The events of a {@link Server}. */
export interface ServerEvents {
  /** It has started to listen. */
  listening: [];
  /** A client has connected. */
  connection: [socket: Socket];
  /** A peer has opened a group that this side did not ask for. Its channels cause no `connection` events. */
  group: [group: ChannelGroup];
  /** A handshake failed, and the server carries on. It needs no listener. */
  handshakeError: [error: Error, peer: Address];
  /** A client was turned away because of `maxConnections`. */
  drop: [peer: { remoteAddress: string; remotePort: number; remoteFamily: Address['family'] }];
  /** It could not listen, or its device was removed. */
  error: [error: Error];
  /** It has stopped listening, and its last socket has closed. */
  close: [];
}

/** Accepts sockets over RDMA, TCP or both, and behaves as a server of `node:net` does. */
export class Server extends EventEmitter<ServerEvents> {
  /** With so many sockets open, further clients get `ECONNREFUSED`. */
  maxConnections: number | undefined = undefined;
  /**
   * Present while a shared port that it has closed is passing to another worker.
   * @internal
   */
  portPassing: Promise<unknown> | undefined = undefined;
  private readonly settings: Settings;
  private readonly choice: Choice;
  private readonly gate: Gate;
  private readonly isBlocked: (address: string) => boolean;
  private readonly maxHandshakes: number;
  private readonly pauseOnConnect: boolean;
  private readonly groups = new Coordinator<Member, ChannelGroup>((id, members) => this.welcome(id, members));
  private readonly census = new Census(() => this.closeIfDrained());
  private port: Port | undefined = undefined;
  /** Present from `listen` until `close`. */
  private running: AbortController | undefined = undefined;
  /** The async context of `listen`, or before that of the constructor. */
  private origin = new Origin();
  private closing = false;
  private referenced = true;

  static {
    inspectAs(this, (server) => ({
      address: server.port?.address,
      listening: server.listening,
      connections: server.census.count,
    }));
  }

  /** The same as `createServer`. */
  constructor(options?: ServerOptions | ((socket: Socket) => void), listener?: (socket: Socket) => void) {
    super();
    if (typeof options === 'function') [options, listener] = [{}, options];
    optionalListener(listener);
    const given = knownOptions(options ?? {}, SERVER_OPTIONS);
    this.gate = gateFrom(given.handshake);
    this.settings = settingsFrom(given);
    this.choice = choiceFrom(given);
    requireRdma(this.choice.transport, pick(given, ['handshake']));
    this.isBlocked = blockListFrom(given.blockList);
    this.maxHandshakes = integer('maxHandshakes', given.maxHandshakes ?? 64, 1);
    this.pauseOnConnect = flag('pauseOnConnect', given.pauseOnConnect);
    if (listener !== undefined) this.on('connection', listener);
  }

  /** Whether it is listening. */
  get listening(): boolean {
    return this.port !== undefined;
  }

  /** Where it listens, from the `listening` event on. With TCP, that is TCP's address. */
  address(): Address | null {
    return this.port?.address ?? null;
  }

  /** Where it listens by RDMA, if it does. */
  rdmaAddress(): Address | null {
    return this.port?.rdmaAddress ?? null;
  }

  /** Its sockets' devices, and what they have moved and hold. */
  stats(): ServerStats {
    return this.census.stats();
  }

  /** Starts to listen. */
  listen(...parameters: ListenArguments): this {
    if (this.running !== undefined)
      throw new RdmaError('ERR_SERVER_ALREADY_LISTEN', 'The server is listening already.');
    const { signal, ...options } = listenOptionsFrom(parameters);
    parseUnsigned('port', options.port ?? 0, 0xffff);
    const choice = choiceFrom({ ...this.choice, ...pick(options, ['rdmaPort']) });
    const aborted = optionalSignal(signal)?.aborted;
    const callback = parameters.at(-1);
    if (typeof callback === 'function') this.once('listening', callback);
    const running = (this.running = new AbortController());
    const stopListening = onAbort(signal, () => this.close());
    onAbort(running.signal, stopListening);
    this.closing = false;
    this.origin = new Origin();
    void this.open(choice, options, running.signal);
    return aborted ? this.close() : this;
  }

  /** Stops listening, and ends the handshakes under way. Open sockets stay open, and `close` waits for them. */
  close(callback?: (error?: Error) => void): this {
    optionalListener(callback);
    const error = this.running ? undefined : new RdmaError('ERR_SERVER_NOT_RUNNING', 'The server is not running.');
    if (callback !== undefined) this.once('close', () => callback(error));
    this.stop();
    this.closing = true;
    this.closeIfDrained();
    return this;
  }

  /** Closes it and waits for that, for `await using`. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.running !== undefined) await new Promise((resolve) => this.close(resolve));
  }

  /** Counts the open sockets, channels included. */
  getConnections(callback: (error: Error | null, count: number) => void): this {
    nextTick(callback, null, this.census.count);
    return this;
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    this.referenced = true;
    this.port?.setReferenced(true);
    return this;
  }

  /** Lets the process end although it is listening. */
  unref(): this {
    this.referenced = false;
    this.port?.setReferenced(false);
    return this;
  }

  /**
   * Opens a group with a peer that may be doing the same. With the same `id`, both get the one group that results.
   * Until `timeout`, it waits for a peer that is not listening yet.
   */
  async connectGroup(options: GroupOptions): Promise<ChannelGroup> {
    requireRdma(this.choice.transport, { 'a group': true });
    const opening = openingFrom(options, this.settings);
    if (this.running === undefined) throw new RdmaError('ERR_SERVER_NOT_RUNNING', 'Call listen before connectGroup.');
    return this.groups.open({ ...opening, build: (members) => this.countGroup(opening.build(members)) });
  }

  /**
   * Makes what `connection` listeners get for a client on TCP.
   * @internal
   */
  protected wrapTcp(socket: TcpSocket): Socket {
    const established = { link: new TcpLink(socket), peerHandshake: NOTHING, channelHeader: NOTHING };
    return new Socket(this.settings).adopt(established, 'server', this.pauseOnConnect);
  }

  private fail(error: Error, running: AbortSignal): void {
    if (running.aborted) return;
    if (this.listening) this.close();
    else this.stop();
    this.emitInTick('error', error);
  }

  private stop(): void {
    this.running?.abort();
    const handingOver = this.port?.close();
    this.running = this.port = undefined;
    this.groups.cancel(closedError('server'));
    if (handingOver === undefined) return;
    const passing = Promise.all([handingOver, this.portPassing]).then(() => {
      if (this.portPassing === passing) this.portPassing = undefined;
      this.closeIfDrained();
    });
    this.portPassing = passing;
  }

  private closeIfDrained(): void {
    if (!this.closing || this.census.count > 0 || this.portPassing !== undefined) return;
    this.closing = false;
    this.emitInTick('close');
  }

  /** Outside the promises, so that a listener's exception is not taken for a failed handshake. */
  private emitInTick<Name extends keyof ServerEvents>(name: Name, ...values: ServerEvents[Name]): void {
    nextTick(() => this.origin.run(() => (this as EventEmitter).emit(name, ...values)));
  }

  private async open(choice: Choice, options: ListenOptions, signal: AbortSignal): Promise<void> {
    const { typeOfService, handshakeTimeout: requestTimeout, highWaterMark } = this.settings;
    const tcp = { allowHalfOpen: true, pauseOnConnect: this.pauseOnConnect, highWaterMark };
    const handshakes = new Handshakes(this.maxHandshakes, this.origin, signal);
    // No client comes before the `listening` event.
    const opened = new Deferred();
    const reception: Reception = {
      serve: async (listener, isShared) => {
        await opened.promise;
        await handshakes.serve(
          listener,
          (request, handshake) => this.handle(request, handshake, isShared),
          (error, request) => this.emitInTick('handshakeError', error, request.remoteAddress),
        );
      },
      onTcp: (socket) => {
        socket.on('error', ignore);
        void opened.promise.then(() => this.origin.run(() => this.acceptTcp(socket, signal)));
      },
      onTcpError: (error) => this.emitInTick('handshakeError', error, tcpAddress()),
      onFailure: (error) => this.fail(error, signal),
      onDismissed: () => this.close(),
    };
    try {
      const portOptions = { ...options, typeOfService, requestTimeout, protocol: 'net', tcp, signal };
      const port = await Port.open(choice, portOptions, reception);
      if (signal.aborted) return void port.close();
      this.port = port;
      port.setReferenced(this.referenced);
      nextTick(() => {
        if (!signal.aborted) this.emit('listening');
      });
    } catch (error) {
      this.fail(error as Error, signal);
    } finally {
      nextTick(opened.resolve);
    }
  }

  private drops(peer: Address, sockets = 1): boolean {
    if (this.census.count + sockets <= (this.maxConnections ?? Infinity)) return false;
    this.emitInTick('drop', { remoteAddress: peer.address, remotePort: peer.port, remoteFamily: peer.family });
    return true;
  }

  private acceptTcp(socket: TcpSocket, signal: AbortSignal): void {
    const peer = tcpAddress(socket.remoteAddress, socket.remoteFamily, socket.remotePort);
    if (signal.aborted || socket.destroyed || this.isBlocked(peer.address) || this.drops(peer)) socket.destroy();
    else this.handOver(this.wrapTcp(socket.off('error', ignore)));
  }

  private async handle(request: ConnectionRequest, handshake: PendingHandshake, isShared: boolean): Promise<void> {
    const { remoteAddress: remote } = request;
    const full = 'The server has too many connections.';
    if (this.isBlocked(remote.address)) return turnDown(request, Refusal.Application, 'This address is blocked.');
    if (this.drops(remote)) return turnDown(request, Refusal.Busy, full);
    const ends = { local: this.port?.asAdvertised(request.localAddress) ?? request.localAddress, remote };
    const applicant = { ...(await admit(request, this.settings, handshake, isShared)), ends };
    const channel = await refusingFailure(applicant, Refusal.Protocol, () =>
      applicant.channelHeader.length > 0 ? decodeChannelRequest(applicant.channelHeader) : undefined,
    );
    const reply = await refusingFailure(applicant, Refusal.Application, () =>
      handshake.ask(() => ask(this.gate, applicant, channel?.group)),
    );
    if (typeof reply === 'string') return applicant.refuse(Refusal.Application, reply);
    if (this.drops(remote, channel?.count)) return applicant.refuse(Refusal.Busy, full);
    if (channel !== undefined) {
      // A verdict that is given at once keeps this handshake's place. The coordinator limits the others.
      let verdict: Promise<void> | undefined;
      this.groups.offer({
        request: channel,
        channel: memberOf(applicant),
        accept: (stamp) => (verdict = applicant.accept(reply, encodeStamp(stamp))),
        refuse: (code, reason) => void (verdict = applicant.refuse(code, reason)),
      });
      return verdict;
    }
    await this.census.expect(applicant.accept(reply), () =>
      this.handOver(new Socket(this.settings).adopt(applicant, 'server', this.pauseOnConnect)),
    );
  }

  private handOver(socket: Socket): void {
    this.census.add(socket);
    this.emitInTick('connection', socket);
  }

  private welcome(id: string, members: Member[]): ChannelGroup {
    const group = this.countGroup(ChannelGroup.of(id, members, this.settings, 'server'));
    this.emitInTick('group', group);
    return group;
  }

  private countGroup(group: ChannelGroup): ChannelGroup {
    for (const channel of group.channels) this.census.add(channel);
    return group;
  }
}

/** Creates a server. `listener` gets each socket. */
export function createServer(listener?: (socket: Socket) => void): Server;
/** Creates a server with options. `listener` gets each socket. */
export function createServer(options?: ServerOptions, listener?: (socket: Socket) => void): Server;
export function createServer(...parameters: ConstructorParameters<typeof Server>): Server {
  return new Server(...parameters);
}
