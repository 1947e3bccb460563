// The server's side of the openings: new peers, and the rails and lanes that join them.
import { randomBytes } from 'node:crypto';
import { type Gate, handshakeFrom, type PendingHandshake, type Transport, writeAll } from '../../net';
import { onAbort, type RdmaError, text } from '../../support';
import { encodeOpening, Kind, Limit, type Opening, Refusal, SECRET_BYTES, violation } from '../protocol';
import { Session, type Settings } from '../session';
import type { Visitor, Wire } from '../transport';
import { Peer } from './peer';

const MAX_REASON_CHARACTERS = 1024;

const transportOf = ({ deviceName }: Visitor): Transport => (deviceName === undefined ? 'tcp' : 'rdma');

interface Member {
  readonly peer: Peer;
  /** For each rail, the serial number of its latest Join. */
  readonly joins: number[];
}

export class Admission {
  /** By their secrets. One stays, and counts, until it holds nothing any more. */
  readonly members = new Map<string, Member>();
  closing = false;

  constructor(
    private readonly settings: Settings,
    private readonly gate: Gate,
    private readonly maxPeers: number,
    private readonly onPeer: (peer: Peer) => void,
  ) {}

  async receive(visitor: Visitor, handshake: PendingHandshake): Promise<void> {
    const { opening, wire, acceptLane } = visitor;
    if (opening.kind === Kind.Open && wire !== undefined) return this.admit(visitor, wire, handshake);
    if (opening.kind === Kind.Join && wire !== undefined) return this.join(visitor, wire);
    if (opening.kind === Kind.Lane && acceptLane !== undefined) return this.addLane(visitor, acceptLane);
    throw violation('it opened a connection of the wrong kind');
  }

  /** The details of any other failure are for the server's own log. */
  refusalOf(error: Error): Buffer {
    if ((error as RdmaError | undefined)?.code === 'ERR_RDMA_PROTOCOL')
      return this.refusal(Refusal.Protocol, error.message);
    return this.refusal(Refusal.Unavailable, 'The server could not process the handshake.');
  }

  private refusal(subject: Refusal, reason: string): Buffer {
    const body = Buffer.from(reason.slice(0, MAX_REASON_CHARACTERS));
    return encodeOpening(Kind.Refusal, this.settings, { subject, body });
  }

  private async admit(visitor: Visitor, wire: Wire, handshake: PendingHandshake): Promise<void> {
    const { opening } = visitor;
    const unavailable = (reason: string): void => visitor.refuse(this.refusal(Refusal.Unavailable, reason));
    if (this.closing) return unavailable('The server is closing.');
    const body = await handshake.ask(() => this.ask(opening, wire, handshake.signal));
    if (typeof body === 'string') return visitor.refuse(this.refusal(Refusal.Application, body));
    // Its lanes close here and now, so none of its writes can land after one of the new session's.
    const replaced = this.members.get(opening.secret)?.peer.session;
    replaced?.close();
    await replaced?.released.promise;
    if (this.closing) return unavailable('The server is closing.');
    if (this.members.size >= this.maxPeers) return unavailable('The server has too many peers.');

    const secret = randomBytes(SECRET_BYTES).toString('hex');
    const { maxCalls, maxMessageBytes, rails } = opening;
    const peer = new Peer(this.settings.origin);
    const terms = {
      isClient: false,
      transport: transportOf(visitor),
      secret,
      rails,
      peer: { maxCalls, maxMessageBytes },
    };
    const session = new Session(this.settings, terms, peer);
    session.onEnd = (error) => peer.finish(error, session.reason);
    peer.adopt(session, opening.body, wire.remoteAddress.address);
    this.members.set(secret, { peer, joins: [] });
    void session.released.promise.then(() => this.members.delete(secret));
    try {
      await writeAll(wire, encodeOpening(Kind.Welcome, this.settings, { secret, rails, body }));
    } catch (error) {
      session.fail(error as Error);
      throw error;
    }
    if (session.ended) return wire.abort();
    this.onPeer(peer);
    session.rails.attach(opening.rail, wire);
  }

  /** The application's reply, or as a string its reason to refuse. */
  private async ask({ body: peerHandshake }: Opening, wire: Wire, signal: AbortSignal): Promise<Buffer | string> {
    const { address: remoteAddress, port: remotePort } = wire.remoteAddress;
    let refusal: string | undefined;
    const refuse = (reason: string): void => void (refusal ??= text('reason', reason));
    signal.throwIfAborted();
    const givenUp = new Promise<void>((resolve) => onAbort(signal, resolve));
    const request = { peerHandshake, remoteAddress, remotePort, groupId: undefined, refuse };
    const reply = await Promise.race([this.gate(request), givenUp]);
    signal.throwIfAborted();
    return refusal ?? handshakeFrom(reply ?? undefined);
  }

  /** The member whose secret a visitor knows. Anybody else is refused. */
  private memberOf(visitor: Visitor): Member | undefined {
    const { secret, rails } = visitor.opening;
    const member = this.members.get(secret);
    const { ended, terms } = member?.peer.session ?? {};
    if (!ended && terms?.rails === rails && terms.transport === transportOf(visitor)) return member;
    visitor.refuse(this.refusal(Refusal.Unavailable, 'The server has no such session.'));
    return undefined;
  }

  private async join(visitor: Visitor, wire: Wire): Promise<void> {
    const { secret, rail, rails, subject } = visitor.opening;
    const member = this.memberOf(visitor);
    if (member === undefined) return;
    if (rails === 1) throw violation('it joined a session of one rail');
    // One that was delayed must not replace the link that the client made after giving up on it.
    if (subject <= (member.joins[rail] ?? 0)) return wire.abort();
    member.joins[rail] = subject;
    await writeAll(wire, encodeOpening(Kind.Welcome, this.settings, { secret, rail, rails }));
    const { session } = member.peer;
    if (session.ended || member.joins[rail] !== subject) wire.abort();
    else session.rails.attach(rail, wire);
  }

  private async addLane(visitor: Visitor, acceptLane: NonNullable<Visitor['acceptLane']>): Promise<void> {
    const { opening, deviceName } = visitor;
    const session = this.memberOf(visitor)?.peer.session;
    if (session === undefined) return;
    const rail = session.rails.at(opening.rail);
    const fits = rail !== undefined && rail.deviceName === deviceName && rail.lanes.size < Limit.LanesOfRail;
    if (!fits || session.lanes.has(opening.subject)) {
      return visitor.refuse(this.refusal(Refusal.Unavailable, 'That rail cannot take this lane.'));
    }
    const welcome = encodeOpening(Kind.Welcome, this.settings, {});
    let accepting: Promise<unknown> | undefined;
    const lane = session.lanes.open(opening.subject, rail, (site) => (accepting = acceptLane(site, welcome)));
    // It holds its place among the handshakes until it is connected, but not until the peer says that it is ready.
    await (accepting ?? lane.lost.promise.then((error) => Promise.reject(error)));
  }
}
