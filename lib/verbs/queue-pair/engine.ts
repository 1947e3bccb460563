import { randomInt } from 'node:crypto';
import { addon, Health, Notice, QueueHeader, type QueuePairHandle } from '../../binding';
import { closedError, queueMicrotask, type RdmaError, stateError } from '../../support';
import { choosePort, explainRouteFailure, type GidEntry, ipv4Of, MAX_UINT24 } from '../address';
import { completionError, type Source, statusOf } from '../completion';
import { DeviceEvent, type Domain, type OpenDevice, TRANSPORTS, unsupportedError } from '../device';
import { PromisedReceives, PromisedSends } from '../promises';
import { operationOf, SendQueue, WorkQueue } from '../requests';
import { type EventResource, Lifetime, postStaged } from '../resource';
import {
  ADDRESS_BIT,
  type Change,
  encodeAttributes,
  queryAttributes,
  type QueuePairAttributes,
  type QueuePairState,
  SEND_SEQUENCE_BIT,
  STATES,
} from './attributes';
import { initialSteps } from './connect-plan';
import { createQueuePairHandle } from './creation';
import { FATAL_EVENTS, PLAIN_EVENTS, type QueuePairEvents } from './events';
import type { ManagedQueuePair } from './managed';
import { type CompletionSink, Reservation, type SharedReceives } from './reservation';
import type { QueuePairSettings } from './settings';

/** What stands behind a QueuePair: its rings and promises, its state, and how it fails and closes. */
export class QueuePairEngine implements ManagedQueuePair, Source {
  readonly device: OpenDevice;
  readonly number: number;
  readonly lifetime: Lifetime<QueuePairHandle>;
  readonly sends: SendQueue;
  readonly receives: WorkQueue;
  readonly promisedSends: PromisedSends | undefined = undefined;
  readonly promisedReceives: PromisedReceives | undefined = undefined;
  routeSummary = '';
  lostError: (() => Error) | undefined = undefined;
  closeReason: Error | undefined = undefined;
  sequenceNumber = randomInt(MAX_UINT24 + 1);
  private entered: QueuePairState = 'reset';
  private spent = false;
  private firstFailure: Error | undefined = undefined;
  /** The GID that its connection was made from. */
  private origin: GidEntry | undefined = undefined;

  /** With `ownsCompletions`, the completion queue exists only for this, and is closed with it. */
  constructor(
    readonly owner: EventResource<QueuePairEvents>,
    domain: Domain,
    readonly settings: QueuePairSettings,
    private readonly completions: CompletionSink,
    ownsCompletions: boolean,
    private readonly shared: SharedReceives | undefined,
  ) {
    this.device = domain.device;
    const reservation = new Reservation(
      completions,
      settings.sendDepth + settings.receiveDepth,
      shared,
      ownsCompletions,
    );
    let handle: QueuePairHandle;
    try {
      this.sends = new SendQueue(domain, settings);
      this.receives = new WorkQueue(domain, settings.receiveDepth, settings.maxSegments);
      handle = createQueuePairHandle(
        settings,
        this.sends,
        this.receives,
        completions.lifetime.handle,
        shared?.lifetime.handle,
      );
    } catch (error) {
      reservation.release();
      throw error;
    }
    this.number = handle.number;
    this.sends.link(handle.sendSlot, handle.postSends);
    this.receives.link(handle.receiveSlot, handle.postReceives);
    reservation.assign(this.number, this);
    if (this.usesPromises) {
      this.promisedSends = new PromisedSends(this.sends, this, settings.signalInterval);
      this.promisedReceives = new PromisedReceives(this.receives, this);
      this.promisedSends.attach(completions.dispatcher);
      this.promisedReceives.attach(completions.dispatcher);
    }
    this.lifetime = new Lifetime('queue pair', handle, {
      onClosed: (reason) => this.onClosed(reason, reservation),
      onNotice: (notice, event) => this.onNotice(notice, event),
    });
    this.enter('reset');
  }

  get state(): QueuePairState {
    return this.sends.words[QueueHeader.Health] === Health.Good ? this.entered : 'error';
  }

  get failure(): Error | undefined {
    return (this.firstFailure ??= this.postponedFailure());
  }

  get queueKey(): number {
    return this.settings.queueKey;
  }

  get usesPromises(): boolean {
    return this.completions.mode === 'promise';
  }

  get unpolled(): number {
    return this.usesPromises ? 0 : this.sends.outstanding + this.receives.outstanding;
  }

  query(): QueuePairAttributes {
    const attributes = queryAttributes(this.settings.type, (mask) =>
      addon().queryQueuePair(this.lifetime.handle, mask),
    );
    // A failed queue pair may have been reset behind the scenes, to make sure that the device has let go.
    return this.state === 'error' ? { ...attributes, state: 'error' } : attributes;
  }

  /** Takes it from reset as far as it goes without a peer. */
  initialize(): void {
    for (const step of initialSteps(this.device, this.settings)) this.apply(step);
  }

  apply({ attributes, mask }: Change): void {
    this.postAllStaged();
    const { readDepth, queueKey = this.queueKey } = attributes;
    const address = mask & ADDRESS_BIT ? attributes.address : undefined;
    const gids = address?.global ? choosePort(this.device, this.settings.port.number).gids : undefined;
    const state = STATES[attributes.state as number];
    if (this.spent && state !== 'reset') {
      throw unsupportedError(
        'reset',
        `${this.device.name} cannot use a queue pair again after a reset. Make a new one.`,
      );
    }
    try {
      addon().modifyQueuePair(this.lifetime.handle, attributes, mask);
    } catch (error) {
      throw explainRouteFailure(error, this.device, address);
    }
    this.spent ||= state === 'reset' && this.entered !== 'reset' && this.device.quirks.cannotBeReused;
    if (gids !== undefined) this.origin = gids.find(({ index }) => index === address?.gidIndex);
    if (mask & SEND_SEQUENCE_BIT) this.sequenceNumber = attributes.sendSequenceNumber as number;
    if (readDepth !== undefined) this.allowReads(readDepth > 0);
    if (!TRANSPORTS[this.settings.type].connected) this.settings.queueKey = queueKey;
    this.enter(state);
  }

  enter(state: QueuePairState): void {
    const wrongState = (what: string) => (): Error =>
      stateError(`The queue pair cannot ${what} in the ${state} state. Connect it first.`);
    if (state === 'reset' && this.entered !== 'reset') this.sequenceNumber = randomInt(MAX_UINT24 + 1);
    if (state === 'reset') this.firstFailure = this.origin = undefined;
    this.entered = state;
    if (this.shared)
      this.receives.refuse(() =>
        stateError('This queue pair takes its receives from a shared queue. Post them there.'),
      );
    else if (state === 'reset') this.receives.refuse(wrongState('receive'));
    else this.receives.admit();
    if (state === 'readyToSend' || state === 'sendQueueDrained') this.sends.admit();
    else this.sends.refuse(wrongState('send'));
    this.promisedSends?.resume();
    // A datagram queue pair can be reached only through its receives, and promises of its own hold it.
    const heldByWork = !TRANSPORTS[this.settings.type].connected && !this.shared && this.usesPromises;
    if (state === 'readyToReceive' && !heldByWork) this.lifetime.pin();
  }

  setPatient(patient: boolean): void {
    if (this.promisedSends) this.promisedSends.patient = patient;
  }

  allowReads(allowed: boolean): void {
    this.sends.allowReads(allowed);
  }

  postAllStaged(): void {
    postStaged();
    this.receives.post();
    this.sends.post();
  }

  reap(): void {
    this.completions.dispatcher.reapEverything();
  }

  whenSent(callback: () => void): void {
    this.postAllStaged();
    if (this.promisedSends === undefined || this.promisedSends.isIdle) callback();
    else this.promisedSends.onIdle = () => queueMicrotask(callback);
  }

  fail(cause: Error): void {
    if (this.lifetime.closed) return;
    // What has really failed comes first, and says more.
    this.reap();
    this.noteFailure(cause);
    this.postAllStaged();
    const { attributes, mask } = encodeAttributes(this.settings.type, { state: 'error' });
    addon().modifyQueuePair(this.lifetime.handle, attributes, mask);
  }

  noteFailure(cause: Error | undefined): Error {
    if (this.sends.words[QueueHeader.Health] === Health.Revoked) {
      this.firstFailure ??= this.ownError('A region or window was closed while the queue pair had work on it.');
    }
    return (this.firstFailure ??=
      this.postponedFailure() ??
      cause ??
      this.lostError?.() ??
      this.ownError(this.describeChange() ?? 'The device put the queue pair in the error state.'));
  }

  describeChange(): string | undefined {
    const { origin, device } = this;
    if (origin === undefined || this.lifetime.closed) return undefined;
    try {
      const { gids, number } = choosePort(device, this.settings.port.number);
      if (gids.some(({ gid, index }) => gid === origin.gid && index === origin.index)) return undefined;
      return `Its source address ${ipv4Of(origin.gid) ?? origin.gid} was removed from port ${number} of ${device.name} after it connected.`;
    } catch {
      // The failure that is being explained says more than this one.
      return undefined;
    }
  }

  /** Settles all that is pending, so that nothing from before a reset is left for after it. */
  stop(cause: Error): void {
    this.fail(cause);
    this.reap();
    this.promisedSends?.rejectAll(cause);
    this.promisedReceives?.rejectAll(cause);
  }

  close(reason: Error | undefined): void {
    if (!this.lifetime.closed) this.reap();
    this.lifetime.close(reason);
  }

  /** An error about the queue pair itself, with advice that can work for it. */
  ownError(message: string): RdmaError {
    // One of rdma_cm's is closed with its connection.
    const reusable = !this.device.quirks.cannotBeReused && this.lostError === undefined;
    return stateError(
      `${message} ${reusable ? 'Close it, or reset and connect it again.' : 'Close it, and make a new one.'}`,
    );
  }

  /** The failure of a request whose turn comes only after those before it have been flushed. */
  private postponedFailure(): Error | undefined {
    const { words } = this.sends;
    if (words[QueueHeader.FailedStatus] === 0) return undefined;
    const status = statusOf(words[QueueHeader.FailedStatus]);
    const { name } = operationOf(words[QueueHeader.FailedOperation]);
    return completionError(status, name, words[QueueHeader.FailedVendorError] >>> 0, this);
  }

  private onNotice(notice: Notice, event: DeviceEvent): void {
    if (notice === Notice.Failed) {
      if (this.state !== 'error') return;
      this.reap();
      this.owner.emitSoon('failure', this.noteFailure(undefined));
      return;
    }
    const [name, fatal] = [PLAIN_EVENTS[event], FATAL_EVENTS[event]];
    if (name !== undefined) this.owner.emitNow(name);
    else if (fatal !== undefined && !this.hasRecovered()) {
      this.fail(
        this.lostError && event === DeviceEvent.QueuePairFatal
          ? this.lostError()
          : this.ownError(`The queue pair has failed. ${fatal}`),
      );
    }
  }

  /** An event can come after the reset, and even the new connection, that its failure led to. */
  private hasRecovered(): boolean {
    if (this.entered === 'reset' || this.entered === 'init') return true;
    try {
      // On iWARP there is no way back, and the state can lag behind the event.
      return this.device.transport !== 'iwarp' && this.query().state === this.entered;
    } catch {
      return false;
    }
  }

  private onClosed(reason: Error | undefined, reservation: Reservation): void {
    this.closeReason = reason;
    const refusal = (): Error => Object.assign(closedError('queue pair'), reason && { cause: reason });
    this.sends.close(refusal);
    this.receives.close(refusal);
    this.promisedSends?.rejectAll(reason ?? refusal());
    this.promisedReceives?.rejectAll(reason ?? refusal());
    this.promisedSends?.releaseResults();
    reservation.release();
    this.owner.emitSoon('close');
  }
}
