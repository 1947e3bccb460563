import type { Domain } from '../../memory';
import { clearInterval, ignore, limitError, now, quote, RdmaError, setInterval, unlessAborted } from '../../support';
import type { OwnCard } from '../../transport';
import { Bundle, describeCard, refreshed } from '../cards';
import {
  ask,
  type CardAddress,
  checkRange,
  decodeDescriptor,
  type Handshake,
  MAX_QUEUE_PAIRS,
  placeFrom,
  protocolError,
  splitPath,
} from '../wire';

/** Milliseconds. They are in an object so that tests can shorten them. */
export const peerTimes = {
  /** Nobody says goodbye, so each peer's card is asked so often whether its queue pairs are still there. */
  probeInterval: 30_000,
};

export interface PeerSettings {
  maxPeers: number;
  mtuBytes?: number;
  handshakeTimeout: number;
  stallTimeout: number;
}

interface Peer {
  readonly bundle: Bundle;
  /** When it may be probed. One that has just had its answer may not have connected yet. */
  probeAfter: number;
}

/** The queue pairs that peers have asked for. They are in the domains of the exposed memory, and only probes are posted. */
export class Peers {
  /** By the caller's address and both paths, so that nobody can replace the queue pairs of another host. */
  private readonly peers = new Map<string, Peer>();
  private readonly timer = setInterval(() => this.probeAll(), peerTimes.probeInterval).unref();

  /** There is a domain for each card. */
  constructor(
    private readonly cards: OwnCard[],
    private readonly domains: Domain[],
    private readonly settings: PeerSettings,
  ) {}

  get count(): number {
    return this.peers.size;
  }

  /**
   * Gives the answer to a request. Its queue pairs are always new ones. A caller that was restarted can have its old
   * numbers again, and old queue pairs would drop its writes as duplicates.
   */
  async connect(request: Handshake, callerAddress: string, signal: AbortSignal): Promise<Partial<Handshake>> {
    const { senderPath, receiverPath, queuePairNumbers } = request;
    const { device } = splitPath(receiverPath);
    const index = this.cards.findIndex(({ name }) => name === device);
    if (index < 0) throw new RdmaError('ERR_RDMA_NO_DEVICE', `This engine has no device ${quote(device)}.`);
    checkRange('count of queue pairs', queuePairNumbers.length, 1, MAX_QUEUE_PAIRS);
    const key = `${callerAddress} ${senderPath} ${device}`;
    this.checkRoom(key);
    const card = refreshed(this.cards[index]);
    const address = request.address ?? (await this.askForAddress(senderPath, callerAddress, signal));
    await unlessAborted(Bundle.findWay(card, address), signal);
    signal.throwIfAborted();
    this.checkRoom(key);

    // The old ones go only now, since a driver may give their numbers out again.
    const bundle = new Bundle(card, this.domains[index], queuePairNumbers.length, 1, this.settings.mtuBytes);
    this.peers.get(key)?.bundle.close();
    this.peers.delete(key);
    try {
      bundle.connect(queuePairNumbers, address);
    } catch (error) {
      bundle.close();
      throw error;
    }
    this.add(key, bundle);
    const answer = { senderPath: receiverPath, receiverPath: senderPath, queuePairNumbers: bundle.numbers };
    return { ...answer, address: describeCard(card) };
  }

  close(): void {
    clearInterval(this.timer);
    for (const { bundle } of this.peers.values()) bundle.close();
    this.peers.clear();
  }

  private add(key: string, bundle: Bundle): void {
    const peer = { bundle, probeAfter: now() + this.settings.stallTimeout };
    const drop = (): void => {
      bundle.close();
      if (this.peers.get(key) === peer) this.peers.delete(key);
    };
    this.peers.set(key, peer);
    // A peer that has used a dead key fails them, and connects again.
    for (const queuePair of bundle.queuePairs) queuePair.on('failure', drop).on('close', drop);
  }

  /** At the limit, it also looks for peers that have gone, so that the caller finds room when it tries again. */
  private checkRoom(key: string): void {
    const { maxPeers } = this.settings;
    if (this.peers.size < maxPeers || this.peers.has(key)) return;
    this.probeAll();
    throw limitError('Another peer', 'maxPeers', maxPeers);
  }

  private probeAll(): void {
    const { stallTimeout } = this.settings;
    for (const peer of this.peers.values()) {
      if (now() < peer.probeAfter) continue;
      peer.probeAfter = now() + stallTimeout;
      peer.bundle.probe(stallTimeout).catch(ignore);
    }
  }

  /** The host in the path is only the caller's word, so this dials nothing but the address that the call came from. */
  private async askForAddress(path: string, host: string, signal: AbortSignal): Promise<CardAddress> {
    const { engine, device } = splitPath(path);
    const { port } = placeFrom("the caller's name", engine);
    const fields = await ask({ host, port }, 'descriptor', {}, { timeout: this.settings.handshakeTimeout, signal });
    const found = decodeDescriptor(fields).devices.find(({ name }) => name === device);
    if (found === undefined) throw protocolError(`its descriptor has no device ${quote(device)}`);
    return found;
  }
}
