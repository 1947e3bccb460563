// An engine's cards. Its descriptor has one GID for each, so each keeps to that one.
import { isIP } from 'node:net';
import { RdmaError } from '../../support';
import { type Card, currentCard, type OwnCard, requireCards } from '../../transport';
import { listDevices, normalizeGid } from '../../verbs';
import type { CardAddress, RemoteDevice } from '../wire';

const MAX_CARDS = 16;

function narrowed(card: OwnCard, wanted: string | undefined): OwnCard {
  const chosen = card.gids.find(({ gid }) => gid === wanted) ?? card.gids[0];
  const gids = card.port.gids.filter(({ gid, type }) => gid === chosen.gid && type === chosen.type);
  return { ...card, gids: [chosen], port: { ...card.port, gids } };
}

/** A card that has the engine's own address uses that. */
export function cardsFor(host: string, devices: string[] | undefined, mtuBytes = 0): OwnCard[] {
  const known = listDevices();
  const hasNoneThatFits = known.length > 0 && known.every(({ transport }) => transport !== 'infiniband');
  const fitting = hasNoneThatFits ? [] : requireCards(devices).filter(({ kind }) => kind !== 'iwarp');
  if (fitting.length === 0) {
    const message = "Mooncake's protocol needs InfiniBand or RoCE. It cannot work on iWARP or EFA.";
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', message);
  }
  const small = fitting.find(({ port }) => port.mtuBytes < mtuBytes);
  if (small !== undefined)
    throw new RangeError(`mtuBytes is ${mtuBytes}, but the MTU of ${small.name} is only ${small.port.mtuBytes}.`);
  const own = isIP(host) ? normalizeGid('host', host) : undefined;
  return [...new Set(fitting)].slice(0, MAX_CARDS).map((card) => narrowed(card, own));
}

/** The card as it is now, since a subnet manager can give it another LID. */
export const refreshed = (card: OwnCard): OwnCard => narrowed(currentCard(card), card.gids[0].gid);

export const describeCard = ({ name, lid, gids }: OwnCard): RemoteDevice => ({ name, lid, gid: gids[0].gid });

/** The protocol does not say what kind a card is, but only InfiniBand has LIDs. */
export function remoteCardFor(local: Pick<OwnCard, 'kind' | 'gids'>, name: string, { gid, lid }: CardAddress): Card {
  const kind = lid === 0 ? 'roce' : 'infiniband';
  return { kind, name, lid, gids: [{ gid, type: local.gids[0].type }], isNear: false, gigabits: 0, listeningPort: 0 };
}
