// Which of this side's cards is to talk to which of the peer's. It has no I/O.
import { ipv4Of, parseGid, routeTo } from '../../verbs';
import { type Card, MAX_PAIRS } from './messages';
import type { OwnCard } from './own-cards';

/** A card of each side, with the GIDs that they would use. */
export interface Pair {
  local: OwnCard;
  remote: Card;
  /** Their places in the two lists. A card that is listed twice counts as two. */
  localIndex: number;
  remoteIndex: number;
  localGid: Card['gids'][number];
  /** Its place among the remote card's. */
  remoteGid: number;
  inOneSubnet: boolean;
}

type Gids = Pick<Pair, 'localGid' | 'remoteGid' | 'inOneSubnet'>;

const PREFIX_BYTES = 8;

export const addressIn = ({ gid }: { gid: string }): string => ipv4Of(gid) ?? gid;

function isInSubnetOf({ subnets }: OwnCard, { gid }: { gid: string }): boolean {
  const ipv4 = ipv4Of(gid);
  return ipv4 === undefined ? subnets.check(gid, 'ipv6') : subnets.check(ipv4, 'ipv4');
}

/** Between subnets only a path from the subnet manager would help. */
function onInfiniband({ gids: [localGid] }: OwnCard, { gids: [remote] }: Card): Gids | undefined {
  const [own, other] = [localGid, remote].map(({ gid }) => parseGid('gid', gid).subarray(0, PREFIX_BYTES));
  return own.equals(other) ? { localGid, remoteGid: 0, inOneSubnet: true } : undefined;
}

function onRoce(local: OwnCard, { gids }: Card): Gids | undefined {
  try {
    const { gid, gidIndex } = routeTo(local.port, { lid: 0, gids: [...gids] }, {});
    const localGid = local.port.gids.find(({ index }) => index === gidIndex) as Pair['localGid'];
    const remoteGid = gids.findIndex((entry) => entry.gid === gid && entry.type === localGid.type);
    return { localGid, remoteGid, inOneSubnet: isInSubnetOf(local, gids[remoteGid]) };
  } catch {
    // They have no type and family of address in common.
    return undefined;
  }
}

function onIwarp(local: OwnCard, { gids }: Card): Gids | undefined {
  const choices = gids.flatMap((remote, remoteGid) => {
    const localGid = local.gids.find(({ gid }) => (ipv4Of(gid) === undefined) === (ipv4Of(remote.gid) === undefined));
    return localGid === undefined ? [] : [{ localGid, remoteGid, inOneSubnet: isInSubnetOf(local, remote) }];
  });
  return choices.find(({ inOneSubnet }) => inOneSubnet) ?? choices[0];
}

const CHOOSERS = { infiniband: onInfiniband, roce: onRoce, iwarp: onIwarp };

/** Negative if the first is better. */
function compare(first: Pair, second: Pair): number {
  const nearness = ({ local, remote }: Pair): number => Number(local.isNear) + Number(remote.isNear);
  const rate = ({ local, remote }: Pair): number => Math.min(local.gigabits, remote.gigabits);
  return (
    Number(second.inOneSubnet) - Number(first.inOneSubnet) ||
    nearness(second) - nearness(first) ||
    rate(second) - rate(first)
  );
}

/** Adds to `taken` until each card is in a pair, where it can be. A card is in several only if its side has fewer. */
function cover(taken: Pair[], pairs: Pair[]): Pair[] {
  const chosen = [...taken];
  const newCardsOf = ({ localIndex, remoteIndex }: Pair): number =>
    Number(!chosen.some((other) => other.localIndex === localIndex)) +
    Number(!chosen.some((other) => other.remoteIndex === remoteIndex));
  for (const inOneSubnet of [true, false]) {
    for (const wanted of [2, 1]) {
      for (const pair of pairs) if (pair.inOneSubnet === inOneSubnet && newCardsOf(pair) >= wanted) chosen.push(pair);
    }
  }
  return chosen;
}

/**
 * The pairs to try, the best first. Those that would be the rails come before the rest, and `chance` (0 to 1) decides
 * among the best of them, so that clients spread over a server's cards.
 */
export function rankPairs(locals: OwnCard[], remotes: Card[], chance: number): Pair[] {
  const all = locals.flatMap((local, localIndex) =>
    remotes.flatMap((remote, remoteIndex) => {
      const gids = local.kind === remote.kind ? CHOOSERS[local.kind](local, remote) : undefined;
      return gids === undefined ? [] : [{ local, remote, localIndex, remoteIndex, ...gids }];
    }),
  );
  const rails = cover([], all).sort(compare);
  const equals = rails.filter((pair) => compare(pair, rails[0]) === 0).length;
  rails.splice(0, 0, ...rails.splice(Math.floor(chance * equals), 1));
  const others = all.filter((pair) => !rails.includes(pair)).sort(compare);
  const ranked = [...rails, ...others];
  return [true, false]
    .flatMap((inOne) => ranked.filter(({ inOneSubnet }) => inOneSubnet === inOne))
    .slice(0, MAX_PAIRS);
}

/** The rails of a peer whose first link is on `first`. */
export function railsWith(first: Pair, ranked: Pair[], limit: number): Pair[] {
  return cover([first], ranked).slice(0, limit);
}

/** As statistics show it. */
export function describePair({ local, remote, remoteGid }: Pair): { device: string; remoteAddress: string } {
  return { device: local.deviceName, remoteAddress: addressIn(remote.gids[remoteGid]) };
}
