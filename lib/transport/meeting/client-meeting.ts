import type { Socket } from 'node:net';
import { connect, type ConnectOptions } from '../../cm';
import { abortError, Deferred, markHandled, NO_BYTES, onAbort, RdmaError, unlessAborted } from '../../support';
import type { Carrier } from '../link';
import { EndpointConnection, findWay, type Way } from './endpoint-connection';
import { Meeting } from './meeting';
import {
  type Body,
  type Cards,
  decodeCards,
  decodeOffer,
  decodePrivateData,
  encode,
  foreignServerError,
  MAX_SERVER_BODY_BYTES,
  type Offer,
  protocolError,
  Type,
  WHOLE_MEETING,
} from './messages';
import { currentCard } from './own-cards';
import { addressIn, type Pair } from './pairing';

/** Sees each step that waits for the cards alone, and so is over at once unless the pair does not work. */
export type CardWait = <Result>(step: Promise<Result>) => Promise<Result>;

/** As rdma_cm reports a refusal, so that its readers need not know which way it came. */
function rejection(privateData: Buffer): RdmaError {
  return new RdmaError('ERR_RDMA_REJECTED', 'The server rejected the request.', { reason: 'consumer', privateData });
}

export class ClientMeeting extends Meeting {
  protected readonly isClient = true;
  private readonly greeted = new Deferred<Cards>();
  private hasCards = false;
  /** Present once this side has asked to stay. */
  private stayed: Deferred<Socket> | undefined = undefined;
  /** The requests that have no answer yet. */
  private readonly answers = new Map<number, Deferred<Offer>>();
  private lastId = WHOLE_MEETING;

  constructor(socket: Socket) {
    super(socket, MAX_SERVER_BODY_BYTES);
    markHandled(this.greeted.promise);
  }

  /** Says hello, and gives the server's cards. */
  greet(signal: AbortSignal): Promise<Cards> {
    this.tether.send(encode.hello(this.secrets.own));
    return this.closingAt(signal, this.greeted.promise);
  }

  /** Gives up RDMA, and gives the socket once the rest of its bytes are the application's. */
  stay(signal: AbortSignal): Promise<Socket> {
    if (this.reason !== undefined) throw this.reason;
    this.stayed = new Deferred();
    for (const connection of this.connections.values()) connection.close();
    this.tether.send(encode.stay());
    return this.closingAt(signal, this.stayed.promise);
  }

  /** Lets the process end although the server has not answered. */
  unref(): void {
    this.tether.unref();
  }

  /** As `connect` of rdma_cm does. The signal of the options is its only time limit. */
  async connect(pair: Pair, options: ConnectOptions, onCards: CardWait = (step) => step): Promise<Carrier> {
    if (pair.local.kind === 'iwarp') return onCards(this.connectByAddress(pair, options));
    const { localGid, remote, remoteIndex: card, remoteGid: cardGid } = pair;
    const trafficClass = options.typeOfService ?? 0;
    const way: Way = { card: currentCard(pair.local), localGid, remoteGid: remote.gids[cardGid], trafficClass };
    await onCards(unlessAborted(findWay(way), options.signal));
    const connection = new EndpointConnection(way, options);
    return connection.establish(async () => {
      const proof = this.proofFor(connection);
      const offer = await connection.prepare();
      const id = ++this.lastId;
      const answer = new Deferred<Offer>();
      this.enrol(id, connection);
      this.answers.set(id, answer);
      this.send(encode.request(id, { ...offer, card, cardGid, trafficClass }));
      connection.connect(await connection.unlessClosed(answer.promise).finally(() => this.answers.delete(id)));
      await connection.unlessClosed(proof?.exchange(true));
    });
  }

  onViolation(error: Error, isForeign: boolean): void {
    this.close(isForeign ? foreignServerError() : error);
  }

  protected accept(type: Type, body: Body): void {
    // A server that echoes is no server of ours.
    if (type === Type.Hello && !this.hasCards) throw foreignServerError();
    if (type === Type.Cards && !this.hasCards) return this.acceptCards(decodeCards(body));
    if (type === Type.Stay && this.stayed !== undefined) return this.stayed.resolve(this.tether.release());
    if (type === Type.Refusal) return this.acceptRefusal(body.number(4), rejection(decodePrivateData(body)));
    // A queue pair that is not known has been closed here, and its Goodbye is on the way.
    if (type === Type.Goodbye) return this.connections.get(body.number(4))?.noteGoodbye();
    if (type !== Type.Acceptance) throw protocolError(`it sent a message of type ${type} out of turn`);
    const id = body.number(4);
    const offer = decodeOffer(body);
    this.answers.get(id)?.resolve(offer);
  }

  protected onClosed(reason: Error): void {
    this.greeted.reject(reason);
    this.stayed?.reject(reason);
  }

  private acceptCards(cards: Cards): void {
    this.hasCards = true;
    this.secrets.peers = cards.secret;
    this.greeted.resolve(cards);
  }

  private acceptRefusal(id: number, error: Error): void {
    if (id === WHOLE_MEETING) this.close(error);
    else this.connections.get(id)?.noteGoodbye(error);
  }

  private closingAt<Result>(signal: AbortSignal, step: Promise<Result>): Promise<Result> {
    const close = (): void => this.close(abortError(signal));
    if (signal.aborted) close();
    return step.finally(onAbort(signal, close));
  }

  /** iWARP connects in no other way. The secret tells the server whose request it is. */
  private connectByAddress({ localGid, remote, remoteGid }: Pair, options: ConnectOptions): Promise<Carrier> {
    const { privateData = NO_BYTES } = options;
    const ownData = (): Buffer => (typeof privateData === 'function' ? privateData() : privateData) as Buffer;
    return connect({
      ...options,
      host: addressIn(remote.gids[remoteGid]),
      port: remote.listeningPort,
      localAddress: addressIn(localGid),
      privateData: () => Buffer.concat([this.secrets.peers, ownData()]),
    });
  }
}
