import { Deferred, ignore, Queue, type QueueItem } from '../../support';
import { protocolError } from '../protocol';
import type { Budget } from './budget';
import { type Fetcher, Gathering } from './gathering';
import type { FirstFrame, Inflow } from './inflow';

const DONE: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined });

/** An item that nobody has read yet, with the credit that it keeps. */
class Unread implements QueueItem {
  queue: object | undefined = undefined;
  ahead: this | undefined = undefined;
  behind: this | undefined = undefined;

  constructor(
    readonly value: unknown,
    readonly cost: number,
  ) {}
}

/**
 * The items of a stream or an input, between their arrival and their reader. An item keeps its credit until it is read,
 * and one that is larger than the window comes only when the reader asks for it.
 */
export class ItemQueue {
  /** Called when the reader first asks for an item. */
  onFirstRead: () => void = ignore;
  /** Called if the reader leaves before the end. */
  onLeave: () => void = ignore;
  /** Present from `open` until the end. */
  private inflow: Inflow | undefined = undefined;
  /** For an input: where its large items need room, and at which depth. */
  private room: { budget: Budget; depth: number } | undefined = undefined;
  /** There are some only while no reader waits. */
  private readonly items = new Queue<Unread>();
  private readonly readers: Deferred<IteratorResult<unknown>>[] = [];
  private gathering: Gathering | undefined = undefined;
  private hasEnded = false;
  /** What the reader gets after the items, once. */
  private error: { thrown: unknown } | undefined = undefined;

  /** The bytes that are set aside for an item that has not all come. */
  get arrivingBytes(): number {
    return this.gathering?.isAdmitted ? this.gathering.bytes : 0;
  }

  get isInItem(): boolean {
    return this.gathering !== undefined;
  }

  open(inflow: Inflow, room?: { budget: Budget; depth: number }): void {
    this.inflow = inflow;
    this.room = room;
  }

  /** Takes an item's first frame. Like `continue`, it throws if the peer broke a rule, and does nothing after the end. */
  begin(first: FirstFrame, fetcher: Fetcher): void {
    const { inflow } = this;
    if (inflow === undefined) return;
    if (this.gathering !== undefined) throw protocolError('it began an item within another');
    inflow.receive(first.cost);
    if (first.isWhole) return this.push(first.decode(), first.cost);
    this.gathering = new Gathering(first, inflow, fetcher, () => this.pushGathered());
    this.admitIfAwaited();
  }

  continue(bytes: Buffer, start: number, end: number): void {
    const { gathering } = this;
    if (this.inflow === undefined) return;
    if (gathering === undefined) throw protocolError('it continued a message that had not begun');
    gathering.add(bytes, start, end);
  }

  /** No more will come. With an error, the reader gets that after the items that have. */
  end(error?: { thrown: unknown }): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.error = error;
    this.inflow = undefined;
    this.dropGathering();
    for (const { resolve, reject } of this.readers.splice(0)) this.take().then(resolve, reject);
  }

  take(): Promise<IteratorResult<unknown>> {
    const item = this.items.take();
    if (item !== undefined) {
      this.inflow?.release(item.cost);
      return Promise.resolve({ done: false, value: item.value });
    }
    if (this.hasEnded) {
      const { error } = this;
      this.error = undefined;
      return error === undefined ? Promise.resolve(DONE) : Promise.reject(error.thrown);
    }
    const reader = new Deferred<IteratorResult<unknown>>();
    this.readers.push(reader);
    this.onFirstRead();
    this.onFirstRead = ignore;
    this.admitIfAwaited();
    return reader.promise;
  }

  leave(): Promise<IteratorResult<unknown>> {
    const wasOpen = !this.hasEnded;
    this.items.takeAll();
    this.end();
    this.error = undefined;
    if (wasOpen) this.onLeave();
    return Promise.resolve(DONE);
  }

  private pushGathered(): void {
    const gathering = this.gathering as Gathering;
    this.dropGathering();
    this.push(gathering.decode(), gathering.heldCredit);
  }

  private push(value: unknown, cost: number): void {
    if (this.readers.length === 0) {
      this.items.add(new Unread(value, cost));
    } else {
      this.inflow?.release(cost);
      this.readers.shift()?.resolve({ done: false, value });
    }
  }

  private admitIfAwaited(): void {
    const { gathering, room } = this;
    if (gathering === undefined || this.readers.length === 0) return;
    if (room === undefined) gathering.admit();
    else gathering.admitWithin(room.budget, gathering.length, room.depth, ignore);
  }

  private dropGathering(): void {
    const { gathering, room } = this;
    this.gathering = undefined;
    gathering?.abandon();
    if (gathering?.isAdmitted) room?.budget.release(gathering.bytes, gathering.depth);
    else if (gathering !== undefined) room?.budget.stopWaiting(gathering);
  }
}

/** All that users see of an `ItemQueue`. */
export class ItemIterator implements AsyncIterableIterator<unknown> {
  readonly #queue: ItemQueue;

  constructor(queue: ItemQueue) {
    this.#queue = queue;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<unknown>> {
    return this.#queue.take();
  }

  return(): Promise<IteratorResult<unknown>> {
    return this.#queue.leave();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.return();
  }
}
