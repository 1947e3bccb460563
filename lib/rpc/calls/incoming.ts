import type { AsyncResource } from 'node:async_hooks';
import { createContext, Deferred, inspectAs, now, type OnOutcome, type QueueItem } from '../../support';
import { type Gathering, ItemIterator, type ItemPump, ItemQueue, type Message } from '../messages';
import { CallFlag } from '../protocol';
import type { Parent } from './nesting';
import type { Metadata, PrefixReader } from './prefix';

export const enum Stage {
  /** For the rest of its argument, for room, or for the calls before it. */
  Waiting,
  Running,
  /** Its result waits to be written. */
  Answering,
  /** Its result has been written, and may or may not have arrived. */
  Answered,
  Finished,
}

export interface IncomingOwner {
  readonly peer: unknown;
  /** Finds out whether the caller has taken the result of a call that has been answered. */
  awaitAcknowledgement(call: Incoming): void;
}

/** One of the peer's calls. */
export class Incoming implements QueueItem, Parent {
  queue: object | undefined = undefined;
  ahead: this | undefined = undefined;
  behind: this | undefined = undefined;
  stage = Stage.Waiting;
  readonly name: string;
  readonly flags: number;
  readonly depth: number;
  readonly metadata: Metadata;
  /** When the caller's timeout is up, on the clock of `now`. */
  readonly endsAt: number | undefined;
  /** What it counts against the budget, from its admission until its handler has ended. Otherwise 0. */
  admittedBytes = 0;
  /** Its argument, while it waits. */
  argument: Gathering | undefined = undefined;
  /** Its own async context, from the start of its handler for as long as anybody may hear of it. */
  context: AsyncResource | undefined = undefined;
  input: ItemQueue | undefined = undefined;
  /** Present while a stream's items are being sent. */
  pump: ItemPump | undefined = undefined;
  /** Present while it is `Answering`. */
  message: Message | undefined = undefined;
  /** Present if a device was still reading the user's Memory for that when it was withdrawn. */
  lettingGo: Promise<void> | undefined = undefined;
  /** From `Answered` on: how many results of the session have been written, with its own. */
  resultNumber = 0;
  /** Why its caller will not get, or will not use, what it returns. */
  reason: Error | undefined = undefined;
  onOutcome: OnOutcome | undefined = undefined;
  // Few handlers ask for these, and the signal costs more than all the rest of a call.
  private controller: AbortController | undefined = undefined;
  private finishing: Deferred | undefined = undefined;

  constructor(
    private readonly owner: IncomingOwner,
    readonly slot: number,
    { name, flags, depth, metadata, timeout }: PrefixReader,
  ) {
    this.name = name;
    this.flags = flags;
    this.depth = depth;
    this.metadata = metadata;
    this.endsAt = timeout === undefined ? undefined : now() + timeout;
  }

  get peer(): unknown {
    return this.owner.peer;
  }

  get isRunning(): boolean {
    return this.stage === Stage.Running;
  }

  get wantsStream(): boolean {
    return (this.flags & CallFlag.WantsStream) !== 0;
  }

  /** Whether its handler wants to know what becomes of the result. */
  get isWatched(): boolean {
    return (this.controller ?? this.finishing) !== undefined;
  }

  get signal(): AbortSignal {
    if (this.controller === undefined) {
      this.controller = new AbortController();
      if (this.reason !== undefined) this.controller.abort(this.reason);
      this.watch();
    }
    return this.controller.signal;
  }

  get finished(): Promise<void> {
    if (this.finishing === undefined) {
      this.finishing = new Deferred();
      if (this.stage === Stage.Finished) this.finishing.resolve(this.lettingGo);
      this.watch();
    }
    return this.finishing.promise;
  }

  /** Tells its handler, which runs users' code. */
  abort(reason: Error): void {
    if (this.reason !== undefined || this.stage === Stage.Finished) return;
    const { context, controller } = this;
    this.reason = reason;
    this.input?.end({ thrown: reason });
    if (this.pump !== undefined) context?.runInAsyncScope(this.pump.stop, this.pump);
    if (controller !== undefined) context?.runInAsyncScope(controller.abort, controller, reason);
  }

  finish(): void {
    this.stage = Stage.Finished;
    this.context = undefined;
    this.finishing?.resolve(this.lettingGo);
  }

  /** For one that is first asked about after its handler has returned. */
  private watch(): void {
    if (this.stage !== Stage.Answered) return;
    this.context ??= createContext();
    this.owner.awaitAcknowledgement(this);
  }
}

/** What a handler gets. It has getters, so that nothing is made that is not asked for, and each works when destructured. */
export class Call {
  readonly #call: Incoming;

  static {
    inspectAs(this, (call) => ({ name: call.#call.name, peer: call.peer, aborted: call.#call.reason !== undefined }));
  }

  constructor(call: Incoming) {
    this.#call = call;
  }

  get peer(): unknown {
    return this.#call.peer;
  }

  get signal(): AbortSignal {
    return this.#call.signal;
  }

  get finished(): Promise<void> {
    return this.#call.finished;
  }

  get metadata(): Metadata {
    return this.#call.metadata;
  }

  get input(): ItemIterator {
    if (this.#call.input !== undefined) return new ItemIterator(this.#call.input);
    const none = new ItemQueue();
    none.end();
    return new ItemIterator(none);
  }

  get remaining(): () => number | undefined {
    const { endsAt } = this.#call;
    return () => (endsAt === undefined ? undefined : Math.max(Math.floor(endsAt - now()), 0));
  }
}
