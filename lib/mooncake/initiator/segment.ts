import {
  allOf,
  checkWaitOptions,
  closedError,
  diagnostics,
  inspectAs,
  knownOptions,
  limitError,
  MAX_UINT64,
  parseUnsigned,
  rejectAsHandled,
  typeError,
  unlessAborted,
  WAIT_OPTIONS,
  type WaitOptions,
  withDeadline,
} from '../../support';
import { type LocalBytes, planTransfer, type RangesOptions, Timeline, type TransferOptions } from '../../transfer';
import { MAX_SENT_BYTES } from '../wire';
import type { Target } from './target';
import { Transfer } from './transfer';
import { WriteOrder } from './write-order';

/** An address in another engine's memory. A number must be a safe integer, and text may be decimal or start with `0x`. */
export type Address = bigint | number | string;

/** Memory that another engine has registered. */
export interface RemoteBuffer {
  /** Where the engine says that it is, such as `'cpu:0'` or `'cuda:3'`. */
  readonly name: string;
  /** Where it starts. */
  readonly address: bigint;
  /** Its length in bytes. */
  readonly length: number;
}

export interface SegmentOwner {
  release(segment: Segment, target: Target): void;
}

/** Another engine's memory, from an engine's `open`. Its methods never throw: a bad argument rejects. */
export class Segment {
  readonly #target: Target;
  readonly #owner: SegmentOwner;
  readonly #transfers = new Set<Transfer>();
  readonly #writes = new WriteOrder();
  readonly #lifetime = new AbortController();
  #closing: Promise<void> | undefined = undefined;

  static {
    inspectAs(this, ({ name, buffers, closed }) => ({ name, buffers: buffers.length, closed }));
  }

  /** @internal */
  constructor(target: Target, owner: SegmentOwner) {
    this.#target = target;
    this.#owner = owner;
  }

  /** What that engine calls itself. */
  get name(): string {
    return this.#target.directory.descriptor.name;
  }

  /** What peers may reach there, as of the latest descriptor. */
  get buffers(): RemoteBuffer[] {
    return this.#target.directory.descriptor.buffers.map(({ name, address, length }) => ({ name, address, length }));
  }

  /** Whether it or its engine has been closed. */
  get closed(): boolean {
    return this.#closing !== undefined;
  }

  /** Reads from `address` into local memory. */
  read(local: LocalBytes, address: Address, options?: TransferOptions): Promise<void>;
  /** Reads uneven pieces, each from its `offset` beyond `address`. They may be in several buffers. */
  read(address: Address, options: RangesOptions): Promise<void>;
  read(first: unknown, second: unknown, options?: TransferOptions): Promise<void> {
    return this.#transfer(false, first, second, options);
  }

  /** Writes local memory to `address`. */
  write(local: LocalBytes, address: Address, options?: TransferOptions): Promise<void>;
  /** Writes uneven pieces, each to its `offset` beyond `address`. They may be in several buffers. */
  write(address: Address, options: RangesOptions): Promise<void>;
  write(first: unknown, second: unknown, options?: TransferOptions): Promise<void> {
    return this.#transfer(true, first, second, options);
  }

  /** Sends a message by TCP, which that engine's application gets with `name`. It follows the writes that are under way, and is not sent if one fails. */
  async notify(name: string, message: string, options: WaitOptions = {}): Promise<void> {
    if (typeof name !== 'string') throw typeError('name', 'a string', name);
    if (typeof message !== 'string') throw typeError('message', 'a string', message);
    const fields = { name, notify_msg: message };
    if (Buffer.byteLength(JSON.stringify(fields)) >= MAX_SENT_BYTES)
      throw limitError('This notification', "the bytes that Mooncake's engines take", MAX_SENT_BYTES);
    await this.#within(options, 'Notifying', async (signal) => {
      await unlessAborted(this.#writes.follow(), signal);
      await this.#target.notify(fields, signal);
    });
  }

  /** Fetches the descriptor again, and gives `buffers`. A transfer does that by itself for an address that it does not find. */
  async refresh(options: WaitOptions = {}): Promise<RemoteBuffer[]> {
    await this.#within(options, 'Fetching the descriptor', (signal) => unlessAborted(this.#target.refresh(), signal));
    return this.buffers;
  }

  /** Its transfers reject. It resolves once they have let go of their memory. */
  close(): Promise<void> {
    this.#closing ??= this.#end(closedError('segment'));
    return this.#closing;
  }

  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #end(reason: Error): Promise<void> {
    const stopping = [...this.#transfers].map((transfer) => transfer.stop(reason));
    this.#lifetime.abort(reason);
    this.#owner.release(this, this.#target);
    return allOf(stopping);
  }

  async #within(options: WaitOptions, what: string, steps: (signal: AbortSignal) => Promise<unknown>): Promise<void> {
    const limit = knownOptions(options, WAIT_OPTIONS);
    checkWaitOptions(limit);
    await withDeadline(limit, what, steps, this.#lifetime.signal);
  }

  #transfer(writes: boolean, first: unknown, second: unknown, third: TransferOptions | undefined): Promise<void> {
    let transfer: Transfer;
    try {
      let address!: bigint;
      const { plan, options } = planTransfer(writes, first, second, third, (place) => {
        address = parseUnsigned('address', place, MAX_UINT64);
        return 0;
      });
      for (const backing of plan.backings) backing.check(!writes, false);
      if (this.closed) return rejectAsHandled(this.#lifetime.signal.reason);
      transfer = new Transfer(plan, address, this.#transfers);
      if (writes) transfer.onOutcome = this.#writes.begin();
      if (diagnostics.transfer.hasSubscribers)
        transfer.timeline = new Timeline({ peer: this, direction: plan.direction, ofValue: false, bytes: plan.bytes });
      transfer.watch(options);
    } catch (error) {
      return Promise.reject(error);
    }
    this.#target.start(transfer);
    return transfer.promise;
  }
}
