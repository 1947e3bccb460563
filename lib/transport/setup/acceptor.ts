import type { Socket } from 'node:net';
import type { Address, Listener } from '../../cm';
import { Deferred, ignore, nextTurn, onAbort, type Origin, type RdmaError } from '../../support';
import { type CarrierRequest, endsOf, tcpAddress, TcpLink } from '../link';
import { Host, type ServerMeeting } from '../meeting';
import { admit, type Applicant, turnDown } from './admission';
import type { Choice } from './choice';
import { Handshakes, PendingHandshake } from './handshakes';
import { isShared, Port, type PortHandlers, type PortOptions } from './port';
import type { Refusal } from './refusals';

/** How many clients on TCP the application may be asked about at once. They hold no locked memory. */
const MAX_TCP_HANDSHAKES = 1024;

export interface AcceptorSettings {
  /** The async context that each handshake's starts as. */
  origin: Origin;
  /** For RDMA. Further requests wait in the listener's backlog. */
  maxHandshakes: number;
  handshakeTimeout: number;
  windowBytes?: number;
}

/** What a server does with its clients. A handshake counts as under way until the promise for it has settled. */
export interface Reception {
  /** May turn a client away before anything is allocated for it. */
  screen?(client: Address): Refusal | undefined;
  /** May take a request that is for something other than a link. */
  takeRequest?(request: CarrierRequest, handshake: PendingHandshake): Promise<void> | undefined;
  /** Judges a client on RDMA. */
  onApplicant(applicant: Applicant, handshake: PendingHandshake): Promise<void>;
  /** Takes a client on TCP: as it is, or as a link if the server's protocol has a handshake there too. */
  tcp: { onSocket(socket: Socket): void } | { onLink(link: TcpLink, handshake: PendingHandshake): Promise<void> };
  onHandshakeError(error: Error, client: Address): void;
  /** It cannot go on listening, or without an error, the primary of its cluster wants it to finish. */
  onStop(error: Error | undefined): void;
}

/** Listens for a server on either transport or both, and takes each client through its handshake. */
export class Acceptor {
  /** Present once `listen` has resolved. */
  port!: Port;
  private readonly closing = new AbortController();
  private readonly started = new Deferred();
  private readonly rdmaHandshakes: Handshakes;
  private readonly tcpHandshakes = new Handshakes(MAX_TCP_HANDSHAKES);

  constructor(
    private readonly settings: AcceptorSettings,
    private readonly reception: Reception,
  ) {
    this.rdmaHandshakes = new Handshakes(settings.maxHandshakes);
  }

  get closed(): boolean {
    return this.closing.signal.aborted;
  }

  /** Takes the port. Clients wait until `start`. */
  async listen(choice: Choice, options: PortOptions): Promise<void> {
    const host = this.hostFor(choice, options);
    const handlers: PortHandlers = {
      onMeeting: (socket) => void this.acceptMeeting(socket, host, options.tcp?.pauseOnConnect),
      serve: (listener, sharedPort) => this.serve(listener, sharedPort),
      onTcp: (socket) => void this.acceptTcp(socket),
      onTcpError: (error) => this.reception.onHandshakeError(error, tcpAddress()),
      onStop: (error) => this.reception.onStop(error),
    };
    const requestTimeout = this.settings.handshakeTimeout;
    try {
      this.port = await Port.open(choice, { ...options, requestTimeout }, handlers, this.closing.signal);
      this.closing.signal.throwIfAborted();
    } catch (error) {
      void this.close();
      throw error;
    }
  }

  start(): void {
    this.started.resolve();
  }

  /** Ends the handshakes under way, and frees the port at once. Only if another worker is to have it is there a promise. */
  close(): Promise<void> | undefined {
    this.closing.abort();
    this.start();
    return this.port?.close();
  }

  private async serve(listener: Listener, sharedPort: number | undefined): Promise<void> {
    await this.started.promise;
    for await (const request of listener) {
      const handshake = new PendingHandshake(this.rdmaHandshakes);
      await handshake.becomeActive();
      const steps = (): Promise<void> => this.acceptRequest(request, handshake, sharedPort);
      // A request that the steps have left unanswered is refused.
      void this.run(handshake, request.remoteAddress, steps).then(() => request.reject());
    }
  }

  private async acceptRequest(
    request: CarrierRequest,
    handshake: PendingHandshake,
    sharedPort?: number,
  ): Promise<void> {
    const { reception } = this;
    const { localAddress, remoteAddress: remote } = request;
    const refusal = reception.screen?.(remote);
    if (refusal !== undefined) return turnDown(request, refusal);
    const taking = reception.takeRequest?.(request, handshake);
    if (taking !== undefined) return taking;
    const applicant = await admit(request, handshake, { ...this.settings, isShared: sharedPort !== undefined });
    applicant.ends = { local: { ...localAddress, port: sharedPort ?? localAddress.port }, remote };
    await reception.onApplicant(applicant, handshake);
  }

  private hostFor({ transport, devices }: Choice, options: PortOptions): Host {
    const settings = { devices: transport === 'tcp' ? [] : devices, mayStay: transport !== 'rdma' };
    const onRequest = (request: CarrierRequest, meeting: ServerMeeting): Promise<void> => {
      const handshake = new PendingHandshake(this.rdmaHandshakes);
      return this.run(handshake, meeting.ends.remote, () => this.acceptMetRequest(request, handshake, meeting));
    };
    const reception = { onRequest, typeOfService: options.typeOfService };
    return new Host({ ...settings, isShared: isShared(options) }, reception, this.closing.signal);
  }

  /** A meeting counts as a handshake on TCP until its client has a link, and each of its requests as one on RDMA. */
  private async acceptMeeting(socket: Socket, host: Host, pauseOnConnect = false): Promise<void> {
    socket.on('error', ignore);
    await this.started.promise;
    if (this.closed || socket.destroyed) return void socket.destroy();
    const meeting = host.meet(socket.off('error', ignore));
    const handshake = new PendingHandshake(this.tcpHandshakes);
    handshake.becomeIdle();
    let stayed: Socket | undefined;
    await this.run(handshake, meeting.ends.remote, async () => {
      const stopListening = onAbort(handshake.signal, () => meeting.dismiss());
      stayed = await this.hostMeeting(meeting, host, handshake.signal).finally(stopListening);
    });
    meeting.letGo();
    if (stayed === undefined) return;
    // By then the socket has forgotten its last reader, and is as a new one.
    await nextTurn();
    await this.acceptTcp((pauseOnConnect ? stayed.pause() : stayed).off('error', ignore));
  }

  /** It gives the socket if the client stays on that. */
  private async hostMeeting(meeting: ServerMeeting, host: Host, signal: AbortSignal): Promise<Socket | undefined> {
    if (!(await meeting.greeted.promise)) return undefined;
    const refusal = this.reception.screen?.(meeting.ends.remote);
    if (refusal === undefined) await host.offerCards(meeting);
    else meeting.refuse(refusal.code, refusal.reason);
    const socket = await meeting.settled.promise;
    if (socket === undefined) signal.throwIfAborted();
    return socket;
  }

  private async acceptMetRequest(
    request: CarrierRequest,
    handshake: PendingHandshake,
    meeting: ServerMeeting,
  ): Promise<void> {
    await handshake.becomeActive();
    let applicant;
    try {
      const taking = this.reception.takeRequest?.(request, handshake);
      if (taking !== undefined) return await taking;
      applicant = await admit(request, handshake, { ...this.settings, isShared: false, meeting });
    } catch (error) {
      // A client tries several pairs of cards at once, and gives up all but one. The meeting reports its own end.
      if ((error as RdmaError).code === 'ECONNRESET' || meeting.closed) return;
      throw error;
    }
    await this.reception.onApplicant(applicant, handshake);
  }

  private async acceptTcp(socket: Socket): Promise<void> {
    const { reception } = this;
    const { tcp } = reception;
    const client = endsOf(socket).remote;
    socket.on('error', ignore);
    await this.started.promise;
    if (this.closed || socket.destroyed || reception.screen?.(client) !== undefined) return void socket.destroy();
    socket.off('error', ignore);
    if ('onSocket' in tcp) return this.settings.origin.run(() => tcp.onSocket(socket));
    // TCP's connections cannot be left in a backlog, so each is idle until it has spoken.
    const handshake = new PendingHandshake(this.tcpHandshakes);
    const link = new TcpLink(socket);
    handshake.becomeIdle();
    handshake.own(link);
    await this.run(handshake, client, () => tcp.onLink(link, handshake));
  }

  private async run(handshake: PendingHandshake, client: Address, steps: () => Promise<void>): Promise<void> {
    const { origin, handshakeTimeout } = this.settings;
    try {
      await origin.run(() => handshake.run(handshakeTimeout, this.closing.signal, steps));
    } catch (error) {
      if (!this.closed) this.reception.onHandshakeError(error as Error, client);
    }
  }
}
