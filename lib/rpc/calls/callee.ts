import type { AsyncResource } from 'node:async_hooks';
import {
  abortError,
  createContext,
  inspectAs,
  nextTick,
  NO_BYTES,
  type Origin,
  Queue,
  type QueueItem,
  type RdmaError,
} from '../../support';
import { type Allowance, checkRange, Encoding, Frame, Limit, limitError, protocolError } from '../protocol';
import type { Recipient } from './message-reader';
import type { MessageWriter } from './message-writer';
import { callChannel, observe } from './observing';
import { decode, encode, encodingOf, type Failure, failureOf } from './values';

const CANCELLED: Failure = { kind: 'cancelled', message: 'The call was cancelled.' };

export type Handler = (argument: unknown, call: unknown) => unknown;

export interface CalleeSettings extends Allowance {
  methods: Map<string, Handler>;
  maxUnsentBytes: number;
  /** The async context of `listen` or `connect`. */
  origin: Origin;
}

const enum Stage {
  Arriving,
  Waiting,
  Running,
  Answered,
}

/** What a handler gets. Few use the signal, and it costs more than all the rest of a call. */
class Call {
  #controller: AbortController | undefined = undefined;
  /** The call's own async context, which starts as that of whoever makes this. */
  readonly #scope = createContext();

  static {
    inspectAs(this, (call) => ({ peer: call.peer, aborted: call.#controller?.signal.aborted ?? false }));
  }

  constructor(readonly peer: unknown) {}

  static scopeOf(call: Call): AsyncResource {
    return call.#scope;
  }

  static cancel(call: Call, reason: Error): void {
    const controller = (call.#controller ??= new AbortController());
    call.#scope.runInAsyncScope(controller.abort, controller, reason);
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }
}

class Incoming implements QueueItem {
  queue?: object;
  stage = Stage.Arriving;
  cancelled = false;
  context: Call | undefined = undefined;
  /** Set while it waits. */
  start: (() => void) | undefined = undefined;
  onOutcome: ((error?: Error) => void) | undefined = undefined;

  constructor(
    readonly slot: number,
    readonly largeBytes: number,
  ) {}
}

/** The peer's calls to this side. */
export class Callee implements Recipient {
  /** How many have come and have not had all of their results written. */
  count = 0;
  /** Whether new calls are turned away. */
  closing = false;
  private ended = false;
  private largeBytes = 0;
  private unsentBytes = 0;
  private readonly slots: (Incoming | undefined)[] = [];
  /** Calls that have not started, since the peer is slow to take its results. */
  private readonly waiting = new Queue<Incoming>();

  constructor(
    private readonly writer: MessageWriter,
    private readonly settings: CalleeSettings,
    private readonly peerAllowance: Allowance,
    private readonly peer: unknown,
  ) {}

  expect(slot: number, length: number): void {
    const { maxCalls, maxMessageBytes } = this.settings;
    checkRange('slot', slot, 0, maxCalls - 1);
    if (this.slots[slot] !== undefined) throw protocolError('it used the slot of a call that is under way');
    const largeBytes = length > Limit.Piece ? length : 0;
    this.largeBytes += largeBytes;
    checkRange('total of large arguments', this.largeBytes, 0, maxMessageBytes);
    this.slots[slot] = new Incoming(slot, largeBytes);
    this.count++;
  }

  deliver(slot: number, name: string, encoding: Encoding, bytes: Buffer, start: number, end: number): void {
    const call = this.slots[slot] as Incoming;
    if (callChannel.hasSubscribers) call.onOutcome = observe(this.peer, name, 'incoming');
    const handler = this.settings.methods.get(name);
    if (this.closing) return this.fail(call, { kind: 'closing', message: 'The server is closing.' });
    if (handler === undefined) return this.fail(call, { kind: 'noMethod', message: 'There is no such method.' });
    const argument = decode(encoding, bytes, start, end);
    if (this.waiting.size === 0 && !this.isBackedUp) this.run(call, handler, argument);
    else this.postpone(call, handler, argument);
  }

  cancel(slot: number): void {
    const call = this.slots[slot];
    if (call === undefined || call.cancelled || call.stage === Stage.Answered) return;
    call.cancelled = true;
    if (call.context !== undefined) return Call.cancel(call.context, abortError({ reason: CANCELLED.message }));
    this.waiting.remove(call);
    this.fail(call, CANCELLED);
  }

  end(reason: Error): void {
    this.ended = true;
    this.count = 0;
    this.waiting.takeAll();
    for (const call of this.slots.splice(0)) {
      call?.onOutcome?.(reason);
      if (call?.stage === Stage.Running) Call.cancel(call.context as Call, reason);
    }
  }

  private get isBackedUp(): boolean {
    return 4 * this.unsentBytes >= this.settings.maxUnsentBytes;
  }

  private postpone(call: Incoming, handler: Handler, argument: unknown): void {
    call.stage = Stage.Waiting;
    call.start = () => this.run(call, handler, argument);
    this.waiting.add(call);
  }

  private readonly startWaiting = (): void =>
    this.settings.origin.run(() => {
      while (this.waiting.size > 0 && !this.isBackedUp) this.waiting.take()?.start?.();
    });

  /** It must be called in an async context that no user's code has run in, since the handler's starts as that. */
  private run(call: Incoming, handler: Handler, argument: unknown): void {
    call.stage = Stage.Running;
    call.context = new Call(this.peer);
    Call.scopeOf(call.context).runInAsyncScope(this.invoke, this, call, handler, argument);
  }

  private invoke(call: Incoming, handler: Handler, argument: unknown): void {
    try {
      const result = handler(argument, call.context);
      if (typeof (result as PromiseLike<unknown> | undefined)?.then === 'function') this.await(call, result);
      else this.succeed(call, result);
    } catch (error) {
      this.fail(call, failureOf(error));
    }
  }

  private await(call: Incoming, result: unknown): void {
    Promise.resolve(result).then(
      (value) => this.succeed(call, value),
      (error) => this.fail(call, failureOf(error)),
    );
  }

  private succeed(call: Incoming, result: unknown): void {
    if (call.cancelled) return this.fail(call, CANCELLED);
    const encoding = encodingOf(result);
    let body;
    try {
      body = encode(encoding, result);
    } catch (error) {
      return this.fail(call, failureOf(error));
    }
    const excess = this.excessOf(body.length);
    if (excess === undefined) this.answer(call, encoding, body);
    else this.fail(call, { kind: 'limit', message: excess.message, limit: excess.limit });
  }

  private excessOf(length: number): RdmaError | undefined {
    const { maxMessageBytes } = this.peerAllowance;
    const { maxUnsentBytes } = this.settings;
    if (length > maxMessageBytes) {
      return limitError(`The call ran, but its result of ${length} bytes`, 'maxMessageBytes', maxMessageBytes);
    }
    if (length <= Limit.Piece || this.unsentBytes + length <= maxUnsentBytes) return undefined;
    return limitError('The call ran, but its result', "the peer's maxUnsentBytes", maxUnsentBytes);
  }

  private fail(call: Incoming, failure: Failure): void {
    call.onOutcome?.(new Error(failure.message));
    this.answer(call, Encoding.Failure, encode(Encoding.Json, failure));
  }

  private answer(call: Incoming, encoding: Encoding, body: Uint8Array): void {
    if (this.ended) return;
    call.stage = Stage.Answered;
    call.onOutcome?.();
    if (this.writer.writeNow(Frame.Result, call.slot, encoding, NO_BYTES, body)) this.free(call);
    else this.enqueue(call, encoding, encoding === Encoding.Bytes ? Buffer.from(body) : body);
  }

  private enqueue(call: Incoming, encoding: Encoding, body: Uint8Array): void {
    this.unsentBytes += body.length;
    const onWritten = (): void => {
      this.unsentBytes -= body.length;
      this.free(call);
      // A handler must not run in the middle of a write.
      if (this.waiting.size > 0) nextTick(this.startWaiting);
    };
    this.writer.enqueue({ type: Frame.Result, slot: call.slot, encoding, name: NO_BYTES, body, written: 0, onWritten });
  }

  private free({ slot, largeBytes }: Incoming): void {
    this.slots[slot] = undefined;
    this.largeBytes -= largeBytes;
    this.count--;
  }
}
