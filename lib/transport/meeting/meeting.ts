import { randomBytes } from 'node:crypto';
import type { Socket } from 'node:net';
import { NO_BYTES, setTimeout, socketError } from '../../support';
import { type Ends, endsOf, type QueuePairLink } from '../link';
import type { EndpointConnection } from './endpoint-connection';
import { type Body, decodeMessage, encode, protocolError, SECRET_BYTES, Type } from './messages';
import { MessageProof, proveLink, type Secrets } from './proof';
import { Tether, type TetherOwner } from './tether';

/** A process that dies closes its TCP connections first. A probe that came before its queue pairs went would be answered. */
const PROBE_DELAY = 100;
/** Firewalls forget a TCP connection that has been silent for a few minutes. */
const TCP_KEEP_ALIVE_DELAY = 60_000;

const openMeetings = new Set<Meeting>();

/** Without this, the peers of a process that ends would have to find that out by their probes. */
function closeAll(): void {
  for (const meeting of openMeetings) meeting.close();
}

/**
 * What two processes have between them once they have met over TCP. It gives them queue pairs, and tells each when the
 * other has closed one. It lasts for as long as something holds it: first its set-up, and then its links.
 */
export abstract class Meeting implements TetherOwner {
  /** TCP's, which is how each side's users know the other. */
  readonly ends: Ends;
  /** A way to the peer over the links. While there is one, queue pairs are agreed by it, since TCP may have been cut. */
  relay: ((message: Buffer) => void) | undefined = undefined;
  /** Why it is closed, once it is. */
  protected reason: Error | undefined = undefined;
  protected readonly tether: Tether;
  protected readonly secrets: Secrets = { own: randomBytes(SECRET_BYTES), peers: NO_BYTES };
  /** Those that the peer has been told of, by their numbers. iWARP's are rdma_cm's, and so are not here. */
  protected readonly connections = new Map<number, EndpointConnection>();
  /** Whether the secret has come over any link. Until then, the end of the TCP connection ends everything. */
  protected hasProof = false;
  private readonly links = new Set<QueuePairLink>();
  /** Those that depend on a Goodbye. A link is not among them before its proof, since it must send nothing till then. */
  private readonly watchedLinks = new Set<QueuePairLink>();
  private holders = 1;
  private isCut = false;

  protected abstract readonly isClient: boolean;

  /** Whoever makes it holds it. */
  constructor(socket: Socket, maxBodyBytes: number) {
    this.ends = endsOf(socket);
    this.tether = new Tether(socket.setNoDelay(), maxBodyBytes, this);
    socket.setKeepAlive(true, TCP_KEEP_ALIVE_DELAY);
  }

  /** It throws if the peer broke a rule. `isRelayed` says that the message came over a link. */
  protected abstract accept(type: Type, body: Body, isRelayed: boolean): void;
  protected abstract onClosed(reason: Error): void;
  abstract onViolation(error: Error, isForeign: boolean): void;

  get closed(): boolean {
    return this.reason !== undefined;
  }

  letGo(): void {
    this.holders--;
    if (this.holders === 0) this.close();
  }

  /** Has a link that has just been started hold it. */
  adopt(link: QueuePairLink): void {
    this.holders++;
    this.links.add(link);
    void link.down.then(() => {
      this.links.delete(link);
      this.watchedLinks.delete(link);
      this.letGo();
    });
    if (this.reason !== undefined) link.abort(this.reason);
  }

  /** Exchanges the secrets on a link. */
  async prove(link: QueuePairLink): Promise<void> {
    await proveLink(link, this.secrets, this.isClient);
    if (link.device.transport !== 'iwarp' && !link.isDown) this.watchedLinks.add(link);
    if (this.isCut && this.watchedLinks.has(link)) link.watchByProbes();
    if (this.hasProof || this.closed) return;
    this.hasProof = true;
    this.tether.unref();
    if (openMeetings.size === 0) process.on('exit', closeAll);
    openMeetings.add(this);
  }

  /** Takes a message that has come over a link. It throws if the peer broke a rule. */
  acceptRelayed(bytes: Buffer): void {
    this.dispatch(bytes, true);
  }

  onMessage(bytes: Buffer): void {
    this.dispatch(bytes, false);
  }

  /** A proxy may have cut the connection, or the peer may be dead. Only the queue pairs can tell which. */
  onEnd(): void {
    if (!this.hasProof) return this.close(socketError('ECONNRESET', 'The peer closed the connection during set-up.'));
    this.isCut = true;
    setTimeout(() => this.watchedLinks.forEach((link) => link.watchByProbes()), PROBE_DELAY).unref();
  }

  close(reason: Error = socketError('ECONNRESET', 'The set-up was ended.')): void {
    if (this.closed) return;
    this.reason = reason;
    this.relay = undefined;
    for (const connection of this.connections.values()) connection.close(reason);
    for (const link of this.links) if (link.device.transport === 'iwarp') link.abort(reason);
    this.tether.close();
    if (openMeetings.delete(this) && openMeetings.size === 0) process.off('exit', closeAll);
    this.onClosed(reason);
  }

  protected send(message: Buffer): void {
    if (this.relay === undefined) this.tether.send(message);
    else this.relay(message);
  }

  /** From now on the peer may name it, and is told when it closes. */
  protected enrol(id: number, connection: EndpointConnection): void {
    if (this.reason !== undefined) throw this.reason;
    this.connections.set(id, connection);
    connection.once('close', () => this.connections.get(id) === connection && this.connections.delete(id));
    connection.tellPeer = () => this.sayGoodbye(id);
  }

  /** By both ways, since the link may have been the last, and TCP may have been cut without a sign. */
  protected sayGoodbye(id: number): void {
    const message = encode.goodbye(id);
    this.tether.send(message);
    this.relay?.(message);
  }

  /** A link has its proof in its stream, and so needs none here. */
  protected proofFor({ queuePair }: EndpointConnection): MessageProof | undefined {
    return queuePair.managed.usesPromises ? new MessageProof(queuePair, this.secrets) : undefined;
  }

  private dispatch(bytes: Buffer, isRelayed: boolean): void {
    const { type, body } = decodeMessage(bytes);
    if (this.closed || type >= Type.FirstIgnorable) return;
    const isForTcpAlone = type === Type.Hello || type === Type.Cards || type === Type.Stay;
    if (isForTcpAlone && isRelayed) throw protocolError(`it sent a message of type ${type} over a link`);
    this.accept(type, body, isRelayed);
  }
}
