import type { Domain } from '../../memory';
import { quote, RdmaError, Recent, unlessAborted } from '../../support';
import type { SliceSizes } from '../../transfer';
import type { OwnCard } from '../../transport';
import { Bundle, describeCard, refreshed } from '../cards';
import {
  ask,
  decodeHandshake,
  encodeHandshake,
  type Handshake,
  type Place,
  protocolError,
  type RemoteDevice,
} from '../wire';

/** The counts of queue pairs that a target may want, from Mooncake's default to the least likely. */
const COUNTS = [2, 4, 1, 8, 16, 3, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15];
const SEND_DEPTH = 128;
const YEAR = 365 * 24 * 3600 * 1000;

export interface DialerSettings extends SliceSizes {
  mtuBytes?: number;
  handshakeTimeout: number;
  stallTimeout: number;
}

/** One of this side's cards, and one of a target's. */
export interface Route {
  card: OwnCard;
  domain: Domain;
  place: Place;
  /** As the target spells itself. */
  targetName: string;
  device: RemoteDevice;
}

/** Gets queue pairs from targets. */
export class Dialer {
  /** For both paths: the lists of numbers that the target may still know, of which the last has its count. */
  private readonly offered = new Recent<string, number[][]>(YEAR, 65_536);

  /** `name` is what this side calls itself in a path. There is a posting domain for each card. */
  constructor(
    private readonly name: string,
    readonly cards: OwnCard[],
    readonly domains: Domain[],
    readonly settings: DialerSettings,
  ) {}

  /**
   * Resolves once the target's card has answered on each queue pair. The keys of an earlier life could open other memory,
   * so they are fetched between the handshake and that answer, which then shows that both are of one life.
   */
  async dial(given: Route, fetchKeys: () => Promise<unknown>, signal: AbortSignal): Promise<Bundle> {
    const route = { ...given, card: refreshed(given.card) };
    await unlessAborted(Bundle.findWay(route.card, route.device), signal);
    const bundle = await this.negotiate(route, signal);
    await unlessAborted(fetchKeys(), signal).catch((error: Error) => {
      bundle.close();
      throw error;
    });
    try {
      await unlessAborted(bundle.probe(this.settings.stallTimeout), signal);
      return bundle;
    } catch (error) {
      bundle.close();
      if (signal.aborted) throw error;
      const message = `The card ${route.device.name} of ${route.targetName} does not answer ${route.card.name}. Check that they are on one network, and that both use RoCE v2 or both InfiniBand.`;
      throw new RdmaError('ETIMEDOUT', message, { cause: error });
    }
  }

  private pathsOf({ card, targetName, device }: Route): [string, string] {
    return [`${this.name}@${card.name}`, `${targetName}@${device.name}`];
  }

  /** Mooncake keeps its old queue pairs if the numbers are the same, and those would drop the new writes as duplicates. */
  private freshBundle(route: Route, count: number, known: number[][]): Bundle {
    const stale: Bundle[] = [];
    try {
      for (;;) {
        const bundle = new Bundle(route.card, route.domain, count, SEND_DEPTH, this.settings.mtuBytes);
        if (!known.some((numbers) => String(numbers) === String(bundle.numbers))) return bundle;
        stale.push(bundle);
      }
    } finally {
      for (const bundle of stale) bundle.close();
    }
  }

  /** Only a refusal tells how many queue pairs the target wants. An older engine's says nothing, so then each is tried. */
  private async negotiate(route: Route, signal: AbortSignal): Promise<Bundle> {
    const untried = new Set(COUNTS);
    let count = this.offered.get(this.pathsOf(route).join())?.at(-1)?.length ?? COUNTS[0];
    for (;;) {
      untried.delete(count);
      const outcome = await this.request(route, count, signal);
      if (outcome instanceof Bundle) return outcome;
      const { refusal: reason, queuePairNumbers } = outcome;
      [count] = reason === '' ? untried : [queuePairNumbers.length];
      if (untried.has(count)) continue;
      const why = reason === '' ? 'It gave no reason, but its log may have one.' : quote(reason);
      throw new RdmaError('ERR_RDMA_REJECTED', `${route.targetName} refused to connect: ${why}`, { reason });
    }
  }

  /** Gives the answer if that is a refusal. */
  private async request(route: Route, count: number, signal: AbortSignal): Promise<Bundle | Handshake> {
    const paths = this.pathsOf(route);
    const [senderPath, receiverPath] = paths;
    const known = this.offered.get(paths.join()) ?? [];
    const bundle = this.freshBundle(route, count, known);
    this.offered.set(paths.join(), [...known.slice(-2 * COUNTS.length), bundle.numbers]);
    try {
      const request = { senderPath, receiverPath, queuePairNumbers: bundle.numbers, address: describeCard(route.card) };
      const limit = { timeout: this.settings.handshakeTimeout, signal };
      const answer = decodeHandshake(await ask(route.place, 'connect', encodeHandshake(request), limit));
      if (answer.refusal !== '' || answer.senderPath === '') {
        bundle.close();
        return answer;
      }
      const isOurs = answer.senderPath === receiverPath && answer.receiverPath === senderPath;
      if (!isOurs || answer.queuePairNumbers.length !== count) throw protocolError('it answered another request');
      bundle.connect(answer.queuePairNumbers, answer.address ?? route.device);
      return bundle;
    } catch (error) {
      bundle.close();
      throw error;
    }
  }
}
