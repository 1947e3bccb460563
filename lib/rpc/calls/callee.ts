import {
  abortError,
  createContext,
  ignore,
  isTraced,
  type Origin,
  socketError,
  stateError,
  trace,
  tracing,
} from '../../support';
import {
  type Budget,
  closeSource,
  type Fetcher,
  type FirstFrame,
  Inflow,
  isAsyncIterable,
  ItemPump,
  ItemQueue,
  type Message,
  type MessageWriter,
  Outflow,
} from '../messages';
import {
  type Allowance,
  type Barrier,
  CallFlag,
  CancelReason,
  checkRange,
  Feature,
  Frame,
  Limit,
  type Outbox,
  protocolError,
  ResultFlag,
} from '../protocol';
import { encode, type Payload } from '../values';
import { Acknowledgements } from './acknowledgements';
import {
  CANCELLED,
  CLOSING,
  encodeFailure,
  encodingFailureOf,
  type Failure,
  failureOf,
  NO_METHOD,
  wrongWay,
} from './failures';
import { Call, Incoming, type IncomingOwner, Stage } from './incoming';
import { Intake, type IntakeOwner } from './intake';
import { parents } from './nesting';
import { callChannel, observe } from './observing';
import { PrefixReader } from './prefix';

/** So many large results take turns at once. With more, each would hold its memory for longer. */
const LARGE_RESULT_FLOWS = 4;
const SUCCESS = Uint8Array.of(0);
const FAILURE = Uint8Array.of(ResultFlag.Failure);

export type Handler = (argument: unknown, call: unknown) => unknown;

export interface CalleeSettings extends Allowance {
  methods: Map<string, Handler>;
  maxUnsentBytes: number;
  budget: Budget;
  /** The async context of `listen` or `connect`. */
  origin: Origin;
}

/** What a callee needs of its session. */
export interface CalleeSession {
  readonly settings: CalleeSettings;
  readonly terms: { peer: Allowance };
  /** What handlers get. */
  readonly peer: unknown;
  readonly outbox: Outbox;
  readonly barrier: Barrier;
  readonly writer: MessageWriter;
  readonly fetcher: Fetcher;
  fail(error: Error): void;
}

/** The peer's calls to this side. Its methods that take frames throw if the peer broke a rule. */
export class Callee implements IncomingOwner, IntakeOwner {
  /** How many have come and have not had all of their results written. */
  count = 0;
  /** Whether new calls are turned away. Those that have begun to arrive are not new. */
  isClosing = false;
  resultsWritten = 0;
  readonly peer: unknown;
  private ended = false;
  /** The payloads of the results that wait to be written. */
  private unsentBytes = 0;
  /** Each slot's latest call, which may be over. */
  private readonly slots: (Incoming | undefined)[] = [];
  private readonly refused = new WeakSet<Incoming>();
  private readonly smallResults = new Outflow(Infinity);
  private largeResults: Outflow[] | undefined = undefined;
  private readonly prefixes = new PrefixReader();
  private readonly intake: Intake;
  private readonly acknowledgements: Acknowledgements;
  private readonly settings: CalleeSettings;
  private readonly writer: MessageWriter;
  private readonly peerAllowance: Allowance;

  constructor(private readonly session: CalleeSession) {
    const { settings } = session;
    this.peer = session.peer;
    this.settings = settings;
    this.writer = session.writer;
    this.peerAllowance = session.terms.peer;
    this.intake = new Intake(this, session.outbox, session.fetcher, settings.budget, settings.origin);
    this.acknowledgements = new Acknowledgements(session.barrier);
  }

  get isBackedUp(): boolean {
    return this.unsentBytes >= this.settings.maxUnsentBytes;
  }

  /** The bytes that are set aside for what the peer has begun to send. */
  get arrivingBytes(): number {
    return this.slots.reduce((sum, call) => sum + (call?.input?.arrivingBytes ?? 0), this.intake.arrivingBytes);
  }

  acceptCall(slot: number, first: FirstFrame): void {
    checkRange('slot', slot, 0, this.settings.maxCalls + Limit.Depth * Limit.ReservedSlots - 1);
    const earlier = this.slots[slot];
    if (earlier !== undefined && earlier.stage < Stage.Answered)
      throw protocolError('it used the slot of a call that is under way');
    if (earlier !== undefined) this.acknowledgements.finish(earlier);
    const call = new Incoming(this, slot, this.prefixes.read(first));
    // Only a peer that has methods has handlers to make calls within.
    if (call.depth > 0 && !this.canCallBack) throw protocolError('it nested a call, although it has no methods');
    this.slots[slot] = call;
    this.count++;
    if (callChannel.hasSubscribers) call.onOutcome = observe(this.peer, call.name, 'incoming');
    if (this.isClosing && call.depth === 0) this.refused.add(call);
    this.intake.begin(call, first);
  }

  acceptMore(slot: number, bytes: Buffer, start: number, end: number): void {
    const call = this.slots[slot];
    if (call?.argument !== undefined) call.argument.add(bytes, start, end);
    else this.inputOf(slot).continue(bytes, start, end);
  }

  acceptInput(slot: number, first: FirstFrame): void {
    this.inputOf(slot).begin(first, this.session.fetcher);
  }

  acceptInputEnd(slot: number): void {
    const input = this.inputOf(slot);
    if (input.isInItem) throw protocolError('it ended an input within an item');
    input.end();
  }

  acceptItemCredit(slot: number, bytes: number): void {
    const pump = this.slots[slot]?.pump;
    if (pump !== undefined) this.writer.grant(pump.flow, bytes);
  }

  acceptCancel(slot: number, why: number): void {
    const call = this.slots[slot];
    if (call === undefined || call.reason !== undefined) return;
    const timedOut = why === CancelReason.TimedOut;
    const { stage, message } = call;
    call.abort(
      timedOut ? socketError('ETIMEDOUT', "The caller's timeout is up.") : abortError({ reason: CANCELLED.message }),
    );
    if (this.ended || stage === Stage.Running) return;
    if (stage >= Stage.Answered) return this.acknowledgements.finish(call);
    if (message === undefined) this.intake.drop(call);
    else this.withdraw(call, message);
    this.refuse(call, CANCELLED);
  }

  /** No Sync that is answered from now on acknowledges anything. */
  stopAcknowledging(): void {
    this.ended = true;
    this.acknowledgements.end();
  }

  /** The peer is known to have had the first `resultsTaken` results. The other calls' handlers hear of the loss. */
  end(reason: Error, resultsTaken: number): void {
    const calls = this.slots.splice(0).filter((call) => call !== undefined);
    this.count = 0;
    for (const call of calls) {
      if (call.stage === Stage.Waiting && call.argument !== undefined) this.intake.drop(call);
      if (call.message !== undefined) this.withdraw(call, call.message);
      // What a handler holds after its peer has gone is its own to bound.
      this.releaseBudget(call);
    }
    for (const call of calls) {
      const wasTaken = call.stage === Stage.Answered && call.resultNumber <= resultsTaken;
      this.report(call, reason);
      if (!wasTaken) call.abort(reason);
      if (call.stage !== Stage.Running) call.finish();
    }
  }

  run(call: Incoming, argument: unknown): void {
    const handler = this.settings.methods.get(call.name);
    if (this.isClosing && this.refused.has(call)) return this.refuse(call, CLOSING);
    if (handler === undefined) return this.refuse(call, NO_METHOD);
    call.stage = Stage.Running;
    call.context = createContext();
    if (call.flags & CallFlag.HasInput) this.openInput(call);
    const isPlain = !this.canCallBack && !isTraced(tracing.handle);
    call.context.runInAsyncScope(isPlain ? this.invoke : this.invokeFollowed, this, call, handler, argument);
  }

  awaitAcknowledgement(call: Incoming): void {
    this.acknowledgements.await(call);
  }

  fail(error: Error): void {
    this.session.fail(error);
  }

  private get canCallBack(): boolean {
    return (this.peerAllowance.features & Feature.HasMethods) !== 0;
  }

  /** An input's frames can cross its call's result, and its queue then ignores them. */
  private inputOf(slot: number): ItemQueue {
    const input = this.slots[slot]?.input;
    if (input === undefined) throw protocolError('it continued a message that had not begun');
    return input;
  }

  /** An input has no credit until its handler reads, and a whole window only once it is busy and there is room for that. */
  private openInput(call: Incoming): void {
    const { budget } = this.settings;
    const inflow = new Inflow(this.session.outbox, Frame.InputCredit, call.slot, 0);
    call.input = new ItemQueue();
    call.input.open(inflow, { budget, depth: call.depth + 1 });
    call.input.onFirstRead = () => inflow.widenTo(Limit.Piece);
    inflow.onBusy = () => {
      if (call.admittedBytes === 0 || !budget.tryAdd(Limit.Window)) return;
      call.admittedBytes += Limit.Window;
      inflow.onBusy = ignore;
      inflow.widenTo(Limit.Window);
    };
  }

  /** Lets the calls that it makes know of it, and the tracing channel. */
  private invokeFollowed(call: Incoming, handler: Handler, argument: unknown): void {
    const invoke = (): void => {
      // Its signal and its `finally` then run in what was entered here too.
      call.context = createContext();
      this.invoke(call, handler, argument);
    };
    const nest = this.canCallBack ? (): void => parents.run(call, invoke) : invoke;
    if (!isTraced(tracing.handle)) return nest();
    const { peer, name, wantsStream: stream, metadata, onOutcome: earlier } = call;
    trace(tracing.handle, { peer, name, stream, metadata }, (onOutcome) => {
      call.onOutcome = (error, result) => {
        earlier?.(error, result);
        onOutcome(error, result);
      };
      nest();
    });
  }

  private invoke(call: Incoming, handler: Handler, argument: unknown): void {
    let result;
    try {
      result = handler(argument, new Call(call));
      if (typeof (result as PromiseLike<unknown> | undefined)?.then === 'function') return this.await(call, result);
    } catch (error) {
      return this.refuse(call, failureOf(error), error);
    }
    this.succeed(call, result);
  }

  private await(call: Incoming, result: unknown): void {
    Promise.resolve(result).then(
      (value) => this.succeed(call, value),
      (error) => this.refuse(call, failureOf(error), error),
    );
  }

  /** It never throws. */
  private succeed(call: Incoming, result: unknown): void {
    try {
      const source = typeof result === 'object' && isAsyncIterable(result) ? result : undefined;
      const isUnwanted = call.reason !== undefined || call.wantsStream !== (source !== undefined);
      if (isUnwanted && source !== undefined) void closeSource(source);
      if (call.reason !== undefined) return this.refuse(call, CANCELLED);
      if (isUnwanted) return this.loseResult(call, wrongWay(source !== undefined));
      if (source !== undefined) return this.sendItems(call, source);
      this.answer(call, SUCCESS, encode('result', result, this.peerAllowance));
      this.report(call, undefined, result);
    } catch (error) {
      this.loseResult(call, encodingFailureOf(error));
    }
  }

  private sendItems(call: Incoming, source: AsyncIterable<unknown>): void {
    call.pump = new ItemPump(this.writer, source, Frame.Item, call.slot, Limit.Window);
    const onEnd = (): void => {
      if (call.reason !== undefined) return this.refuse(call, CANCELLED);
      this.answer(call, SUCCESS, encode('result', undefined, this.peerAllowance));
      this.report(call, undefined);
    };
    call.pump.run(this.peerAllowance).then(onEnd, (error) => this.refuse(call, encodingFailureOf(error), error));
  }

  /** The handler has returned something that its caller will not get, such as a token, so its signal fires. */
  private loseResult(call: Incoming, failure: Failure): void {
    call.abort(abortError({ reason: failure.message }));
    this.refuse(call, failure);
  }

  /** Answers with a failure. `thrown` is what observers get. */
  private refuse(call: Incoming, failure: Failure, thrown?: unknown): void {
    this.answer(call, FAILURE, encodeFailure(failure, this.peerAllowance));
    if (call.onOutcome !== undefined) this.report(call, thrown ?? new Error(failure.message));
  }

  private report(call: Incoming, error: unknown, result?: unknown): void {
    const { onOutcome } = call;
    call.onOutcome = undefined;
    onOutcome?.(error, result);
  }

  private answer(call: Incoming, prefix: Uint8Array, payload: Payload): void {
    const { writer } = this;
    const { slot } = call;
    call.pump = undefined;
    call.input?.end({ thrown: stateError('The call has been answered, so no more of its input comes.') });
    this.releaseBudget(call);
    if (this.ended) return call.finish();
    if (writer.writeNow(this.smallResults, Frame.Result, slot, prefix, payload)) return this.onWritten(call);
    const { length } = payload;
    call.stage = Stage.Answering;
    this.unsentBytes += length;
    call.message = writer.enqueue(this.flowFor(length), { type: Frame.Result, slot, prefix }, payload, (error) => {
      if (error !== undefined) return this.replaceResult(call, error);
      this.countAsSent(length);
      this.onWritten(call);
    });
  }

  private flowFor(length: number): Outflow {
    if (length <= Limit.Piece) return this.smallResults;
    this.largeResults ??= Array.from({ length: LARGE_RESULT_FLOWS }, () => new Outflow(Infinity));
    return this.largeResults.reduce((best, flow) => (flow.bytes < best.bytes ? flow : best));
  }

  /** For a result that has a slice of a Memory which has closed, or of a file which has shrunk. */
  private replaceResult(call: Incoming, error: Error): void {
    this.withdraw(call, call.message as Message);
    this.loseResult(call, failureOf(error));
  }

  private withdraw(call: Incoming, message: Message): void {
    call.message = undefined;
    const lettingGo = this.writer.withdraw(message);
    call.lettingGo ??= lettingGo;
    this.countAsSent(message.payload.length);
  }

  private countAsSent(length: number): void {
    if (this.isBackedUp) this.intake.resumeSoon();
    this.unsentBytes -= length;
  }

  private onWritten(call: Incoming): void {
    this.count--;
    this.resultsWritten++;
    call.stage = Stage.Answered;
    call.message = undefined;
    call.resultNumber = this.resultsWritten;
    if (call.reason !== undefined) call.finish();
    else if (call.isWatched) this.acknowledgements.await(call);
    else call.context = undefined;
  }

  private releaseBudget(call: Incoming): void {
    if (call.admittedBytes > 0) this.settings.budget.release(call.admittedBytes, call.depth);
    call.admittedBytes = 0;
  }
}
