import type { Socket } from 'node:net';
import { type ConnectionRequest, type Listener, listenWith } from '../../cm';
import { ignore } from '../../support';
import { type Card, SECRET_BYTES } from './messages';
import { type OwnCard, ownCards } from './own-cards';
import { addressIn } from './pairing';
import { type MeetingReception, ServerMeeting } from './server-meeting';

export interface HostSettings {
  /** Empty for a server that takes only TCP. */
  devices: string[] | undefined;
  mayStay: boolean;
  isShared: boolean;
}

/** A server's part in all its meetings: the cards that it offers, and for those of iWARP, their listeners. */
export class Host {
  /** By their addresses. Each has a port of this worker's own, and takes only requests that have a meeting's secret. */
  private readonly listeners = new Map<string, Promise<Listener>>();
  /** Those that were offered an iWARP card, by their secrets. */
  private readonly meetings = new Map<string, ServerMeeting>();

  constructor(
    private readonly settings: HostSettings,
    private readonly reception: MeetingReception,
    private readonly closing: AbortSignal,
  ) {}

  meet(socket: Socket): ServerMeeting {
    return new ServerMeeting(socket, this.reception);
  }

  async offerCards(meeting: ServerMeeting): Promise<void> {
    const { devices, mayStay, isShared } = this.settings;
    const cards = (await Promise.all(ownCards(devices).map((card) => this.listed(card)))).flat();
    if (cards.some(({ kind }) => kind === 'iwarp')) {
      const key = meeting.secret.toString('hex');
      this.meetings.set(key, meeting);
      void meeting.ended.promise.then(() => this.meetings.delete(key));
    }
    meeting.offer({ cards, mayStay, isShared });
  }

  /** An iWARP card is listed with its best address, if it can listen there. */
  private async listed(card: OwnCard): Promise<Card[]> {
    if (card.kind !== 'iwarp') return [card];
    try {
      const listener = await this.listenerAt(addressIn(card.gids[0]));
      return [{ ...card, gids: card.gids.slice(0, 1), listeningPort: listener.address().port }];
    } catch {
      return [];
    }
  }

  private listenerAt(host: string): Promise<Listener> {
    const known = this.listeners.get(host);
    if (known !== undefined) return known;
    const listening = listenWith({ closing: this.closing }, { host, typeOfService: this.reception.typeOfService });
    this.listeners.set(host, listening);
    const serving = listening.then(async (listener) => {
      for await (const request of listener.unref()) this.route(request);
    });
    // The next meeting tries again, since a device can come back.
    void serving.catch(ignore).then(() => this.listeners.delete(host));
    return listening;
  }

  private route(request: ConnectionRequest): void {
    const { privateData } = request;
    const meeting = this.meetings.get(privateData.toString('hex', 0, SECRET_BYTES));
    if (meeting === undefined) return request.reject();
    void meeting.take(Object.assign(request, { privateData: privateData.subarray(SECRET_BYTES) }));
  }
}
