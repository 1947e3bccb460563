// The server's side of the openings: new peers, and the rails and lanes that join them.
import { randomBytes } from 'node:crypto';
import { ignore, type RdmaError } from '../../support';
import {
  type Applicant,
  type CarrierRequest,
  type Gate,
  type HandshakeRequest,
  type Link,
  type Meeting,
  type PendingHandshake,
  RefusalCode,
  TcpLink,
  type Transport,
  writeAll,
} from '../../transport';
import type { Device } from '../../verbs';
import { type LaneConnection, type LaneContext, RdmaLane, TcpLane } from '../lanes';
import {
  decodeOpening,
  encodeOpening,
  Feature,
  hasMagic,
  Kind,
  Limit,
  MAGIC,
  type Opening,
  protocolError,
  readOpening,
  Refusal,
  SECRET_BYTES,
} from '../protocol';
import { needsLanesAtOnce, Session, type Settings } from '../session';
import { Peer } from './peer';
import { NO_TOTALS, NO_WORKLOAD, type ServerStats, sumOf, totalsOf, workloadOf } from './stats';

const MAX_REASON_CHARACTERS = 1024;
const CLOSING = 'The server is closing.';
const NO_SESSION = 'The server has no such session.';

const transportOf = (device: Device | undefined): Transport => (device === undefined ? 'tcp' : 'rdma');

/** What the `handshake` function of `listen` gets. */
export interface PeerRequest extends HandshakeRequest {
  /** Says who the client is. Its peer then has the value as `identity`. */
  identify(value: unknown): void;
}

interface Member {
  readonly peer: Peer;
  /** For each rail, the serial number of its latest Join. */
  readonly joins: number[];
}

export class Admission {
  /** By their secrets. One stays, and counts, until it holds nothing any more. */
  readonly members = new Map<string, Member>();
  closing = false;
  private totalPeers = 0;
  /** Of the members that have gone. */
  private pastTotals = NO_TOTALS;

  constructor(
    private readonly settings: Settings,
    private readonly gate: (request: PeerRequest) => ReturnType<Gate>,
    private readonly maxPeers: number,
    private readonly onPeer: (peer: Peer) => void,
  ) {}

  stats(): ServerStats {
    const sessions = [...this.members.values()].map(({ peer }) => peer.session);
    const open = sessions.filter(({ ended }) => !ended);
    return {
      peers: open.length,
      tcpPeers: open.filter(({ terms }) => terms.transport === 'tcp').length,
      totalPeers: this.totalPeers,
      bufferedBytes: this.settings.budget.used,
      ...sessions.map(workloadOf).reduce(sumOf, NO_WORKLOAD),
      ...sessions.map(totalsOf).reduce(sumOf, this.pastTotals),
    };
  }

  /** Takes a request if it is for a lane. One that is left unanswered is refused. */
  takeLaneRequest(request: CarrierRequest): Promise<void> | undefined {
    if (!hasMagic(request.privateData)) return undefined;
    const opening = decodeOpening(request.privateData);
    if (opening.kind !== Kind.Lane && opening.kind !== Kind.ServerLane)
      throw protocolError('it opened a connection of the wrong kind');
    return this.addLane(opening, request.device, (context) => RdmaLane.accept(request, context)).then(ignore);
  }

  async takeApplicant(applicant: Applicant, handshake: PendingHandshake): Promise<void> {
    if (!MAGIC.equals(applicant.peerHandshake)) {
      await applicant.refuse(RefusalCode.Protocol, 'This is a server of rdma-verbs/rpc.');
      throw protocolError('it is a plain socket');
    }
    await applicant.accept(MAGIC);
    await this.takeLink(applicant.link, handshake, applicant.meeting);
  }

  async takeLink(link: Link, handshake: PendingHandshake, meeting?: Meeting): Promise<void> {
    try {
      const opening = await readOpening(link);
      if (opening.kind === Kind.Open) await this.admit(opening, link, handshake, meeting);
      else if (opening.kind === Kind.Join) await this.join(opening, link);
      else if (opening.kind === Kind.Lane && link instanceof TcpLink) await this.addTcpLane(opening, link);
      else throw protocolError('it opened a connection of the wrong kind');
    } catch (error) {
      // The details of any other failure are for the server's own log.
      if ((error as RdmaError | undefined)?.code === 'ERR_RDMA_PROTOCOL')
        this.refuse(link, (error as Error).message, Refusal.Protocol);
      else this.refuse(link, 'The server could not process the handshake.');
      throw error;
    }
  }

  /** A refusal is far shorter than any link's window, so it is taken at once. */
  private refuse(link: Link, reason: string, subject = Refusal.Unavailable): void {
    const body = Buffer.from(reason.slice(0, MAX_REASON_CHARACTERS));
    link.write(encodeOpening(Kind.Refusal, this.settings, { subject, body }), 0);
    link.close();
  }

  private async admit(opening: Opening, link: Link, handshake: PendingHandshake, meeting?: Meeting): Promise<void> {
    if (this.closing) return this.refuse(link, CLOSING);
    let identity: unknown;
    const identify = (value: unknown): void => {
      identity = value;
    };
    const reply = await handshake.ask((request) => this.gate({ ...request, identify }), opening.body);
    if (typeof reply === 'string') return this.refuse(link, reply, Refusal.Application);
    // Its lanes close here and now, so none of its writes can land after one of the new session's.
    const replaced = this.members.get(opening.secret)?.peer.session;
    replaced?.close();
    await replaced?.released.promise;
    if (this.closing) return this.refuse(link, CLOSING);
    if (this.members.size >= this.maxPeers) return this.refuse(link, 'The server has too many peers.');

    const peer = this.addMember(opening, link, identity, meeting);
    const { session } = peer;
    const { secret, rails, transport } = session.terms;
    try {
      const features = this.settings.features | (needsLanesAtOnce(transport) ? Feature.WantsLanes : 0);
      await writeAll(link, encodeOpening(Kind.Welcome, { ...this.settings, features }, { secret, rails, body: reply }));
    } catch (error) {
      session.fail(error as Error);
      throw error;
    }
    if (session.ended) return link.abort();
    this.onPeer(peer);
    session.rails.attach(opening.rail, link);
  }

  private addMember(
    { maxCalls, maxMessageBytes, features, rails, body }: Opening,
    link: Link,
    identity: unknown,
    meeting: Meeting | undefined,
  ): Peer {
    const secret = randomBytes(SECRET_BYTES).toString('hex');
    const peer = new Peer(this.settings, false);
    peer.identity = identity;
    const terms = {
      isClient: false,
      transport: transportOf(link.device),
      secret,
      rails,
      peer: { maxCalls, maxMessageBytes, features },
      meeting,
    };
    const session = new Session(this.settings, terms, peer);
    session.onEnd = (error) => peer.finish(error, session.reason);
    peer.adopt(session, body, link.remoteAddress.address);
    this.members.set(secret, { peer, joins: [] });
    this.totalPeers++;
    void session.released.promise.then(() => {
      this.members.delete(secret);
      this.pastTotals = sumOf(this.pastTotals, totalsOf(session));
    });
    return peer;
  }

  /** The member whose secret an opening has, if it fits that one's session. */
  private memberOf({ secret, rails }: Opening, device: Device | undefined): Member | undefined {
    const member = this.members.get(secret);
    const { ended, terms } = member?.peer.session ?? {};
    return !ended && terms?.rails === rails && terms.transport === transportOf(device) ? member : undefined;
  }

  private async join(opening: Opening, link: Link): Promise<void> {
    const { secret, rail, rails, subject } = opening;
    const member = this.memberOf(opening, link.device);
    if (member === undefined) return this.refuse(link, NO_SESSION);
    if (rails === 1) throw protocolError('it joined a session of one rail');
    // One that was delayed must not replace the link that the client made after giving up on it.
    if (subject <= (member.joins[rail] ?? 0)) return link.abort();
    member.joins[rail] = subject;
    await writeAll(link, encodeOpening(Kind.Welcome, this.settings, { secret, rail, rails }));
    const { session } = member.peer;
    if (session.ended || member.joins[rail] !== subject) link.abort();
    else session.rails.attach(rail, link);
  }

  private async addTcpLane(opening: Opening, link: TcpLink): Promise<void> {
    const welcome = encodeOpening(Kind.Welcome, this.settings, {});
    const refusal = await this.addLane(opening, undefined, (context) => TcpLane.accept(link, welcome, context));
    if (refusal !== undefined) this.refuse(link, refusal);
  }

  /** It gives the reason if it does not take the lane. */
  private async addLane(
    opening: Opening,
    device: Device | undefined,
    accept: (context: LaneContext) => Promise<LaneConnection>,
  ): Promise<string | undefined> {
    const session = this.memberOf(opening, device)?.peer.session;
    if (session === undefined) return NO_SESSION;
    const rail = session.rails.at(opening.rail);
    const fits =
      rail !== undefined && rail.device?.firstName === device?.firstName && rail.lanes.size < Limit.LanesOfRail;
    if (!fits || session.lanes.has(opening.subject)) return 'That rail cannot take this lane.';
    let accepting: Promise<LaneConnection> | undefined;
    const lane = session.lanes.open(opening.subject, rail, opening.kind === Kind.ServerLane, (context) => {
      accepting = accept(context);
      return accepting;
    });
    if (accepting === undefined) throw await lane.lost.promise;
    // It counts as a handshake until it is connected, but not until the peer says that it is ready.
    await accepting;
    return undefined;
  }
}
