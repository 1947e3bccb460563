// The client's side of `setup: 'tcp'`.
import { connect } from '../../cm';
import { afterSilence, ignore, NO_BYTES, onAbort, RdmaError } from '../../support';
import { TcpLink } from '../link';
import { type Cards, ClientMeeting, foreignServerError, rankPairs, requireCards } from '../meeting';
import { decodeRefusal } from '../protocol';
import type { Choice } from './choice';
import type { Dialing, Established } from './dial-rdma';
import { connectTcp } from './dial-tcp';
import { announceFallback } from './fallback';
import { knownSilence, PairRace, type Winner } from './pair-race';
import { explainRejection, isFinal, isRejection } from './refusals';

/** After so many milliseconds without an answer by TCP, rdma_cm is asked whether the server is one of its own. */
const SILENCE_BEFORE_ASKING = 1000;

function noPairError(own: Cards['cards'], { cards }: Cards): RdmaError {
  const list = (each: Cards['cards']): string => each.map(({ name, kind }) => `${name} (${kind})`).join(', ') || 'none';
  const message = `No card of the server's can talk to one of this side's: they need the same kind, and the same InfiniBand subnet or family of address. This side has ${list(own)}, and the server ${list(cards)}.`;
  return new RdmaError('ERR_RDMA_NO_ROUTE', message);
}

/** One TCP connection to a server, and the link that comes of it. */
export class MeetingDial {
  /** Whether the server has answered the hello. */
  wasAccepted = false;
  /** Whether it has said that several workers share its port. */
  isShared = false;
  private readonly choice: Choice;

  constructor(private readonly dialing: Dialing) {
    this.choice = dialing.choice as Choice;
  }

  async run(): Promise<Established> {
    const { progress, signal } = this.dialing;
    const { transport, devices } = this.choice;
    // A fault of this side's needs no server to be found out.
    if (transport === 'rdma') requireCards(devices);
    progress?.onRequest?.();
    const meeting = new ClientMeeting(await connectTcp(this.dialing));
    const stopListening = onAbort(progress?.unref, () => meeting.unref());
    try {
      const cards = await this.greet(meeting);
      this.wasAccepted = true;
      this.isShared = cards.isShared;
      progress?.onAnswer?.();
      const found = transport === 'tcp' ? undefined : await this.findPair(meeting, cards);
      if (found === undefined) return await this.stay(meeting, cards);
      const { dial, ...met } = found;
      return { ...(await dial.finish(signal)), met: { meeting, ...met } };
    } catch (error) {
      throw isRejection(error as RdmaError) ? explainRejection(error as RdmaError) : error;
    } finally {
      stopListening();
      meeting.letGo();
    }
  }

  private async greet(meeting: ClientMeeting): Promise<Cards> {
    const answered = new AbortController();
    const stopWaiting = afterSilence(SILENCE_BEFORE_ASKING, () => this.askByCm(meeting, answered.signal));
    try {
      return await meeting.greet(this.dialing.signal);
    } finally {
      stopWaiting();
      answered.abort();
    }
  }

  /** A server with rdma_cm and `'auto'` gives the hello to its application, which may never answer. */
  private askByCm(meeting: ClientMeeting, answered: AbortSignal): void {
    const { address: host, port } = meeting.ends.remote;
    const onRefusal = ({ privateData = NO_BYTES }: RdmaError): void => {
      if (decodeRefusal(privateData) === undefined) return;
      // One process can have servers of both kinds on a port, and its other answer is then on the way.
      afterSilence(SILENCE_BEFORE_ASKING, () => answered.aborted || meeting.close(foreignServerError()));
    };
    connect({ host, port, signal: answered })
      .then((connection) => connection.close(), onRefusal)
      .catch(ignore);
  }

  /** It gives nothing if this side is to stay on TCP. */
  private async findPair(
    meeting: ClientMeeting,
    cards: Cards,
  ): Promise<(Winner & { pairs: Winner['pair'][] }) | undefined> {
    const { signal, destination } = this.dialing;
    const { transport, devices, fallbackDelay } = this.choice;
    const mayStay = transport === 'auto' && cards.mayStay;
    let remembered = false;
    try {
      const own = requireCards(devices);
      const pairs = rankPairs(own, cards.cards, Math.random());
      if (pairs.length === 0) throw noPairError(own, cards);
      remembered = mayStay && pairs.every(knownSilence);
      if (remembered) throw knownSilence(pairs[0]);
      const dialing = { ...this.dialing, affinity: undefined };
      return { ...(await new PairRace(meeting, pairs, dialing, mayStay ? fallbackDelay : undefined).run()), pairs };
    } catch (error) {
      if (!mayStay || signal.aborted || meeting.closed || isFinal(error)) throw error;
      const { host, port } = destination;
      announceFallback({ side: 'client', host, port: Number(port), error: error as Error, remembered });
      return undefined;
    }
  }

  private async stay(meeting: ClientMeeting, { mayStay }: Cards): Promise<Established> {
    if (!mayStay) throw new RdmaError('ECONNREFUSED', 'The server takes only RDMA.', { reason: 'transport' });
    const link = new TcpLink(await meeting.stay(this.dialing.signal));
    return { link, peerHandshake: NO_BYTES, channelHeader: NO_BYTES, hasStayed: true };
  }
}
