import type { Socket } from 'node:net';
import { Deferred, markHandled } from '../../support';
import type { CarrierRequest, QueuePairLink } from '../link';
import { encodeRefusal, RefusalCode } from '../protocol';
import { type Answers, EndpointRequest, noRouteRefusal } from './endpoint-request';
import { Meeting } from './meeting';
import {
  type Body,
  type Cards,
  checkRange,
  decodeRequest,
  encode,
  MAX_CLIENT_BODY_BYTES,
  MAX_PAIRS,
  MAX_PRIVATE_DATA_BYTES,
  protocolError,
  type Request,
  SECRET_BYTES,
  Type,
  WHOLE_MEETING,
} from './messages';
import { currentCard } from './own-cards';

/** About twice what a client with all its rails and lanes asks for at once. Further ones are refused. */
const MAX_OPEN_REQUESTS = 256;

const NOT_FOR_THIS_PORT = "This port is for clients of rdma-verbs that have setup: 'tcp'.";

const isMulticast = (gid: string): boolean => /^(ff..:|::ffff:2(2[4-9]|[3-5]\d)\.)/.test(gid);

export interface MeetingReception {
  /** The promise is for the end of the request's handshake. One that is left unanswered by then is refused. */
  onRequest(request: CarrierRequest, meeting: ServerMeeting): Promise<void>;
  /** The server's own, which goes before the client's. */
  typeOfService: number | undefined;
}

export class ServerMeeting extends Meeting {
  protected readonly isClient = false;
  /** Resolves with whether a Hello has come. A client that is of another protocol, or says nothing, is no error. */
  readonly greeted = new Deferred<boolean>();
  /** Resolves once the client has a link or has gone, or with the socket if it stays. It rejects if it broke a rule. */
  readonly settled = new Deferred<Socket | undefined>();
  /** Resolves once it is closed. */
  readonly ended = new Deferred();
  /** Absent until the client has been sent it. */
  private offered: Cards | undefined = undefined;
  /** Those whose handshakes are under way, by their numbers. */
  private readonly requests = new Map<number, EndpointRequest>();
  private openRequests = 0;
  private requestsByTcp = 0;

  constructor(
    socket: Socket,
    private readonly reception: MeetingReception,
  ) {
    super(socket, MAX_CLIENT_BODY_BYTES);
    markHandled(this.greeted.promise);
    markHandled(this.settled.promise);
  }

  /** What an iWARP request of this meeting starts with. */
  get secret(): Buffer {
    return this.secrets.own;
  }

  offer(cards: Omit<Cards, 'secret'>): void {
    this.offered = { ...cards, secret: this.secret };
    this.tether.send(encode.cards(this.offered));
  }

  refuse(code: number, reason: string): void {
    this.tether.send(encode.refusal(WHOLE_MEETING, encodeRefusal(code, reason, MAX_PRIVATE_DATA_BYTES)));
    this.close();
  }

  /** Ends it, and tells a client that has not said hello what this port is for. */
  dismiss(): void {
    if (this.secrets.peers.length === 0) this.refuse(RefusalCode.Protocol, NOT_FOR_THIS_PORT);
    else this.close();
  }

  override async prove(link: QueuePairLink): Promise<void> {
    await super.prove(link);
    this.settled.resolve(undefined);
  }

  /** Takes a request through its handshake. */
  async take(request: CarrierRequest): Promise<void> {
    if (this.openRequests < MAX_OPEN_REQUESTS && !this.closed) {
      this.openRequests++;
      await this.reception.onRequest(request, this);
      this.openRequests--;
    }
    request.reject();
  }

  onViolation(error: Error, isForeign: boolean): void {
    if (isForeign) return this.dismiss();
    this.greeted.reject(error);
    this.settled.reject(error);
    this.refuse(RefusalCode.Protocol, error.message);
  }

  protected accept(type: Type, body: Body, isRelayed: boolean): void {
    const { offered, secrets } = this;
    if (type === Type.Hello && secrets.peers.length === 0) {
      secrets.peers = body.take(SECRET_BYTES);
      this.greeted.resolve(true);
    } else if (type === Type.Request && offered !== undefined) {
      if (!isRelayed) checkRange('count of requests', ++this.requestsByTcp, 1, MAX_PAIRS);
      this.acceptRequest(checkRange('number of a request', body.number(4), 1, Infinity), decodeRequest(body), offered);
    } else if (type === Type.Goodbye && offered !== undefined) {
      const id = body.number(4);
      this.requests.get(id)?.withdraw();
      this.connections.get(id)?.noteGoodbye();
    } else if (type === Type.Stay && offered?.mayStay && !this.hasProof) {
      this.tether.send(encode.stay());
      this.settled.resolve(this.tether.release());
      this.close();
    } else {
      throw protocolError(`it sent a message of type ${type} out of turn`);
    }
  }

  protected onClosed(): void {
    for (const request of this.requests.values()) request.withdraw();
    this.greeted.resolve(false);
    this.settled.resolve(undefined);
    this.ended.resolve();
  }

  private acceptRequest(id: number, fields: Request, { cards }: Cards): void {
    if (this.requests.has(id) || this.connections.has(id)) throw protocolError('it used the number of a request twice');
    const listed = cards[checkRange('card', fields.card, 0, cards.length - 1)];
    const localGid = listed.gids[checkRange('GID', fields.cardGid, 0, listed.gids.length - 1)];
    if (listed.kind === 'iwarp' || fields.gid.type !== localGid.type || isMulticast(fields.gid.gid))
      throw protocolError('it asked for a queue pair that cannot be');
    const answers: Answers = {
      accept: (connection, offer) => {
        this.enrol(id, connection);
        this.send(encode.acceptance(id, offer));
      },
      refuse: (privateData) => this.send(encode.refusal(id, privateData)),
      proofFor: (connection) => this.proofFor(connection),
    };
    let request;
    try {
      const trafficClass = this.reception.typeOfService ?? fields.trafficClass;
      const way = { card: currentCard(listed), localGid, remoteGid: fields.gid, trafficClass };
      request = new EndpointRequest(way, fields, answers);
    } catch (error) {
      return answers.refuse(noRouteRefusal(error as Error));
    }
    this.requests.set(id, request);
    void this.take(request).then(() => this.requests.delete(id));
  }
}
