import { addon, CompletionHeader, type CompletionQueueHandle, Notice } from '../../binding';
import {
  abortError,
  closedError,
  duration,
  flag,
  inspectAs,
  integer,
  knownOptions,
  oneOf,
  optionalSignal,
  Origin,
  stateError,
} from '../../support';
import { CompletionRing } from '../completion';
import { defaultCompletionVector, pinning, QUEUE_ENTRY_BYTES, unsupportedError } from '../device';
import { Dispatcher, Readiness } from '../promises';
import { EventResource, followUp, Lifetime } from '../resource';
import { Completions } from './completions';
import type { Device } from './device';
import { RdmaError } from './error';

/** Options of `createCompletionQueue`. */
export interface CompletionQueueOptions {
  /** Each queue pair reserves its send and receive depths of this, so that it cannot overrun. The default is 1024. */
  depth?: number;
  /** Whether its queue pairs use promises (the default), or batches and `poll`. */
  mode?: 'promise' | 'manual';
  /**
   * How many milliseconds to keep polling before going to sleep, up to 10. The default is 0.02. Waits that find
   * nothing make the next ones skip it, so a quiet queue costs nothing.
   */
  busyPoll?: number;
  /** Which interrupt wakes it, below `limits.completionVectors`. By default processes and threads spread over all. */
  completionVector?: number;
}

/** Options of `ready`. */
export interface ReadyOptions {
  /** Ends the wait. */
  signal?: AbortSignal;
  /** Sleeps through new completions other than failures and receives of `solicited` messages. Ignored on iWARP. */
  solicitedOnly?: boolean;
}

/** The events of a {@link CompletionQueue}. */
export interface CompletionQueueEvents {
  /** The device has given up on it. It is closed by now, and so are its queue pairs. */
  failure: [error: RdmaError];
  /** It has been closed. */
  close: [];
}

const DEFAULT_DEPTH = 1024;
const DEFAULT_BUSY_POLL = 0.02;
const MAX_BUSY_POLL = 10;
const MAX_PER_POLL = 256;

/** Where finished requests are reported. */
export class CompletionQueue extends EventResource<CompletionQueueEvents> {
  /** The handle that created it. */
  readonly device: Device;
  /** Whether its queue pairs use promises, or batches and `poll`. */
  readonly mode: 'promise' | 'manual';
  /** @internal */
  readonly lifetime: Lifetime<CompletionQueueHandle>;
  /** @internal */
  readonly dispatcher: Dispatcher;
  /** @internal */
  readonly ring: CompletionRing;
  /**
   * For `pollOrSleep`. It is called straight from the event loop, each time in a new async context.
   * @internal
   */
  onWake: (() => void) | undefined = undefined;
  private readonly words: Int32Array;
  private readonly completions: Completions;
  private readonly readiness: Readiness;
  private readonly capacity: number;
  /** Absent unless it may be polled by hand now. */
  private nativePoll: (() => void) | undefined;
  private size: number;
  private reserved = 0;

  static {
    inspectAs(this, ({ mode, depth, available, closed }) => ({ mode, depth, available, closed }));
  }

  /** @internal */
  constructor(device: Device, given: CompletionQueueOptions) {
    super();
    const options = knownOptions(given, ['depth', 'mode', 'busyPoll', 'completionVector']);
    const maxDepth = device.limits.maxCompletionQueueDepth;
    this.device = device;
    this.mode = oneOf('mode', options.mode ?? 'promise', ['promise', 'manual']);
    this.size = integer('depth', options.depth ?? Math.min(DEFAULT_DEPTH, maxDepth), 1, maxDepth);
    this.capacity = Math.min(this.size, MAX_PER_POLL);
    this.ring = new CompletionRing(this.capacity);
    const words = (this.words = this.ring.words);
    words[CompletionHeader.SpinNanoseconds] =
      duration('busyPoll', options.busyPoll ?? DEFAULT_BUSY_POLL, MAX_BUSY_POLL) * 1e6;

    const vectors = device.limits.completionVectors;
    const handle = this.createHandle(
      integer('completionVector', options.completionVector ?? defaultCompletionVector(vectors), 0, vectors - 1),
    );
    this.completions = new Completions(this.ring);
    this.dispatcher = new Dispatcher(handle, this.ring);
    this.readiness = new Readiness(handle, words, this);
    this.nativePoll = this.mode === 'manual' ? handle.poll : undefined;
    this.lifetime = new Lifetime('completion queue', handle, {
      onClosed: (reason) => this.onClosed(reason),
      onNotice: (notice, value) => this.onNotice(notice, value === 1),
    });
  }

  /** How many completions it holds. */
  get depth(): number {
    return this.size;
  }

  /** How much of its depth no queue pair has reserved. */
  get available(): number {
    return this.size - this.reserved;
  }

  /** Takes what has completed, up to `limit` and at most 256, without waiting or allocating. Manual mode only. */
  poll(limit?: number): Completions {
    const { completions, nativePoll, words } = this;
    if (nativePoll === undefined) throw this.notManualError();
    words[CompletionHeader.Limit] =
      limit === undefined ? this.capacity : Math.min(integer('limit', limit, 1), this.capacity);
    nativePoll();
    completions.count = words[CompletionHeader.Count];
    return completions;
  }

  /**
   * Like `poll`, but if there is nothing, `onWake` is called once there is. That does not keep the process alive.
   * @internal
   */
  pollOrSleep(): Completions {
    const { completions, words } = this;
    words[CompletionHeader.Limit] = this.capacity;
    words[CompletionHeader.WaitFlags] = 0;
    this.lifetime.handle.wait();
    completions.count = words[CompletionHeader.Count];
    return completions;
  }

  /** Sleeps on the event loop until there is something to poll. Manual mode only. */
  ready(options?: ReadyOptions): Promise<void> {
    try {
      if (options === undefined) return this.wait(false, undefined);
      const given = knownOptions(options, ['signal', 'solicitedOnly']);
      const solicitedOnly = flag('solicitedOnly', given.solicitedOnly) && !this.device.quirks.forgetsSolicited;
      const signal = optionalSignal(given.signal);
      if (signal?.aborted) throw abortError(signal);
      return this.wait(solicitedOnly, signal);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Changes its depth, where the device can. It cannot go below what queue pairs have reserved. */
  resize(depth: number): void {
    integer('depth', depth, Math.max(this.reserved, 1), this.device.limits.maxCompletionQueueDepth);
    try {
      pinning(depth * QUEUE_ENTRY_BYTES, () => addon().resizeCompletionQueue(this.lifetime.handle, depth));
    } catch (error) {
      if (!['ENOTSUP', 'ENOSYS'].includes((error as RdmaError).code)) throw error;
      throw unsupportedError('resize', `${this.device.name} cannot resize a completion queue. Create it deep enough.`);
    }
    this.size = depth;
  }

  /** Lets waiting on it keep the process alive, as it does by default. */
  ref(): this {
    return this.setReferenced(true);
  }

  /** Lets the process end even if work on it is pending. */
  unref(): this {
    return this.setReferenced(false);
  }

  /** Closes it, after its queue pairs. Closing again does nothing. */
  override close(): void {
    this.dispatcher.reapEverything();
    super.close();
  }

  /** @internal */
  reserve(count: number): void {
    if (count > this.available) {
      const message = `The queue pair needs room for ${count} completions, but only ${this.available} of the completion queue's ${this.size} are left. Use a deeper one, resize it, or lower sendDepth and receiveDepth.`;
      throw new RdmaError('ERR_RDMA_QUEUE_FULL', message, { limit: this.size });
    }
    this.reserved += count;
  }

  private createHandle(vector: number): CompletionQueueHandle {
    const { device, size } = this;
    try {
      return pinning(size * QUEUE_ENTRY_BYTES, () =>
        addon().createCompletionQueue(device.lifetime.handle, size, this.words, this.capacity, followUp, vector),
      );
    } catch (error) {
      if ((error as RdmaError).code !== 'ENOTSUP') throw error;
      const message = `${device.name} has no completion events, so nothing could wait for it. On EFA, use a newer instance type and driver.`;
      throw unsupportedError('completionEvents', message);
    }
  }

  private wait(solicitedOnly: boolean, signal: AbortSignal | undefined): Promise<void> {
    if (this.nativePoll === undefined) throw this.notManualError();
    return this.readiness.wait(solicitedOnly, signal);
  }

  private setReferenced(referenced: boolean): this {
    this.dispatcher.setReferenced(referenced);
    this.readiness.setReferenced(referenced);
    return this;
  }

  private notManualError(): Error {
    if (this.closed) return closedError('completion queue');
    return stateError("This completion queue settles promises. Create one with { mode: 'manual' } to poll it.");
  }

  private onNotice(notice: Notice, resting: boolean): void {
    if (notice === Notice.Wake) {
      if (this.mode === 'promise') return this.dispatcher.wake(resting);
      return this.onWake === undefined ? this.readiness.wake() : new Origin().run(this.onWake);
    }
    const error = new RdmaError(
      'ERR_RDMA_DEVICE_LOST',
      `${this.device.name} has given up on a completion queue. See the kernel log.`,
    );
    this.emitSoon('failure', error);
    this.lifetime.close(error);
  }

  private onClosed(reason: Error | undefined): void {
    this.nativePoll = undefined;
    this.dispatcher.stop();
    this.readiness.fail(reason ?? closedError('completion queue'));
    this.emitSoon('close');
  }
}
