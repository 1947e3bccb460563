import type { Domain } from '../../memory';
import { afterSilence, allOf, socketError } from '../../support';
import { findWay, type OwnCard } from '../../transport';
import { type CompletionQueue, type QueuePair, type RegionSlice, RemoteMemory } from '../../verbs';
import type { CardAddress } from '../wire';

/** Mooncake serves so many reads at once on a queue pair. */
const RESPONDER_DEPTH = 16;
/** A write of no bytes needs no key. */
const NOWHERE = new RemoteMemory({ address: 0, key: 0, length: 0 });

/** The queue pairs between one card and one of a peer's. They are paired by their places, and live and die together. */
export class Bundle {
  readonly queuePairs: QueuePair[] = [];
  readonly mtuBytes: number;
  private readonly completionQueue: CompletionQueue;
  /** What a probe writes. It is made at once, so that a later lack of memory does not pass for the peer's silence. */
  private readonly nothing: RegionSlice;

  /** If this throws, nothing is left behind. */
  constructor(
    private readonly card: OwnCard,
    domain: Domain,
    count: number,
    sendDepth: number,
    mtuBytes: number | undefined,
  ) {
    const { protectionDomain } = domain;
    this.nothing = domain.scratch.slice(0, 0);
    this.mtuBytes = mtuBytes ?? card.port.mtuBytes;
    this.completionQueue = protectionDomain.device.createCompletionQueue({ depth: count * (sendDepth + 1) });
    const { completionQueue } = this;
    const options = { sendDepth, receiveDepth: 1, maxSegments: 1, completionQueue, port: card.port.number };
    try {
      while (this.queuePairs.length < count) this.queuePairs.push(protectionDomain.createQueuePair(options));
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Resolves once `connect` will not block. */
  static findWay(card: OwnCard, { gid }: CardAddress): Promise<void> {
    const [localGid] = card.gids;
    return findWay({ card, localGid, remoteGid: { gid, type: localGid.type } });
  }

  get numbers(): number[] {
    return this.queuePairs.map(({ number }) => number);
  }

  /** Both sides start at sequence number 0. With any other, the peer could take writes for duplicates and drop them. */
  connect(numbers: number[], { gid, lid }: CardAddress): void {
    const { card, mtuBytes } = this;
    const sourceGid = card.kind === 'roce' ? card.gids[0].gid : undefined;
    const endpoint = { gid, lid, sequenceNumber: 0, responderDepth: RESPONDER_DEPTH };
    // rxe uses up any smaller count of retries on a lossy link. `stallTimeout` ends the wait.
    const options = { sendSequenceNumber: 0, mtuBytes, sourceGid, retryCount: 7 };
    this.queuePairs.forEach((queuePair, index) =>
      queuePair.connect({ ...endpoint, queuePairNumber: numbers[index] }, options),
    );
  }

  /** Resolves once the peer's card has answered, whatever its program is doing. Otherwise it is closed. */
  async probe(timeout: number): Promise<void> {
    const silence = (): Error => socketError('ETIMEDOUT', "The peer's card does not answer.");
    const stopWaiting = afterSilence(timeout, () => this.close(silence()));
    try {
      await allOf(this.queuePairs.map((queuePair) => queuePair.write(this.nothing, NOWHERE)));
    } catch (error) {
      this.close();
      throw error;
    } finally {
      stopWaiting();
    }
  }

  /** When this returns, the device does nothing more for it. */
  close(reason?: Error): void {
    for (const queuePair of this.queuePairs) queuePair.managed.close(reason);
    this.completionQueue.close();
  }
}
