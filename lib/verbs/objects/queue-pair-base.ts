import { inspectAs, integer, knownOptions, stateError, typeError } from '../../support';
import type { Endpoint, GidOptions, PkeyLike } from '../address';
import type { QueuePairType } from '../device';
import {
  checkTransition,
  encodeAttributes,
  endpointOf,
  type ManagedQueuePair,
  QUEUE_OPTIONS,
  type QueuePairAttributes,
  QueuePairEngine,
  type QueuePairEvents,
  type QueuePairState,
  readAttributes,
  settingsFrom,
} from '../queue-pair';
import { EventResource, type Lifetime, wrongDomainError } from '../resource';
import { CompletionQueue } from './completion-queue';
import type { ProtectionDomain } from './protection-domain';
import { SharedReceiveQueue } from './shared-receive-queue';

/** The sizes of a queue pair, and what it shares with others. */
export interface QueueOptions {
  /** How many requests other than receives can be posted at once. The default is 64. */
  sendDepth?: number;
  /** How many receives can be posted at once. The default is 64. */
  receiveDepth?: number;
  /** How many segments a request may have. The default is 4. */
  maxSegments?: number;
  /** Sends and writes up to this size are copied as they are posted. The default is 64, where the device allows. */
  maxInlineBytes?: number;
  /** With promises, a run of writes asks for a completion at least this often. The default is 16. */
  signalInterval?: number;
  /** Where it reports. The default is a queue of its own, in promise mode. */
  completionQueue?: CompletionQueue;
  /** Where its receives come from, instead of a queue of its own. */
  sharedReceiveQueue?: SharedReceiveQueue;
}

/** Options of `createQueuePair`. */
export interface QueuePairOptions<Type extends QueuePairType = QueuePairType> extends QueueOptions, GidOptions {
  /** The default is `rc`. */
  type?: Type;
  /** The default is the first active port. */
  port?: number;
  /** Its partition, with either membership bit. The default is the first entry of the port's table. */
  pkey?: PkeyLike;
  /** The Q_Key that a datagram must carry to reach it. The default is rdma_cm's, 0x01234567. */
  queueKey?: number;
}

const OPTION_NAMES = [...QUEUE_OPTIONS, 'type', 'port', 'pkey', 'queueKey', 'gidIndex', 'sourceGid'];

function checkShared(domain: ProtectionDomain, type: QueuePairType, options: QueueOptions): void {
  const { completionQueue: completions, sharedReceiveQueue: shared, receiveDepth } = options;
  if (completions !== undefined) {
    if (!(completions instanceof CompletionQueue) || completions.device.key !== domain.device.key) {
      throw typeError('completionQueue', `a completion queue of ${domain.device.name}`, completions);
    }
    completions.lifetime.assertOpen();
  }
  if (shared === undefined) return;
  if (!(shared instanceof SharedReceiveQueue)) throw typeError('sharedReceiveQueue', 'a shared receive queue', shared);
  shared.lifetime.assertOpen();
  if (shared.protectionDomain !== domain) throw wrongDomainError('shared receive queue');
  const served = shared.datagram ? 'ud' : 'rc';
  if (type !== served) throw typeError('type', `'${served}', as the shared receive queue's datagram option says`, type);
  if (receiveDepth !== undefined) throw typeError('receiveDepth', 'absent with sharedReceiveQueue', receiveDepth);
}

/** The state and lifetime of a queue pair; {@link QueuePair} adds the operations. */
export abstract class QueuePairBase<Type extends QueuePairType> extends EventResource<QueuePairEvents> {
  /** Reliable connected, unreliable connected, or unreliable datagram. */
  readonly type: Type;
  /** The device's number for it. */
  readonly number: number;
  /** The domain that it belongs to. */
  readonly protectionDomain: ProtectionDomain;
  /** Where it reports. */
  readonly completionQueue: CompletionQueue;
  /** Where its receives come from, if not from a queue of its own. */
  readonly sharedReceiveQueue: SharedReceiveQueue | undefined;
  /** How many requests other than receives can be posted at once. */
  readonly sendDepth: number;
  /** How many receives can be posted at once. */
  readonly receiveDepth: number;
  /** How many segments a request may have. */
  readonly maxSegments: number;
  /** Sends and writes up to this size are copied as they are posted. */
  readonly maxInlineBytes: number;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly engine: QueuePairEngine;

  static {
    inspectAs(this, ({ type, number, state, closed }) => ({ type, number, state, closed }));
  }

  /**
   * It starts in the reset state.
   * @internal
   */
  constructor(domain: ProtectionDomain, given: QueuePairOptions<Type>) {
    super();
    const options = knownOptions(given, OPTION_NAMES);
    const { completionQueue, sharedReceiveQueue: shared } = options;
    domain.lifetime.assertOpen();
    const settings = settingsFrom(domain.device, options, shared !== undefined);
    checkShared(domain, settings.type, options);
    this.protectionDomain = domain;
    this.type = settings.type as Type;
    this.sharedReceiveQueue = shared?.self;
    this.sendDepth = settings.sendDepth;
    this.receiveDepth = settings.receiveDepth;
    this.maxSegments = settings.maxSegments;
    this.maxInlineBytes = settings.maxInlineBytes;
    const depth = this.sendDepth + this.receiveDepth + (shared?.depth ?? 0);
    if (!completionQueue)
      integer('sendDepth and receiveDepth together', depth, 1, domain.device.limits.maxCompletionQueueDepth);
    this.completionQueue = completionQueue?.self ?? domain.device.createCompletionQueue({ depth });
    this.engine = new QueuePairEngine(
      this,
      domain,
      settings,
      this.completionQueue,
      !completionQueue,
      this.sharedReceiveQueue,
    );
    this.number = this.engine.number;
    this.lifetime = this.engine.lifetime;
  }

  /** Its state, as far as the library has seen; `query` asks the device. */
  get state(): QueuePairState {
    return this.engine.state;
  }

  /** What a peer needs to connect or send to it. It survives JSON. */
  get endpoint(): Endpoint {
    const { device, settings, sequenceNumber } = this.engine;
    this.lifetime.assertOpen();
    return endpointOf(device, settings, this.number, sequenceNumber);
  }

  /** @internal */
  get managed(): ManagedQueuePair {
    return this.engine;
  }

  /** Changes its state or attributes. An attribute that is missing, or not allowed in that change, is named. */
  modify(attributes: QueuePairAttributes): void {
    const { engine } = this;
    const given = readAttributes(attributes);
    const change = encodeAttributes(this.type, given);
    if (given.port !== undefined) integer('port', given.port, 1, engine.device.portCount);
    this.lifetime.assertOpen();
    const state = checkTransition(this.type, this.state, given);
    if (state === 'error') return engine.fail(engine.ownError('The queue pair was put in the error state.'));
    if (state === 'reset') engine.stop(stateError('The queue pair was reset.'));
    const { attributes: target, mask } = encodeAttributes(this.type, { state });
    engine.apply({ attributes: { ...change.attributes, ...target }, mask: change.mask | mask });
  }

  /** Asks the device for its attributes. */
  query(): QueuePairAttributes {
    return this.engine.query();
  }

  /** Lets its pending promises keep the process alive, as they do by default. */
  ref(): this {
    return this.setReferenced(true);
  }

  /** Lets the process end even if it has promises pending. */
  unref(): this {
    return this.setReferenced(false);
  }

  /** Closes it. Pending promises are rejected, and pending batch requests get no completion. */
  override close(): void {
    this.engine.close(undefined);
  }

  private setReferenced(referenced: boolean): this {
    this.engine.promisedSends?.setReferenced(referenced);
    this.engine.promisedReceives?.setReferenced(referenced);
    return this;
  }
}
