import { EventEmitter } from 'node:events';
import { type Address, type ConnectionOptions, deviceFor, ipAddress, keptDevice } from '../../cm';
import {
  abortError,
  clearInterval,
  closedError,
  Deferred,
  ignore,
  markHandled,
  MAX_DURATION,
  nextTick,
  NO_BYTES,
  onAbort,
  pick,
  setInterval,
  socketError,
} from '../../support';
import {
  type Device,
  type EndpointGid,
  findRoute,
  type ProtectionDomain,
  QUEUE_OPTIONS,
  type QueuePair,
  routeTo,
} from '../../verbs';
import { type Carrier, catchUp } from '../link';
import type { Offer } from './messages';
import type { OwnCard } from './own-cards';

/** The way that a connection's packets take. */
export interface Way {
  card: OwnCard;
  localGid: EndpointGid;
  remoteGid: EndpointGid;
  trafficClass: number;
}

/** Resolves once the way is known to lead somewhere. That takes no queue pair, and no locked memory. */
export async function findWay({ card, localGid, remoteGid }: Omit<Way, 'trafficClass'>): Promise<void> {
  if (card.kind !== 'roce') return;
  const address = routeTo(card.port, { lid: 0, gids: [remoteGid] }, { sourceGid: localGid.gid });
  await findRoute(keptDevice(card.deviceKey), address);
}

/** A queue pair that is connected by endpoint. Its meeting does for it what rdma_cm does for a Connection. */
export class EndpointConnection extends EventEmitter<{ close: [error: Error | undefined] }> implements Carrier {
  readonly device: Device;
  readonly queuePair: QueuePair;
  readonly localAddress: Address;
  readonly remoteAddress: Address;
  peerPrivateData = NO_BYTES;
  /** The two sides have agreed on the MTU. */
  readonly mtuAdvice = '';
  /** Called once it is closed, unless that was the peer's doing. */
  tellPeer: () => void = ignore;
  private readonly protectionDomain: ProtectionDomain;
  /** Rejects once it is closed. */
  private readonly ended = new Deferred<never>();
  private closed = false;
  private peerHasLeft = false;
  /** Keeps the process alive, which neither a queue pair nor a TCP connection that may be cut can be left to do. */
  private anchor: NodeJS.Timeout | undefined = undefined;

  /** If this throws, nothing is left behind. */
  constructor(
    private readonly way: Way,
    private readonly options: ConnectionOptions,
  ) {
    super();
    const { deviceKey, port } = way.card;
    this.protectionDomain = options.protectionDomain ?? deviceFor(deviceKey).createProtectionDomain();
    this.device = this.protectionDomain.device;
    this.localAddress = ipAddress(way.localGid.gid, 0);
    this.remoteAddress = ipAddress(way.remoteGid.gid, 0);
    try {
      const completionQueue = options.completionQueueFor?.(keptDevice(deviceKey));
      const queueOptions = { ...pick(options, QUEUE_OPTIONS), completionQueue, port: port.number };
      this.queuePair = this.protectionDomain.createQueuePair(queueOptions);
    } catch (error) {
      this.closeOwnDomain();
      throw error;
    }
    markHandled(this.ended.promise);
    this.queuePair.managed.lostError = () => socketError('ECONNRESET', 'The connection was lost.');
    this.queuePair
      .on('failure', (error) => this.windDown(error))
      .once('close', () => this.end(this.queuePair.managed.closeReason));
  }

  /** Runs one side's steps. If they fail, or the signal of its options fires, it is closed. */
  async establish(steps: () => Promise<void>): Promise<this> {
    const { signal } = this.options;
    const giveUp = (): void => this.end(abortError(signal as AbortSignal));
    const stopListening = onAbort(signal, giveUp);
    try {
      if (signal?.aborted) giveUp();
      await this.unlessClosed(undefined);
      await steps();
      if (!this.closed) this.anchor = setInterval(ignore, MAX_DURATION);
      await this.unlessClosed(undefined);
      return this;
    } catch (error) {
      this.end(error as Error);
      throw error;
    } finally {
      stopListening();
    }
  }

  /** Waits for a step, unless it is closed first. */
  unlessClosed<Result>(step: Result | Promise<Result>): Promise<Result> {
    return Promise.race([this.ended.promise, step]);
  }

  /** Has the layer above post its receives, and gives what the peer must know. */
  async prepare(): Promise<Offer> {
    const { protectionDomain, queuePair, options } = this;
    await this.unlessClosed(options.prepare?.({ protectionDomain, queuePair }));
    queuePair.managed.postAllStaged();
    const data = typeof options.privateData === 'function' ? options.privateData() : options.privateData;
    const privateData = (data ?? NO_BYTES) as Buffer;
    return { ...queuePair.endpoint, gid: this.way.localGid, privateData };
  }

  /** Each side takes the smaller MTU. */
  connect({ privateData, queuePairNumber, sequenceNumber, lid, mtuBytes, responderDepth }: Offer): void {
    const { card, localGid, remoteGid, trafficClass } = this.way;
    const { readDepth, retryCount } = this.options;
    // Naming the source would add a route header, which InfiniBand does without.
    const sourceGid = card.kind === 'roce' ? localGid.gid : undefined;
    const endpoint = { queuePairNumber, sequenceNumber, lid, mtuBytes, responderDepth, gids: [remoteGid] };
    this.queuePair.connect(endpoint, { sourceGid, trafficClass, readDepth, retryCount });
    this.peerPrivateData = privateData;
  }

  /** The peer has closed its queue pair, or has refused to make one. */
  noteGoodbye(reason: Error = socketError('ECONNRESET', 'The peer closed the connection.')): void {
    this.peerHasLeft = true;
    this.windDown(reason);
  }

  close(reason?: Error): void {
    this.end(reason);
  }

  ref(): void {
    this.anchor?.ref();
  }

  unref(): void {
    this.anchor?.unref();
  }

  /** Closing drops the completions of a link, so the link takes them first. They may have the last bytes. */
  private windDown(reason: Error): void {
    if (this.closed) return;
    const { queuePair } = this;
    if (queuePair.managed.unpolled > 0) {
      queuePair.managed.fail(reason);
      catchUp(queuePair.completionQueue.device);
    }
    this.end(reason);
  }

  private end(reason: Error | undefined): void {
    if (this.closed) return;
    this.closed = true;
    clearInterval(this.anchor);
    this.queuePair.managed.close(reason);
    this.closeOwnDomain();
    if (!this.peerHasLeft) this.tellPeer();
    this.ended.reject(reason ?? closedError('connection'));
    nextTick(() => this.emit('close', this.peerHasLeft ? undefined : reason));
  }

  private closeOwnDomain(): void {
    if (this.options.protectionDomain === undefined) this.protectionDomain.close();
  }
}
