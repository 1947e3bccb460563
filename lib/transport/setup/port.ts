// A server's place on the network: RDMA, TCP or both, alone or with other workers.
import cluster from 'node:cluster';
import { once } from 'node:events';
import { readlinkSync } from 'node:fs';
import { type AddressInfo, createServer, Server, type ServerOpts, type Socket } from 'node:net';
import { type Address, hostFrom, type Listener, type ListenOptions, listenWith, portFrom } from '../../cm';
import { flag, located, onAbort, RdmaError } from '../../support';
import { tcpAddress } from '../link';
import { requireCards } from '../meeting';
import { Team } from '../sharing';
import { withCmAdvice } from './advice';
import { type Choice, hasPlainPort, requireCm, requireRdma } from './choice';
import { announceFallback } from './fallback';
import { hostsBesideTcp } from './hosts';

/** How a server shares its port, as in `node:net`. */
export interface SharingOptions {
  /** Keeps a `cluster` worker from sharing the port with the others, as it does by default. */
  exclusive?: boolean;
  /** Shares the port with this user's threads and processes that also ask for it. TCP needs Node 22.12 for that. */
  reusePort?: boolean;
}

export interface PortOptions extends ListenOptions, SharingOptions {
  ipv6Only?: boolean;
  /** Only servers of one protocol share a port. */
  protocol: string;
  tcp?: ServerOpts;
}

export interface PortHandlers {
  /** Takes the requests of one listener until it closes. `sharedPort` is what clients dial, if workers share that. */
  serve(listener: Listener, sharedPort: number | undefined): Promise<void>;
  onTcp(socket: Socket): void;
  /** Takes a connection to the set-up port. */
  onMeeting(socket: Socket): void;
  /** Such as having no descriptor left for a connection. It goes on listening. */
  onTcpError(error: Error): void;
  /** It cannot go on listening, or without an error, the primary of its cluster wants it to finish. */
  onStop(error: Error | undefined): void;
}

const PORT_TRIES = 8;

/** Containers may share a network and nothing else, and then their process IDs can be equal. */
function clusterName(): string {
  return `${readlinkSync('/proc/self/ns/pid')} ${process.ppid}`;
}

/** Closes it without that passing for the word of a cluster's primary. */
const closeTcp = (server: Server): void => void Server.prototype.close.call(server);

export function isShared({ exclusive, reusePort }: SharingOptions): boolean {
  return flag('reusePort', reusePort) || (cluster.isWorker && !flag('exclusive', exclusive));
}

export class Port {
  private readonly tcpServers: Server[] = [];
  private tcpAddress: Address | undefined = undefined;
  private setupAddress: Address | undefined = undefined;
  /** Present if other workers have the set-up port too. */
  private sharedSetupServer: Server | undefined = undefined;
  private takesRdmaBySetup = false;
  private readonly listeners = new Set<Listener>();
  private first: Listener | undefined = undefined;
  private team: Team | undefined = undefined;
  private referenced = true;
  private closed = false;
  /** Closes every listener. It comes after `closed` where a shared port is handed over first. */
  private readonly releasing = new AbortController();
  private readonly dismiss = (): void => this.handlers.onStop(undefined);

  private constructor(private readonly handlers: PortHandlers) {}

  /** The signal gives up opening. That frees the port at once, so that another server can listen in the same tick. */
  static async open(choice: Choice, options: PortOptions, handlers: PortHandlers, signal: AbortSignal): Promise<Port> {
    const { host, gid, serviceId, pkey } = options;
    requireRdma(choice.transport, { gid, serviceId, pkey });
    requireCm(choice, { gid, serviceId, pkey });
    const number = portFrom('port', options.port ?? 0);
    // TCP picks a port without asking rdma_cm.
    for (let tries = choice.transport === 'auto' && number === 0 ? PORT_TRIES : 1; ; tries--) {
      const port = new Port(handlers);
      const stopListening = onAbort(signal, () => void port.close());
      try {
        await port.listen(choice, options, number);
        signal.throwIfAborted();
        if (!options.exclusive) cluster.worker?.once('disconnect', port.dismiss);
        return port;
      } catch (error) {
        void port.close();
        if (tries > 1 && (error as RdmaError).code === 'EADDRINUSE' && !signal.aborted) continue;
        if (choice.transport === 'rdma' && choice.setup === 'cm') withCmAdvice(error as RdmaError);
        throw located(error, { address: host ?? gid ?? '::', port: choice.rdmaPort ?? number });
      } finally {
        stopListening();
      }
    }
  }

  get address(): Address {
    return this.tcpAddress ?? this.setupAddress ?? (this.rdmaAddress as Address);
  }

  get rdmaAddress(): Address | undefined {
    if (this.takesRdmaBySetup) return this.setupAddress;
    const address = this.first?.address();
    // This worker may listen on a port of its own, but clients dial the shared one.
    return address && { ...address, port: this.team?.port ?? address.port };
  }

  setReferenced(referenced: boolean): void {
    this.referenced = referenced;
    for (const each of [...this.tcpServers, ...this.listeners]) each[referenced ? 'ref' : 'unref']();
  }

  /** Has new clients go to the other workers, while it still listens. */
  withdraw(): void {
    this.team?.withdraw();
    // The peers that it has agree further queue pairs over their links.
    if (this.sharedSetupServer !== undefined) closeTcp(this.sharedSetupServer);
  }

  /** It frees the port before it returns, unless another worker is to have it. The promise then waits for that. */
  close(): Promise<void> | undefined {
    if (this.closed) return undefined;
    this.closed = true;
    cluster.worker?.off('disconnect', this.dismiss);
    this.tcpServers.forEach(closeTcp);
    this.withdraw();
    if (this.team?.hasSuccessor) return this.team.handOver().then(() => this.release());
    this.release();
    return undefined;
  }

  private release(): void {
    this.team?.close();
    this.releasing.abort();
  }

  private async listen(choice: Choice, options: PortOptions, port: number): Promise<void> {
    const { transport, setup, rdmaPort } = choice;
    const { onTcp } = this.handlers;
    if (transport !== 'rdma' && hasPlainPort(choice, port))
      this.tcpAddress = await this.listenByTcp(options, port, onTcp);
    if (setup === 'tcp') await this.listenForMeetings(choice, options, rdmaPort ?? port);
    else if (transport === 'auto') await this.listenBesideTcp(options, rdmaPort);
    else if (transport === 'rdma') await this.listenByRdma(options, [options.host], rdmaPort ?? options.port);
  }

  /** The cards are looked at again for each client, so a server with `'auto'` also uses one that comes later. */
  private async listenForMeetings({ transport, devices }: Choice, options: PortOptions, port: number): Promise<void> {
    let failure: Error | undefined;
    try {
      if (transport !== 'tcp') requireCards(devices);
    } catch (error) {
      if (transport === 'rdma') throw error;
      failure = error as Error;
    }
    this.setupAddress = await this.listenByTcp(options, port, this.handlers.onMeeting);
    this.takesRdmaBySetup = transport !== 'tcp';
    if (isShared(options)) this.sharedSetupServer = this.tcpServers.at(-1);
    if (failure !== undefined) this.announce(options, failure);
  }

  private async listenByTcp(options: PortOptions, port: number, onSocket: (socket: Socket) => void): Promise<Address> {
    const { backlog, exclusive, ipv6Only, reusePort } = options;
    const host = options.host === undefined ? undefined : hostFrom('host', options.host);
    const server = createServer(options.tcp ?? {}, onSocket);
    this.tcpServers.push(server);
    // A worker that is to finish closes its servers, and emits `disconnect` only once their connections have gone.
    server.close = (callback) => {
      Server.prototype.close.call(server, callback);
      if (!this.closed) this.dismiss();
      return server;
    };
    server.listen({ host, port, backlog, exclusive, ipv6Only, ...{ reusePort } });
    // Early releases of Node 20 go on to listen although they were closed while they looked the host up.
    server.once('listening', () => this.closed && closeTcp(server));
    await once(server, 'listening', { signal: this.releasing.signal });
    const bound = server.address() as AddressInfo;
    server.on('error', (error) => this.handlers.onTcpError(error));
    return tcpAddress(bound.address, bound.family, bound.port);
  }

  private announce({ host }: PortOptions, error: Error): void {
    announceFallback({ side: 'server', host, port: this.address.port, error, remembered: false });
  }

  private async listenBesideTcp(options: PortOptions, rdmaPort: number | undefined): Promise<void> {
    const { address, port } = this.address;
    const announce = (error: Error): void => this.announce(options, error);
    try {
      const separate = (rdmaPort ?? port) !== port;
      const hosts = separate ? [address] : hostsBesideTcp(this.address, options.ipv6Only === true, announce);
      if (hosts.length > 0) await this.listenByRdma(options, hosts, rdmaPort ?? port);
    } catch (error) {
      if (!(error instanceof RdmaError) || error.code === 'EADDRINUSE') throw error;
      announce(error);
    }
  }

  private async listenByRdma(
    options: PortOptions,
    hosts: (string | undefined)[],
    given: PortOptions['port'],
  ): Promise<void> {
    const listen = (port?: PortOptions['port']): Promise<Listener[]> => this.listenOnEach(options, hosts, port);
    const port = portFrom('port', given ?? 0);
    const reusePort = flag('reusePort', options.reusePort);
    if (port === 0 || !isShared(options)) return void (await listen(given));
    const addresses = hosts.map((host) => hostFrom('host', host ?? '::'));
    const name = [options.protocol, reusePort ? 'anybody' : clusterName(), ...addresses].join(' ').toLowerCase();
    this.releasing.signal.throwIfAborted();
    this.team = new Team(name, port, listen, (error) => this.handlers.onStop(error));
    await this.team.join();
  }

  /** Listens on all with the port of the first, or on none. */
  private async listenOnEach(
    options: PortOptions,
    hosts: (string | undefined)[],
    port: PortOptions['port'],
  ): Promise<Listener[]> {
    const { gid, serviceId, pkey, backlog, requestTimeout, typeOfService } = options;
    const opened: Listener[] = [];
    try {
      for (const host of hosts) {
        const where = { host, port: opened.at(0)?.address().port ?? port, gid, serviceId, pkey };
        const extras = { ipv6Only: flag('ipv6Only', options.ipv6Only), closing: this.releasing.signal };
        opened.push(await listenWith(extras, { ...where, backlog, requestTimeout, typeOfService }));
      }
    } catch (error) {
      for (const listener of opened) listener.close();
      throw error;
    }
    this.first ??= opened[0];
    for (const listener of opened) this.adopt(listener);
    return opened;
  }

  private adopt(listener: Listener): void {
    if (this.closed) return listener.close();
    this.listeners.add(this.referenced ? listener : listener.unref());
    listener.once('close', () => this.listeners.delete(listener));
    const serving = this.handlers.serve(listener, this.team?.port);
    serving.catch((error: Error) => this.closed || this.handlers.onStop(error));
  }
}
