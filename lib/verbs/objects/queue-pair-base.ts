import { randomInt } from 'node:crypto';
import { addon, Health, Notice, QueueHeader, type QueuePairHandle } from '../../binding';
import { closedError, RdmaError, stateError } from '../../support';
import { type Endpoint, MAX_UINT24 } from '../address/endpoint';
import { Reservation } from '../completion/reservation';
import { DeviceEvent } from '../device/events';
import { PromisedReceives } from '../promises/promised-receives';
import { PromisedSends } from '../promises/promised-sends';
import { postStaged } from '../promises/scheduler';
import {
  type Change,
  checkTransition,
  encodeAttributes,
  queryAttributes,
  type QueuePairAttributes,
  type QueuePairState,
  STATES,
} from '../queue-pair/attributes';
import { endpointOf } from '../queue-pair/connect-plan';
import { FATAL_EVENTS, PLAIN_EVENTS, type QueuePairEvents } from '../queue-pair/events';
import { createQueuePairHandle } from '../queue-pair/handle';
import type { QueuePairSettings, QueuePairType } from '../queue-pair/settings';
import { SendQueue } from '../requests/send-queue';
import { WorkQueue } from '../requests/work-queue';
import { Lifetime } from '../resource/lifetime';
import { EventResource } from '../resource/resource';
import type { CompletionQueue } from './completion-queue';
import type { ProtectionDomain } from './protection-domain';
import type { AnyQueuePair } from './queue-pair';
import type { SharedReceiveQueue } from './shared-receive-queue';

const ownError = (message: string): RdmaError => stateError(`${message} Close it, or reset and connect it again.`);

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
  readonly lifetime: Lifetime<QueuePairHandle>;
  /** @internal */
  readonly settings: QueuePairSettings;
  /** @internal */
  readonly sends: SendQueue;
  /** @internal */
  readonly receives: WorkQueue;
  /** @internal */
  readonly promisedSends: PromisedSends | undefined = undefined;
  /** @internal */
  readonly promisedReceives: PromisedReceives | undefined = undefined;
  /** @internal */
  failure: Error | undefined = undefined;
  /** @internal */
  routeSummary = '';
  /**
   * For a connection's queue pair, what it means when the device stops it without saying why.
   * @internal
   */
  lostError: (() => Error) | undefined = undefined;
  /** @internal */
  protected sequenceNumber = randomInt(MAX_UINT24 + 1);
  private entered: QueuePairState = 'reset';

  /** @internal */
  constructor(domain: ProtectionDomain, settings: QueuePairSettings) {
    super();
    this.protectionDomain = domain;
    this.settings = settings;
    this.type = settings.type as Type;
    this.sharedReceiveQueue = settings.sharedReceiveQueue;
    this.sendDepth = settings.sendDepth;
    this.receiveDepth = settings.receiveDepth;
    this.maxSegments = settings.maxSegments;
    this.maxInlineBytes = settings.maxInlineBytes;
    this.sends = new SendQueue(domain, settings);
    this.receives = new WorkQueue(domain, this.receiveDepth, this.maxSegments);
    const depth = this.sendDepth + this.receiveDepth + (this.sharedReceiveQueue?.depth ?? 0);
    this.completionQueue = settings.completionQueue ?? domain.device.createCompletionQueue({ depth });

    const reservation = new Reservation(
      this.completionQueue,
      this.sendDepth + this.receiveDepth,
      this.sharedReceiveQueue,
      !settings.completionQueue,
    );
    let handle: QueuePairHandle;
    try {
      handle = createQueuePairHandle(settings, this.completionQueue, this.sends, this.receives);
    } catch (error) {
      reservation.release();
      throw error;
    }
    const self = this as unknown as AnyQueuePair;
    this.number = handle.number;
    this.sends.link(handle.sendSlot, handle.postSends);
    this.receives.link(handle.receiveSlot, handle.postReceives);
    reservation.assign(self);
    if (this.completionQueue.mode === 'promise') {
      this.promisedSends = new PromisedSends(this.sends, self, settings.signalInterval);
      this.promisedReceives = new PromisedReceives(this.receives, self);
      this.promisedSends.attach(this.completionQueue.dispatcher);
      this.promisedReceives.attach(this.completionQueue.dispatcher);
    }
    this.lifetime = new Lifetime('queue pair', handle, {
      onClosed: (reason) => this.onClosed(reason, reservation),
      onNotice: (notice, event) => this.onNotice(notice, event),
    });
    this.enter('reset');
  }

  /** Its state, as far as the library has seen; `query` asks the device. */
  get state(): QueuePairState {
    return this.sends.words[QueueHeader.Health] === Health.Good ? this.entered : 'error';
  }

  /** What a peer needs to connect or send to it. It survives JSON. */
  get endpoint(): Endpoint {
    this.lifetime.assertOpen();
    return endpointOf(this.protectionDomain.device, this.settings, this.number, this.sequenceNumber);
  }

  /** @internal */
  get queueKey(): number {
    return this.settings.queueKey;
  }

  /** Changes its state or attributes. An attribute that is missing, or not allowed in that change, is named. */
  modify(attributes: QueuePairAttributes): void {
    this.lifetime.assertOpen();
    const state = checkTransition(this.type, this.state, attributes);
    const change = encodeAttributes(this.type, { ...attributes, state });
    if (state === 'error') return this.fail(ownError('The queue pair was put in the error state.'));
    if (state === 'reset') this.stop(stateError('The queue pair was reset.'));
    this.apply(change);
  }

  /** Asks the device for its attributes. */
  query(): QueuePairAttributes {
    const attributes = queryAttributes(this.type, (mask) => addon().queryQueuePair(this.lifetime.handle, mask));
    // A failed queue pair may have been reset behind the scenes, to make sure that the device has let go.
    return this.state === 'error' ? { ...attributes, state: 'error' } : attributes;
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
    this.closeBecause(undefined);
  }

  /** @internal */
  closeBecause(reason: Error | undefined): void {
    if (!this.closed) this.completionQueue.dispatcher.reapEverything();
    this.lifetime.close(reason);
  }

  /** @internal */
  apply({ attributes, mask }: Change): void {
    this.postAllStaged();
    addon().modifyQueuePair(this.lifetime.handle, attributes, mask);
    if (attributes.readDepth !== undefined) this.sends.mayRead = attributes.readDepth > 0;
    if (this.type === 'ud') this.settings.queueKey = attributes.queueKey ?? this.queueKey;
    this.enter(STATES[attributes.state as number]);
  }

  /** @internal */
  enter(state: QueuePairState): void {
    const wrongState = (what: string) => (): Error =>
      stateError(`The queue pair cannot ${what} in the ${state} state. Connect it first.`);
    if (state === 'reset' && this.entered !== 'reset') this.sequenceNumber = randomInt(MAX_UINT24 + 1);
    if (state === 'reset') this.failure = undefined;
    this.entered = state;
    if (this.sharedReceiveQueue)
      this.receives.refuse(() =>
        stateError('This queue pair takes its receives from a shared queue. Post them there.'),
      );
    else if (state === 'reset') this.receives.refuse(wrongState('receive'));
    else this.receives.admit();
    if (state === 'readyToSend' || state === 'sendQueueDrained') this.sends.admit();
    else this.sends.refuse(wrongState('send'));
    this.promisedSends?.resume();
    // A datagram queue pair can be reached only through its receives, and promises of its own hold it.
    const heldByWork = this.type === 'ud' && !this.sharedReceiveQueue && this.promisedReceives;
    if (state === 'readyToReceive' && !heldByWork) this.lifetime.pin();
  }

  /**
   * Puts it in the error state.
   * @internal
   */
  fail(cause: Error): void {
    if (this.closed) return;
    // What has really failed comes first, and says more.
    this.completionQueue.dispatcher.reapEverything();
    this.noteFailure(cause);
    this.postAllStaged();
    const { attributes, mask } = encodeAttributes(this.type, { state: 'error' });
    addon().modifyQueuePair(this.lifetime.handle, attributes, mask);
  }

  /**
   * Keeps the first reason for its failure, and returns it.
   * @internal
   */
  noteFailure(cause: Error | undefined): Error {
    if (this.sends.words[QueueHeader.Health] === Health.Revoked) {
      this.failure ??= ownError('A region or window was closed while the queue pair had work on it.');
    }
    return (this.failure ??=
      cause ?? this.lostError?.() ?? ownError('The device put the queue pair in the error state.'));
  }

  /** Settles all that is pending, so that nothing from before a reset is left for after it. */
  private stop(cause: Error): void {
    this.fail(cause);
    this.completionQueue.dispatcher.reapEverything();
    this.promisedSends?.rejectAll(cause);
    this.promisedReceives?.rejectAll(cause);
  }

  /** @internal */
  postAllStaged(): void {
    postStaged();
    this.receives.post();
    this.sends.post();
  }

  private setReferenced(referenced: boolean): this {
    this.promisedSends?.setReferenced(referenced);
    this.promisedReceives?.setReferenced(referenced);
    return this;
  }

  private onNotice(notice: Notice, event: DeviceEvent): void {
    if (notice === Notice.Failed) {
      if (this.state !== 'error') return;
      this.completionQueue.dispatcher.reapEverything();
      this.emitSoon('failure', this.noteFailure(undefined));
      return;
    }
    const [name, fatal] = [PLAIN_EVENTS[event], FATAL_EVENTS[event]];
    if (name !== undefined) this.emit(name);
    else if (fatal !== undefined && !this.hasRecovered()) {
      this.fail(
        this.lostError && event === DeviceEvent.QueuePairFatal
          ? this.lostError()
          : ownError(`The queue pair has failed. ${fatal}`),
      );
    }
  }

  /** An event can come after the reset, and even the new connection, that its failure led to. */
  private hasRecovered(): boolean {
    if (this.entered === 'reset' || this.entered === 'init') return true;
    try {
      // On iWARP there is no way back, and the state can lag behind the event.
      return this.protectionDomain.device.transport !== 'iwarp' && this.query().state === this.entered;
    } catch {
      return false;
    }
  }

  private onClosed(reason: Error | undefined, reservation: Reservation): void {
    const refusal = (): Error => Object.assign(closedError('queue pair'), reason && { cause: reason });
    this.sends.refuse(refusal);
    this.receives.refuse(refusal);
    this.promisedSends?.rejectAll(reason ?? refusal());
    this.promisedReceives?.rejectAll(reason ?? refusal());
    this.promisedSends?.releaseResults();
    this.sends.closeAddressHandles();
    reservation.release();
    this.emitSoon('close');
  }
}
