import { EventEmitter } from 'node:events';
import { type Address, type ConnectionRequest, listen, type Listener } from '../../cm';
import {
  closedError,
  flag,
  integer,
  knownOptions,
  nextTick,
  onAbort,
  optionalSignal,
  parseUnsigned,
  RdmaError,
  text,
} from '../../support';
import { ChannelGroup, Coordinator, type GroupOptions, type Member, memberOf, openingFrom } from '../groups';
import {
  admit,
  type Applicant,
  type Handshake,
  handshakeFrom,
  optionalListener,
  type Settings,
  settingsFrom,
  SOCKET_OPTIONS,
  turnDown,
} from '../handshake';
import { decodeChannelRequest, encodeStamp, Refusal } from '../protocol';
import { Socket } from '../socket';
import { type ListenArguments, type ListenOptions, listenOptionsFrom, type ServerOptions } from './server-options';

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

/** Accepts sockets over RDMA, and behaves as a server of `node:net` does. */
export class Server extends EventEmitter<ServerEvents> {
  /** With so many sockets open, further clients get `ECONNREFUSED`. */
  maxConnections: number | undefined = undefined;
  private readonly settings: Settings;
  private readonly answer: Exclude<ServerOptions['handshake'], Handshake | undefined>;
  private readonly maxHandshakes: number;
  private readonly pauseOnConnect: boolean;
  private readonly groups = new Coordinator<Member, ChannelGroup>((id, members) => this.welcome(id, members));
  private listener: Listener | undefined = undefined;
  /** Present from `listen` until `close`. */
  private running: AbortController | undefined = undefined;
  private connections = 0;
  private closing = false;
  private referenced = true;

  /** The same as `createServer`. */
  constructor(options?: ServerOptions | ((socket: Socket) => void), listener?: (socket: Socket) => void) {
    super();
    if (typeof options === 'function') [options, listener] = [{}, options];
    optionalListener(listener);
    const given = knownOptions(options ?? {}, [...SOCKET_OPTIONS, 'handshake', 'maxHandshakes', 'pauseOnConnect']);
    const { handshake } = given;
    const reply = typeof handshake === 'function' ? undefined : handshakeFrom(handshake);
    this.answer = typeof handshake === 'function' ? handshake : () => reply;
    this.settings = settingsFrom(given);
    this.maxHandshakes = integer('maxHandshakes', given.maxHandshakes ?? 64, 1);
    this.pauseOnConnect = flag('pauseOnConnect', given.pauseOnConnect);
    if (listener !== undefined) this.on('connection', listener);
  }

  /** Whether it is listening. */
  get listening(): boolean {
    return this.listener !== undefined;
  }

  /** Where it listens, from the `listening` event on. */
  address(): Address | null {
    return this.listener?.address() ?? null;
  }

  /** Starts to listen. */
  listen(...parameters: ListenArguments): this {
    if (this.running !== undefined)
      throw new RdmaError('ERR_SERVER_ALREADY_LISTEN', 'The server is listening already.');
    const { signal, ...options } = listenOptionsFrom(parameters);
    parseUnsigned('port', options.port ?? 0, 0xffff);
    const aborted = optionalSignal(signal)?.aborted;
    const callback = parameters.at(-1);
    if (typeof callback === 'function') this.once('listening', callback);
    const running = (this.running = new AbortController());
    const stopListening = onAbort(signal, () => this.close());
    onAbort(running.signal, stopListening);
    this.closing = false;
    this.serve(options, running.signal).catch((error: Error) => {
      if (running.signal.aborted) return;
      if (this.listening) this.close();
      else this.stop();
      this.emitInTick('error', error);
    });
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
    nextTick(callback, null, this.connections);
    return this;
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    this.referenced = true;
    this.listener?.ref();
    return this;
  }

  /** Lets the process end although it is listening. */
  unref(): this {
    this.referenced = false;
    this.listener?.unref();
    return this;
  }

  /**
   * Opens a group with a peer that may be doing the same. With the same `id`, both get the one group that results.
   * Until `timeout`, it waits for a peer that is not listening yet.
   */
  async connectGroup(options: GroupOptions): Promise<ChannelGroup> {
    const opening = openingFrom(options, this.settings);
    if (this.running === undefined) throw new RdmaError('ERR_SERVER_NOT_RUNNING', 'Call listen before connectGroup.');
    return this.groups.open({ ...opening, build: (members) => this.countGroup(opening.build(members)) });
  }

  private stop(): void {
    this.running?.abort();
    this.listener?.close();
    this.running = this.listener = undefined;
    this.groups.cancel(closedError('server'));
  }

  private closeIfDrained(): void {
    if (!this.closing || this.connections > 0) return;
    this.closing = false;
    this.emitInTick('close');
  }

  /** Outside the promises, so that a listener's exception is not taken for a failed handshake. */
  private emitInTick<Name extends keyof ServerEvents>(name: Name, ...values: ServerEvents[Name]): void {
    nextTick(() => (this as EventEmitter).emit(name, ...values));
  }

  private async serve(options: ListenOptions, signal: AbortSignal): Promise<void> {
    const { typeOfService, handshakeTimeout } = this.settings;
    const listener = await listen({ ...options, typeOfService, requestTimeout: handshakeTimeout });
    if (signal.aborted) return listener.close();
    this.listener = this.referenced ? listener : listener.unref();
    nextTick(() => signal.aborted || this.emit('listening'));

    let handshakes = 0;
    let onRoom = (): void => {};
    for await (const request of listener) {
      void this.handle(request, signal)
        .catch((error: Error) => signal.aborted || this.emitInTick('handshakeError', error, request.remoteAddress))
        .then(() => (handshakes--, onRoom()));
      if (++handshakes >= this.maxHandshakes) await new Promise<void>((resolve) => (onRoom = resolve));
    }
  }

  private drops({ remoteAddress: peer }: ConnectionRequest, sockets = 1): boolean {
    if (this.connections + sockets <= (this.maxConnections ?? Infinity)) return false;
    this.emitInTick('drop', { remoteAddress: peer.address, remotePort: peer.port, remoteFamily: peer.family });
    return true;
  }

  private async handle(request: ConnectionRequest, signal: AbortSignal): Promise<void> {
    const full = 'The server has too many connections.';
    if (this.drops(request)) return turnDown(request, Refusal.Busy, full);
    const applicant = await admit(request, this.settings, signal);
    const channel = await refusingFailure(applicant, Refusal.Protocol, () =>
      applicant.channelHeader.length > 0 ? decodeChannelRequest(applicant.channelHeader) : undefined,
    );
    const reply = await refusingFailure(applicant, Refusal.Application, () => this.ask(applicant, channel?.group));
    if (typeof reply === 'string') return applicant.refuse(Refusal.Application, reply);
    if (this.drops(request, channel?.count)) return applicant.refuse(Refusal.Busy, full);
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
    // It counts from now, so that handshakes which finish together cannot pass the limit.
    this.connections++;
    await applicant.accept(reply).catch((error: Error) => (this.uncount(), Promise.reject(error)));
    const socket = new Socket(this.settings).adopt(applicant, this.pauseOnConnect);
    this.emitInTick('connection', this.watch(socket));
  }

  /** The application's reply, or as a string its reason to refuse. */
  private async ask({ link, peerHandshake }: Applicant, groupId: string | undefined): Promise<Buffer | string> {
    const { address: remoteAddress, port: remotePort } = link.remoteAddress;
    let refusal: string | undefined;
    const refuse = (reason: string): void => void (refusal ??= text('reason', reason));
    const answering = this.answer({ peerHandshake, remoteAddress, remotePort, groupId, refuse });
    const reply = await Promise.race([answering, link.down]);
    if (link.failure !== undefined) throw link.failure;
    return refusal ?? handshakeFrom(reply ?? undefined);
  }

  private welcome(id: string, members: Member[]): ChannelGroup {
    const group = this.countGroup(ChannelGroup.of(id, members, this.settings));
    this.emitInTick('group', group);
    return group;
  }

  private countGroup(group: ChannelGroup): ChannelGroup {
    this.connections += group.channels.length;
    for (const channel of group.channels) this.watch(channel);
    return group;
  }

  private watch(socket: Socket): Socket {
    return socket.once('close', () => this.uncount());
  }

  private uncount(): void {
    this.connections--;
    this.closeIfDrained();
  }
}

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

/** Creates a server. `listener` gets each socket. */
export function createServer(listener?: (socket: Socket) => void): Server;
/** Creates a server with options. `listener` gets each socket. */
export function createServer(options?: ServerOptions, listener?: (socket: Socket) => void): Server;
export function createServer(...parameters: ConstructorParameters<typeof Server>): Server {
  return new Server(...parameters);
}
