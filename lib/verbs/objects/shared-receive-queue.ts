import { addon, type SharedReceiveQueueHandle } from '../../binding';
import { closedError, flag, inspectAs, integer, knownOptions, stateError } from '../../support';
import { DeviceEvent, pinning, QUEUE_ENTRY_BYTES } from '../device';
import { PromisedReceives } from '../promises';
import { type CompletionSink, segmentsFrom } from '../queue-pair';
import { type Abortable, WorkQueue } from '../requests';
import { EventResource, Lifetime, postStaged } from '../resource';
import { ReceiveBatch } from './batch';
import type { Received } from './completions';
import { RdmaError } from './error';
import type { LocalMemory } from './memory-region';
import type { ProtectionDomain } from './protection-domain';

/** Options of `createSharedReceiveQueue`. */
export interface SharedReceiveQueueOptions {
  /** How many receives it holds. Each completion queue that serves it reserves this once. The default is 128. */
  depth?: number;
  /** How many segments a receive may have. The default is 4. */
  maxSegments?: number;
  /** Whether it serves `ud` queue pairs instead of `rc` ones. */
  datagram?: boolean;
}

/** The events of a {@link SharedReceiveQueue}. */
export interface SharedReceiveQueueEvents {
  /** Fewer receives are left than `setLowWaterMark` asked for. It comes once for each such call. */
  lowWater: [];
  /** The device has given up on it. It is closed by now, and so are its queue pairs. */
  failure: [error: RdmaError];
  /** It has been closed. */
  close: [];
}

const DEFAULT_DEPTH = 128;

/** A pool of receives for many queue pairs. Like them it uses promises or batches, whichever comes first, never both. */
export class SharedReceiveQueue extends EventResource<SharedReceiveQueueEvents> {
  /** The domain that it belongs to. */
  readonly protectionDomain: ProtectionDomain;
  /** How many receives it holds. */
  readonly depth: number;
  /** Whether it serves `ud` queue pairs. */
  readonly datagram: boolean;
  /** @internal */
  readonly lifetime: Lifetime<SharedReceiveQueueHandle>;
  private readonly queue: WorkQueue;
  private readonly promises: PromisedReceives;
  private readonly receiveBatch: ReceiveBatch;
  /** How many of its queue pairs report to each completion queue. */
  private readonly served = new Map<CompletionSink, number>();
  private mode: CompletionSink['mode'] | undefined = undefined;

  static {
    inspectAs(this, ({ depth, datagram, closed }) => ({ depth, datagram, closed }));
  }

  /** @internal */
  constructor(domain: ProtectionDomain, given: SharedReceiveQueueOptions) {
    super();
    const options = knownOptions(given, ['depth', 'maxSegments', 'datagram']);
    const domainHandle = domain.lifetime.handle;
    const { limits, support } = domain.device;
    support.require('sharedReceiveQueue');
    this.protectionDomain = domain;
    this.depth = integer('depth', options.depth ?? DEFAULT_DEPTH, 1, limits.maxSharedReceiveQueueDepth);
    this.datagram = flag('datagram', options.datagram);
    const segments = segmentsFrom(options.maxSegments, limits.maxSharedReceiveQueueSegments, this.datagram);
    this.queue = new WorkQueue(domain, this.depth, segments);

    const handle = pinning(this.depth * QUEUE_ENTRY_BYTES, () =>
      addon().createSharedReceiveQueue(domainHandle, this.queue.shape, this.datagram),
    );
    this.queue.link(handle.slot, handle.post);
    this.queue.admit();
    this.promises = new PromisedReceives(this.queue, undefined);
    this.receiveBatch = new ReceiveBatch(this.queue);
    this.lifetime = new Lifetime('shared receive queue', handle, {
      onClosed: (reason) => this.onClosed(reason),
      onNotice: (_, event) => this.onDeviceEvent(event),
    });
    this.lifetime.pin();
  }

  /** Stages receives for queue pairs whose completion queues are in manual mode. */
  get batch(): ReceiveBatch {
    this.assertMode('manual');
    this.mode = 'manual';
    return this.receiveBatch;
  }

  /** Waits for a message on any of its queue pairs. Once posted, a receive can no longer be aborted. */
  receive(local?: LocalMemory, options?: Abortable): Promise<Received> {
    try {
      this.assertMode('promise');
      const receiving = this.promises.receive<Received>(local, options);
      this.mode ??= 'promise';
      return receiving;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Asks for one `lowWater` event when fewer than `count` receives are left. 0 cancels that. */
  setLowWaterMark(count: number): void {
    integer('count', count, 0, this.depth);
    postStaged();
    addon().setLowWaterMark(this.lifetime.handle, count);
  }

  /** Lets its pending receives keep the process alive while it has a queue pair, as they do by default. */
  ref(): this {
    this.promises.setReferenced(true);
    return this;
  }

  /** Lets the process end even if it has receives pending. */
  unref(): this {
    this.promises.setReferenced(false);
    return this;
  }

  /** @internal */
  attach(completions: CompletionSink): void {
    this.assertMode(completions.mode);
    const count = this.served.get(completions) ?? 0;
    if (count === 0) {
      completions.reserve(this.depth);
      this.promises.attach(completions.dispatcher);
    }
    this.served.set(completions, count + 1);
    this.mode = completions.mode;
  }

  /** @internal */
  detach(completions: CompletionSink): void {
    const count = (this.served.get(completions) ?? 0) - 1;
    if (count > 0) return void this.served.set(completions, count);
    this.served.delete(completions);
    // Receives that the queue pair used up before it was closed are still reported there.
    if (completions.mode === 'promise') completions.dispatcher.reapEverything();
    completions.reserve(-this.depth);
    this.promises.detach(completions.dispatcher);
  }

  private assertMode(mode: CompletionSink['mode']): void {
    if ((this.mode ?? mode) !== mode) {
      throw stateError(`This shared receive queue is in ${this.mode} mode, and so must be all that it is used with.`);
    }
  }

  private onDeviceEvent(event: DeviceEvent): void {
    if (event === DeviceEvent.LowWater) return this.emitNow('lowWater');
    const message = `${this.protectionDomain.device.name} has given up on a shared receive queue. See the kernel log.`;
    const error = new RdmaError('ERR_RDMA_DEVICE_LOST', message);
    this.emitSoon('failure', error);
    this.lifetime.close(error);
  }

  private onClosed(reason: Error | undefined): void {
    this.queue.close(() => closedError('shared receive queue'));
    this.promises.rejectAll(reason ?? closedError('shared receive queue'));
    this.emitSoon('close');
  }
}
