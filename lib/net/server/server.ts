import { EventEmitter } from 'node:events';
import type { Socket as TcpSocket } from 'node:net';
import type { Address } from '../../cm';
import {
  blockListFrom,
  closedError,
  Deferred,
  flag,
  ignore,
  inspectAs,
  integer,
  knownOptions,
  nextTick,
  NO_BYTES,
  onAbort,
  optionalListener,
  optionalSignal,
  Origin,
  parseUnsigned,
  pick,
  RdmaError,
} from '../../support';
import {
  Acceptor,
  type Applicant,
  type Choice,
  choiceFrom,
  type Established,
  type Gate,
  gateFrom,
  type PendingHandshake,
  type Refusal,
  RefusalCode,
  requireCm,
  requireRdma,
  TcpLink,
} from '../../transport';
import {
  ChannelGroup,
  type ChannelRequest,
  Coordinator,
  decodeChannelRequest,
  encodeStamp,
  type GroupOptions,
  planFrom,
} from '../groups';
import { type Settings, settingsFrom, Socket } from '../socket';
import {
  type ListenArguments,
  type ListenOptions,
  listenOptionsFrom,
  SERVER_OPTIONS,
  type ServerOptions,
} from './server-options';
import { type ServerStats, SocketCounter } from './socket-counter';

const TOO_MANY = 'The server has too many connections.';

/** If the step fails, the client is refused without the details, which are for the server's own log. */
async function refusingFailure<Result>(
  applicant: Applicant,
  code: number,
  step: () => Result,
): Promise<Awaited<Result>> {
  try {
    return await step();
  } catch (error) {
    await applicant.refuse(code, 'The server could not process the handshake.');
    throw error;
  }
}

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
  private readonly groups = new Coordinator<Established, ChannelGroup>((id, members) => this.welcome(id, members));
  private readonly sockets = new SocketCounter(() => this.closeIfDrained());
  /** Present from `listen` until `close`. */
  private acceptor: Acceptor | undefined = undefined;
  /** Stops listening to the signal that `listen` was given. */
  private releaseSignal: () => void = ignore;
  /** The async context of `listen`, or before that of the constructor. */
  private origin = new Origin();
  private closing = false;
  private referenced = true;

  static {
    inspectAs(this, (server) => ({
      address: server.address() ?? undefined,
      listening: server.listening,
      connections: server.sockets.count,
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
    return this.acceptor?.port !== undefined;
  }

  /** Where it listens, from the `listening` event on. With TCP, that is TCP's address. */
  address(): Address | null {
    return this.acceptor?.port?.address ?? null;
  }

  /** Where it listens by RDMA, if it does. */
  rdmaAddress(): Address | null {
    return this.acceptor?.port?.rdmaAddress ?? null;
  }

  /** Its sockets' devices, and what they have moved and hold. */
  stats(): ServerStats {
    return this.sockets.stats();
  }

  /** Starts to listen. */
  listen(...parameters: ListenArguments): this {
    if (this.acceptor !== undefined) {
      throw new RdmaError('ERR_SERVER_ALREADY_LISTEN', 'The server is listening already.');
    }
    const { signal, ...options } = listenOptionsFrom(parameters);
    parseUnsigned('port', options.port ?? 0, 0xffff);
    const choice = choiceFrom({ ...this.choice, ...pick(options, ['rdmaPort']) });
    const aborted = optionalSignal(signal)?.aborted;
    const callback = parameters.at(-1);
    if (typeof callback === 'function') this.once('listening', callback);
    this.releaseSignal = onAbort(signal, () => this.close());
    this.closing = false;
    this.origin = new Origin();
    void this.open(choice, options);
    return aborted ? this.close() : this;
  }

  /** Stops listening, and ends the handshakes under way. Open sockets stay open, and `close` waits for them. */
  close(callback?: (error?: Error) => void): this {
    optionalListener(callback);
    const error = this.acceptor ? undefined : new RdmaError('ERR_SERVER_NOT_RUNNING', 'The server is not running.');
    if (callback !== undefined) this.once('close', () => callback(error));
    this.stop();
    this.closing = true;
    this.closeIfDrained();
    return this;
  }

  /** Closes it and waits for that, for `await using`. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.acceptor !== undefined) await new Promise((resolve) => this.close(resolve));
  }

  /** Counts the open sockets, channels included. */
  getConnections(callback: (error: Error | null, count: number) => void): this {
    nextTick(callback, null, this.sockets.count);
    return this;
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    this.referenced = true;
    this.acceptor?.port?.setReferenced(true);
    return this;
  }

  /** Lets the process end although it is listening. */
  unref(): this {
    this.referenced = false;
    this.acceptor?.port?.setReferenced(false);
    return this;
  }

  /**
   * Opens a group with a peer that may be doing the same. With the same `id`, both get the one group that results.
   * Until `timeout`, it waits for a peer that is not listening yet.
   */
  async connectGroup(options: GroupOptions): Promise<ChannelGroup> {
    requireRdma(this.choice.transport, { 'a group': true });
    requireCm(this.choice, { 'A group': true });
    const plan = planFrom(options, this.settings);
    if (this.acceptor === undefined) throw new RdmaError('ERR_SERVER_NOT_RUNNING', 'Call listen before connectGroup.');
    return this.groups.open({ ...plan, build: (members) => this.countGroup(plan.build(members)) });
  }

  /**
   * Makes what `connection` listeners get for a client on TCP.
   * @internal
   */
  protected wrapTcp(socket: TcpSocket): Socket {
    const established = { link: new TcpLink(socket), peerHandshake: NO_BYTES, channelHeader: NO_BYTES };
    return new Socket(this.settings).adopt(established, 'server', this.pauseOnConnect);
  }

  private fail(error: Error): void {
    if (this.listening) this.close();
    else this.stop();
    this.emitSoon('error', error);
  }

  private stop(): void {
    const handingOver = this.acceptor?.close();
    this.acceptor = undefined;
    this.releaseSignal();
    this.groups.cancel(closedError('server'));
    if (handingOver === undefined) return;
    const passing = Promise.all([handingOver, this.portPassing]).then(() => {
      if (this.portPassing === passing) this.portPassing = undefined;
      this.closeIfDrained();
    });
    this.portPassing = passing;
  }

  private closeIfDrained(): void {
    if (!this.closing || this.sockets.count > 0 || this.portPassing !== undefined) return;
    this.closing = false;
    this.emitSoon('close');
  }

  private emitSoon<Name extends keyof ServerEvents>(name: Name, ...values: ServerEvents[Name]): void {
    this.origin.emitSoon(this as EventEmitter, name, values);
  }

  private async open(choice: Choice, options: ListenOptions): Promise<void> {
    const { origin, maxHandshakes, pauseOnConnect } = this;
    const { typeOfService, handshakeTimeout, windowBytes, highWaterMark } = this.settings;
    const acceptor = new Acceptor(
      { origin, maxHandshakes, handshakeTimeout, windowBytes },
      {
        screen: (client) => this.screen(client),
        onApplicant: (applicant, handshake) => this.judge(applicant, handshake),
        tcp: { onSocket: (socket) => this.handOver(this.wrapTcp(socket)) },
        onHandshakeError: (error, client) => this.emitSoon('handshakeError', error, client),
        onStop: (error) => (error === undefined ? this.close() : this.fail(error)),
      },
    );
    this.acceptor = acceptor;
    try {
      const tcp = { allowHalfOpen: true, pauseOnConnect, highWaterMark };
      await acceptor.listen(choice, { ...options, typeOfService, protocol: 'net', tcp });
    } catch (error) {
      if (this.acceptor === acceptor) this.fail(error as Error);
      return;
    }
    acceptor.port.setReferenced(this.referenced);
    // In a tick, so that a listener's exception is not taken for a rejection. No client comes before the event.
    nextTick(() => {
      acceptor.start();
      if (!acceptor.closed) this.emit('listening');
    });
  }

  private screen(client: Address): Refusal | undefined {
    if (this.isBlocked(client.address)) return { code: RefusalCode.Application, reason: 'This address is blocked.' };
    return this.drops(client) ? { code: RefusalCode.Busy, reason: TOO_MANY } : undefined;
  }

  /** Whether so many more sockets would be too many, in which case it emits `drop`. */
  private drops(client: Address, count = 1): boolean {
    if (this.sockets.count + count <= (this.maxConnections ?? Infinity)) return false;
    this.emitSoon('drop', { remoteAddress: client.address, remotePort: client.port, remoteFamily: client.family });
    return true;
  }

  private async judge(applicant: Applicant, handshake: PendingHandshake): Promise<void> {
    const { link, channelHeader, peerHandshake } = applicant;
    const channel = await refusingFailure(applicant, RefusalCode.Protocol, () =>
      channelHeader.length > 0 ? decodeChannelRequest(channelHeader) : undefined,
    );
    const reply = await refusingFailure(applicant, RefusalCode.Application, () =>
      handshake.ask(this.gate, peerHandshake, channel?.group),
    );
    if (typeof reply === 'string') return applicant.refuse(RefusalCode.Application, reply);
    if (this.drops(link.remoteAddress, channel?.count)) return applicant.refuse(RefusalCode.Busy, TOO_MANY);
    if (channel !== undefined) return this.offerChannel(applicant, channel, reply, handshake);
    await this.sockets.expect(applicant.accept(reply), () =>
      this.handOver(new Socket(this.settings).adopt(applicant, 'server', this.pauseOnConnect)),
    );
  }

  /** Resolves once the channel has had its verdict, which waits for the rest of its group. */
  private offerChannel(
    applicant: Applicant,
    request: ChannelRequest,
    reply: Buffer,
    handshake: PendingHandshake,
  ): Promise<void> {
    const answered = new Deferred<Promise<void> | void>();
    let hasVerdict = false;
    const answer = (verdict: Promise<void>): Promise<void> => {
      hasVerdict = true;
      answered.resolve(verdict);
      return verdict;
    };
    this.groups.offer({
      request,
      channel: applicant,
      accept: (stamp) => answer(applicant.accept(reply, encodeStamp(stamp))),
      refuse: (code, reason) => void answer(applicant.refuse(code, reason)),
    });
    // The coordinator limits the channels that wait, so they need not hold up the ones that they wait for.
    if (!hasVerdict) handshake.becomeIdle();
    return Promise.race([answered.promise, applicant.link.down]);
  }

  private handOver(socket: Socket): void {
    this.sockets.add(socket);
    this.emitSoon('connection', socket);
  }

  private welcome(id: string, members: Established[]): ChannelGroup {
    const group = this.countGroup(ChannelGroup.of(id, members, this.settings, 'server'));
    this.emitSoon('group', group);
    return group;
  }

  private countGroup(group: ChannelGroup): ChannelGroup {
    for (const channel of group.channels) this.sockets.add(channel);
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
