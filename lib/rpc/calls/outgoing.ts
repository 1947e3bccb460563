import type { AsyncResource } from 'node:async_hooks';
import {
  type Deadline,
  ignore,
  markHandled,
  nextTick,
  NO_BYTES,
  type OnOutcome,
  type Queue,
  type QueueItem,
} from '../../support';
import { type Budget, closeSource, type Gathering, type ItemPump, type ItemQueue, type Message } from '../messages';
import type { KeptPayload, Payload } from '../values';
import { asMayHaveRun, asNotRun } from './failures';
import type { Parent } from './nesting';
import type { MethodName } from './prefix';

/** About what a call that waits holds, beside its argument. */
export const CALL_BYTES = 512;

let resolveNew: (value: unknown) => void = ignore;
let rejectNew: (error: unknown) => void = ignore;

/** One executor for all promises spares a closure for each. */
function capture(resolve: typeof resolveNew, reject: typeof rejectNew): void {
  resolveNew = resolve;
  rejectNew = reject;
}

/** A call's `input`. */
export interface Input {
  readonly source: AsyncIterable<unknown>;
  /** That of the call's maker, in which the source runs. */
  readonly context: AsyncResource;
  /** Present once the handler has begun to read. */
  pump: ItemPump | undefined;
}

/** One of this side's calls. It waits in a queue, or has a slot of a session's caller, or is over. */
export class Outgoing implements QueueItem {
  queue: object | undefined = undefined;
  ahead: this | undefined = undefined;
  behind: this | undefined = undefined;
  readonly promise = new Promise(capture);
  private readonly resolve = resolveNew;
  private readonly reject = rejectNew;
  settled = false;

  name!: MethodName;
  /** The handler that it was made within, until it is over. */
  parent: Parent | undefined = undefined;
  depth = 0;
  metadata: Uint8Array = NO_BYTES;
  input: Input | undefined = undefined;
  deadline: Deadline | undefined = undefined;
  /** When its timeout is up, on the clock of `now`. */
  endsAt: number | undefined = undefined;
  /** Its argument, while it waits or may have to be sent again. It counts against the budget. */
  kept: KeptPayload | undefined = undefined;
  /** For a pool: sends it again, after a failure that says that it did not run. */
  resend: ((call: Outgoing) => void) | undefined = undefined;
  onOutcome: OnOutcome | undefined = undefined;

  /** Present while it has a slot. Its `cancel` tells the peer, and says whether the call may have run. */
  caller: { cancel(call: Outgoing, error: unknown): boolean } | undefined = undefined;
  slot = -1;
  /** Present while its argument is being written. */
  message: Message | undefined = undefined;
  /** Present if a device was still reading the user's Memory for that when it was withdrawn. */
  lettingGo: Promise<void> | undefined = undefined;
  /** Present while its result is arriving. */
  result: Gathering | undefined = undefined;

  /** `items` is for a stream. */
  constructor(
    private readonly budget: Budget,
    readonly items: ItemQueue | undefined,
  ) {
    if (items !== undefined) markHandled(this.promise);
  }

  keep(payload: Payload): void {
    if (this.kept !== undefined) return;
    this.kept = payload.keep();
    this.budget.add(CALL_BYTES + this.kept.length);
  }

  dropKept(): void {
    if (this.kept === undefined) return;
    this.budget.remove(CALL_BYTES + this.kept.length);
    this.kept.drop();
    this.kept = undefined;
  }

  /** Has `onOutcome` called too. */
  reportTo(onOutcome: OnOutcome): void {
    const earlier = this.onOutcome;
    this.onOutcome = (error, result) => {
      earlier?.(error, result);
      onOutcome(error, result);
    };
  }

  succeed(value: unknown): void {
    if (this.settled) return;
    const lettingGo = this.settle();
    if (lettingGo === undefined) this.deliver(value);
    else void lettingGo.then(() => this.deliver(value));
  }

  fail(error: unknown): void {
    if (this.settled) return;
    const lettingGo = this.settle();
    if (lettingGo === undefined) this.deliverError(error);
    else void lettingGo.then(() => this.deliverError(error));
  }

  /** For when the peer is closing or gone. Whether a call came just before that or just after is chance, so it must not end the process. */
  failWithPeer(error: Error & { notRun?: boolean }): void {
    if (this.settled) return;
    if (error.notRun && this.resend !== undefined) return this.resend(this);
    markHandled(this.promise);
    this.fail(error);
  }

  /** Gives up, at whatever stage. */
  abandon(error: unknown): void {
    if (this.settled) return;
    (this.queue as Queue<Outgoing> | undefined)?.remove(this);
    const mayHaveRun = this.caller?.cancel(this, error) ?? false;
    this.fail(mayHaveRun ? asMayHaveRun(error) : asNotRun(error));
  }

  /** The user may change a Memory as soon as the call has settled, so its outcome waits for what this returns. */
  private settle(): Promise<unknown> | undefined {
    this.settled = true;
    this.parent = undefined;
    this.deadline?.cancel();
    this.dropKept();
    if (this.input !== undefined) this.closeInput(this.input);
    return this.input?.pump?.lettingGo ?? this.lettingGo;
  }

  private deliver(value: unknown): void {
    this.resolve(value);
    this.items?.end();
    this.onOutcome?.(undefined, value);
  }

  private deliverError(error: unknown): void {
    this.reject(error);
    this.items?.end({ thrown: error });
    this.onOutcome?.(error);
  }

  /** The source's code runs in a tick, and not in the middle of a change. */
  private closeInput({ source, context, pump }: Input): void {
    context.runInAsyncScope(() => (pump === undefined ? nextTick(closeSource, source) : pump.stop()));
  }
}
