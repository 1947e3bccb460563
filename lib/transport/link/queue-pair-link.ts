import type { Address, ConnectionOptions } from '../../cm';
import { socketError } from '../../support';
import { bePatient, type Completions, type Device, type QueuePair, schedulePost, type Stager } from '../../verbs';
import type { Carrier, Ends } from './carrier';
import { KeepAlive } from './keep-alive';
import { Link } from './link';
import { catchUp, type Completer, type Purpose, registerLink, sharedQueueOf, unregisterLink } from './pump';

/** How long a link may be silent before a probe, once nothing else would tell that its peer has gone. */
const UNWATCHED_DELAY = 5000;

/** The options of a connection that is to carry a `QueuePairLink`. */
export function linkQueueOptions(sendDepth: number, receiveDepth: number): ConnectionOptions {
  return {
    completionQueueFor: (device) => sharedQueueOf(device, sendDepth + receiveDepth),
    sendDepth,
    receiveDepth,
    maxSegments: 1,
    readDepth: 1,
    responderDepth: 1,
    // rxe uses up any smaller count on a lossy link. It reads this one as for ever, and keep-alives end the wait.
    retryCount: 7,
  };
}

/** What links over a queue pair have in common. A subclass brings the protocol. */
export abstract class QueuePairLink extends Link implements Completer, Stager {
  /** Each of its requests has this ID, plus its purpose. */
  protected readonly id = registerLink(this);
  protected readonly keepAlive = new KeepAlive(
    () => this.probe(),
    () => this.onSilence(),
  );
  /** Absent until `start`. */
  protected connection: Carrier | undefined = undefined;
  /** Whether its connection can no longer tell that the peer has gone, so that a silence must. */
  protected isUnwatched = false;
  private ends!: Ends;
  /** What the owner has asked for. The delay is infinite while keep-alives are off. */
  private keepAliveDelay = Infinity;
  private keepAliveTimeout = 10_000;
  protected referenced = true;
  private keepsProcessAlive = true;
  private flushIsDue = false;

  /** Whether bytes are waiting to leave or to arrive, which keeps the process alive. */
  protected abstract readonly hasWork: boolean;

  /** A subclass posts its receives, so it is made in the connection's `prepare`. */
  constructor(protected readonly queuePair: QueuePair) {
    super();
    const { completionQueue } = queuePair;
    queuePair.once('close', () => {
      unregisterLink(this.id, completionQueue);
      if (this.connection === undefined) this.abort();
    });
  }

  abstract complete(purpose: Purpose, completions: Completions, index: number): void;
  /** Stages every request that may be posted now. */
  protected abstract stage(): void;
  /** Stages a request that the peer's device answers, whatever its program is doing. */
  protected abstract stageProbe(): void;
  /** The connection has closed, with an error if it failed. */
  protected abstract onDisconnected(error: Error | undefined): void;

  get device(): Device {
    return this.queuePair.protectionDomain.device;
  }

  get localAddress(): Address {
    return this.ends.local;
  }

  get remoteAddress(): Address {
    return this.ends.remote;
  }

  override get remoteCardAddress(): string {
    return (this.connection as Carrier).remoteAddress.address;
  }

  /** Whether a probe waits for the peer's card. */
  get isProbing(): boolean {
    return this.keepAlive.isWaiting;
  }

  protected get mtuAdvice(): string {
    return this.connection?.mtuAdvice ?? '';
  }

  private get canPost(): boolean {
    return !this.isDown && this.connection !== undefined && !this.queuePair.closed;
  }

  /** `ends` are its addresses, if those are not the connection's. */
  start(connection: Carrier, ends?: Ends): void {
    this.connection = connection;
    this.ends = ends ?? { local: connection.localAddress, remote: connection.remoteAddress };
    if (this.isDown) return connection.close();
    // A connection that ends stays open until its completions have been polled, so the last bytes are not lost.
    connection.once('close', (error) => this.isDown || this.onDisconnected(error));
    this.flushSoon();
  }

  abort(reason?: Error): void {
    if (this.isDown) return;
    this.goDown(reason);
    this.keepAlive.stop();
    // Before there is a connection, this ends the attempt to make it.
    (this.connection ?? this.queuePair).close();
  }

  setKeepAlive(enabled: boolean, delay: number, timeout: number): void {
    this.keepAliveDelay = enabled ? delay : Infinity;
    this.keepAliveTimeout = timeout;
    this.applyKeepAlive();
  }

  /** Asks the peer's card for a sign of life, and goes down without one. */
  probeNow(timeout = this.keepAliveTimeout): void {
    if (this.isOpen) this.keepAlive.probeWithin(timeout);
  }

  /** Its connection can no longer tell when the peer goes, and the reason may be that the peer has gone. */
  watchByProbes(): void {
    this.isUnwatched = true;
    this.applyKeepAlive();
    this.probeNow();
  }

  setReferenced(referenced: boolean): void {
    if (referenced === this.referenced || !this.isOpen) return;
    this.referenced = referenced;
    this.flushSoon();
  }

  override catchUp(): void {
    catchUp(this.queuePair.completionQueue.device);
  }

  /** Receives and grants go after the owner has read, together with its answer. */
  override deliverNotice(): void {
    this.flushSoon();
    super.deliverNotice();
  }

  postStaged(): void {
    this.flushIsDue = false;
    this.flush();
  }

  /** Waits for the code that is running, so that its writes travel together. */
  protected flushSoon(): void {
    if (this.flushIsDue) return;
    this.flushIsDue = true;
    bePatient();
    schedulePost(this, false);
  }

  protected flush(): void {
    if (!this.canPost) return;
    this.stage();
    this.queuePair.batch.post();
    const keepsProcessAlive = this.referenced || this.hasWork;
    if (keepsProcessAlive === this.keepsProcessAlive) return;
    this.keepsProcessAlive = keepsProcessAlive;
    this.connection?.[keepsProcessAlive ? 'ref' : 'unref']();
  }

  private applyKeepAlive(): void {
    const delay = Math.min(this.keepAliveDelay, this.isUnwatched ? UNWATCHED_DELAY : Infinity);
    if (delay < Infinity && this.isOpen) this.keepAlive.start(delay, this.keepAliveTimeout);
    else this.keepAlive.stop();
  }

  private onSilence(): void {
    if (this.isUnwatched) this.onDisconnected(undefined);
    else this.abort(socketError('ETIMEDOUT', `The peer did not answer a keep-alive.${this.mtuAdvice}`));
  }

  private probe(): void {
    if (!this.canPost) return;
    this.stageProbe();
    this.flush();
  }
}
