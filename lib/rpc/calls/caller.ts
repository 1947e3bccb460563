import { limitError, nextTick, now, Queue, type RdmaError } from '../../support';
import { type Fetcher, type FirstFrame, Gathering, Inflow, ItemPump, type MessageWriter, Outflow } from '../messages';
import {
  type Allowance,
  CallFlag,
  CancelReason,
  encodeNumbers,
  Frame,
  Limit,
  type Outbox,
  protocolError,
  ResultFlag,
} from '../protocol';
import { type Payload, ValueLimitError } from '../values';
import { closingError, errorOf, notRunCopyOf } from './failures';
import { depthOfCallTo } from './nesting';
import { callChannel, observe } from './observing';
import { CALL_BYTES, type Input, type Outgoing } from './outgoing';
import { prefixOf } from './prefix';

/** The calls of one depth. They leave in order, and only one is in the flow at a time. */
class Line {
  readonly waiting = new Queue<Outgoing>();
  readonly flow = new Outflow(Limit.Window);
  /** How many have a slot. */
  running = 0;

  constructor(readonly depth: number) {}
}

/** This side's calls to the peer. Its methods that take frames throw if the peer broke a rule. */
export class Caller {
  /** The server has said that it takes no new calls. */
  private isDraining = false;
  /** How many results have come whole. */
  resultsTaken = 0;
  /** How many have a slot. An abandoned call keeps its own until the peer has answered. */
  private running = 0;
  private readonly slots: (Outgoing | undefined)[] = [];
  private readonly freeSlots: number[] = [];
  /** By depth, up to the deepest so far. */
  private readonly lines: Line[] = [];

  constructor(
    private readonly outbox: Outbox,
    private readonly writer: MessageWriter,
    private readonly fetcher: Fetcher,
    private readonly allowance: Allowance,
    private readonly peer: unknown,
  ) {}

  get count(): number {
    return this.lines.reduce((sum, { waiting }) => sum + waiting.size, this.running);
  }

  /** What the calls hold that wait for their turn. */
  get waitingBytes(): number {
    let bytes = 0;
    for (const { waiting } of this.lines) {
      for (let call = waiting.first; call !== undefined; call = call.behind)
        bytes += CALL_BYTES + (call.kept?.length ?? 0);
    }
    return bytes;
  }

  /** The payload is written or kept before this returns. */
  submit(call: Outgoing, payload: Payload): void {
    const { maxMessageBytes } = this.allowance;
    if (callChannel.hasSubscribers) call.reportTo(observe(this.peer, call.name.text, 'outgoing'));
    if (payload.length > maxMessageBytes)
      return call.abandon(new ValueLimitError('argument', "the receiver's maxMessageBytes", maxMessageBytes));
    call.depth = depthOfCallTo(this.peer, call.parent);
    if (call.depth > Limit.Depth)
      return call.abandon(limitError('Another call within a handler', 'the depth to which calls nest', Limit.Depth));
    // A nested call is part of one that is under way, which the server lets finish.
    if (this.isDraining && call.depth === 0) return call.failWithPeer(closingError());
    const line = this.lines[call.depth] ?? this.addLines(call.depth);
    if (line.waiting.size === 0 && this.canStart(line)) return this.start(call, line, payload);
    call.keep(payload);
    line.waiting.add(call);
  }

  /** Returns whether the call may have run. */
  cancel(call: Outgoing, error: unknown): boolean {
    const { message } = call;
    const timedOut = (error as RdmaError | undefined)?.code === 'ETIMEDOUT';
    call.message = undefined;
    if (message !== undefined) call.lettingGo = this.writer.withdraw(message);
    if (message?.hasBegun === false) this.free(call);
    else
      this.outbox.send(
        Frame.Cancel,
        call.slot,
        encodeNumbers(timedOut ? CancelReason.TimedOut : CancelReason.Cancelled),
      );
    if (message !== undefined) this.startWaiting();
    return message === undefined;
  }

  acceptResult(slot: number, first: FirstFrame): void {
    const call = this.answered(slot);
    const isFailure = (first.bytes[first.skip(1)] & ResultFlag.Failure) !== 0;
    if (!isFailure && call.items?.isInItem) throw protocolError('it ended a stream within an item');
    // A callee may put a failure in place of the result that it has begun.
    call.result?.abandon();
    if (first.isWhole) return this.finish(call, first.decode(), isFailure);
    const result: Gathering = new Gathering(first, undefined, this.fetcher, () =>
      this.finish(call, result.decode(), isFailure),
    );
    call.result = result;
  }

  acceptItem(slot: number, first: FirstFrame): void {
    const { items, result } = this.answered(slot);
    if (items === undefined || result !== undefined) throw protocolError('it sent an item outside a stream');
    items.begin(first, this.fetcher);
  }

  acceptMore(slot: number, bytes: Buffer, start: number, end: number): void {
    const { result, items } = this.answered(slot);
    if (result !== undefined) result.add(bytes, start, end);
    else if (items !== undefined) items.continue(bytes, start, end);
    else throw protocolError('it continued a message that had not begun');
  }

  acceptCallCredit(depth: number, bytes: number): void {
    const line = this.lines[depth];
    if (line === undefined) throw protocolError('it gave credit that was not spent');
    this.writer.grant(line.flow, bytes);
  }

  /** The first credit says that the handler has begun to read. */
  acceptInputCredit(slot: number, bytes: number): void {
    const call = this.answered(slot);
    const { input } = call;
    if (input === undefined) throw protocolError('it gave credit for an input that is not there');
    if (call.settled) return;
    this.writer.grant((input.pump ?? this.startInput(call, input)).flow, bytes);
  }

  /** The calls that have not left yet would only be refused. */
  beginDraining(): void {
    this.isDraining = true;
    for (const call of this.lines[0]?.waiting.takeAll() ?? []) call.failWithPeer(closingError());
  }

  /** With `noneRan`, the peer has said that it ran none of the calls that it has not answered. */
  end(reason: Error, noneRan: boolean): void {
    const notRun = noneRan ? closingError() : notRunCopyOf(reason);
    const calls = [...this.slots.splice(0), ...this.lines.flatMap(({ waiting }) => waiting.takeAll())];
    this.running = 0;
    for (const call of calls) {
      if (call === undefined) continue;
      const { message, caller } = call;
      if (message !== undefined) call.lettingGo = this.writer.withdraw(message);
      call.result?.abandon();
      call.message = call.caller = call.result = undefined;
      const mayHaveRun = caller !== undefined && message === undefined && !noneRan;
      call.failWithPeer(mayHaveRun ? reason : notRun);
    }
  }

  private addLines(depth: number): Line {
    while (this.lines.length <= depth) {
      const line = new Line(this.lines.length);
      line.flow.onReady = () => this.startWaiting();
      this.lines.push(line);
    }
    return this.lines[depth];
  }

  /**
   * Handlers that call back could take every slot on both sides, and each would wait for a call that cannot leave. So
   * each depth above 0 has a few slots to itself. The deepest calls then finish, and after them those above.
   */
  private canStart({ flow, depth, running }: Line): boolean {
    return flow.isReady && (this.running < this.allowance.maxCalls || (depth > 0 && running < Limit.ReservedSlots));
  }

  private start(call: Outgoing, line: Line, payload: Payload): void {
    const { writer } = this;
    const { items, endsAt } = call;
    const slot = this.freeSlots.pop() ?? this.running;
    const flags = (items === undefined ? 0 : CallFlag.WantsStream) | (call.input === undefined ? 0 : CallFlag.HasInput);
    const timeout = endsAt === undefined ? undefined : Math.max(Math.floor(endsAt - now()), 0);
    const prefix = prefixOf(call.name, flags, call.depth, timeout, call.metadata);
    this.slots[slot] = call;
    this.running++;
    line.running++;
    call.slot = slot;
    call.caller = this;
    items?.open(new Inflow(this.outbox, Frame.ItemCredit, slot));
    if (!writer.writeNow(line.flow, Frame.Call, slot, prefix, payload)) {
      call.message = writer.enqueue(line.flow, { type: Frame.Call, slot, prefix }, payload, (error) =>
        error === undefined ? (call.message = undefined) : call.abandon(error),
      );
    }
    if (call.resend === undefined) call.dropKept();
  }

  private startWaiting(): void {
    for (let depth = this.lines.length - 1; depth >= 0; depth--) {
      const line = this.lines[depth];
      while (line.waiting.size > 0 && this.canStart(line)) {
        const call = line.waiting.take() as Outgoing;
        this.start(call, line, call.kept as Payload);
      }
    }
  }

  private startInput(call: Outgoing, input: Input): ItemPump {
    const pump = new ItemPump(this.writer, input.source, Frame.Input, call.slot, 0);
    const sendEnd = (): void => {
      if (!call.settled) this.outbox.send(Frame.InputEnd, call.slot);
    };
    input.pump = pump;
    // The source's code runs in a tick, and not in the middle of a change.
    const run = (): unknown => pump.run(this.allowance).then(sendEnd, (error) => call.abandon(error));
    input.context.runInAsyncScope(nextTick, undefined, run);
    return pump;
  }

  /** The call that a frame from the callee is about. */
  private answered(slot: number): Outgoing {
    const call = this.slots[slot];
    if (call === undefined || call.message !== undefined) throw protocolError('it answered a call that was not made');
    return call;
  }

  private finish(call: Outgoing, value: unknown, isFailure: boolean): void {
    const error = isFailure ? (errorOf(value, call.name.text) as RdmaError) : undefined;
    this.resultsTaken++;
    this.free(call);
    if (error === undefined) call.succeed(value);
    else if (error.code === 'ERR_RDMA_CLOSED') call.failWithPeer(error);
    else call.fail(error);
    this.startWaiting();
  }

  private free(call: Outgoing): void {
    this.slots[call.slot] = call.caller = call.result = undefined;
    this.freeSlots.push(call.slot);
    this.running--;
    this.lines[call.depth].running--;
  }
}
