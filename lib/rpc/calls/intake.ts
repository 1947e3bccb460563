import { nextTick, type Origin, Queue } from '../../support';
import { type Budget, type Fetcher, type FirstFrame, Gathering, Inflow } from '../messages';
import { CallFlag, Frame, Limit, type Outbox, protocolError } from '../protocol';
import type { Incoming } from './incoming';
import { CALL_BYTES } from './outgoing';

export interface IntakeOwner {
  /** Whether the peer has left so many results untaken that none of its handlers may start. */
  readonly isBackedUp: boolean;
  /** Starts a handler. It is called in an async context that no user's code has run in. */
  run(call: Incoming, argument: unknown): void;
  fail(error: Error): void;
}

/** The calls of one depth, in the order in which they came. Only the first can be admitted, and only the last unfinished. */
interface Line {
  readonly waiting: Queue<Incoming>;
  readonly inflow: Inflow;
}

/** What a call counts against the budget. One with an input may have its first credit of that waiting, and a frame more. */
function weightOf({ flags }: Incoming, argumentBytes: number): number {
  return CALL_BYTES + argumentBytes + (flags & CallFlag.HasInput ? 2 * Limit.Piece : 0);
}

/** Takes in the peer's calls, and starts each when it is whole, there is room, and those before it have started. */
export class Intake {
  /** By depth. */
  private readonly lines: (Line | undefined)[] = [];
  private resumeIsDue = false;

  constructor(
    private readonly owner: IntakeOwner,
    private readonly outbox: Outbox,
    private readonly fetcher: Fetcher,
    private readonly budget: Budget,
    private readonly origin: Origin,
  ) {}

  /** The bytes that are set aside for arguments that have not all come. */
  get arrivingBytes(): number {
    const firsts = this.lines.map((line) => line?.waiting.first?.argument);
    return firsts.reduce((sum, argument) => sum + (argument?.isAdmitted ? argument.bytes : 0), 0);
  }

  /** It throws if the peer broke a rule. */
  begin(call: Incoming, first: FirstFrame): void {
    const line = this.lines[call.depth] ?? this.addLine(call.depth);
    const weight = weightOf(call, first.length);
    line.inflow.receive(first.cost);
    if (
      line.waiting.size === 0 &&
      first.isWhole &&
      !this.owner.isBackedUp &&
      this.budget.tryAdmit(weight, call.depth)
    ) {
      const { cost } = first;
      call.admittedBytes = weight;
      const argument = first.decode();
      line.inflow.release(cost);
      return this.owner.run(call, argument);
    }
    if (line.waiting.last?.argument?.isWhole === false) throw protocolError('it began a call within another');
    call.argument = new Gathering(first, line.inflow, this.fetcher, () => this.advance(line));
    line.waiting.add(call);
    this.advance(line);
  }

  /** Forgets a call that has not started. */
  drop(call: Incoming): void {
    const argument = call.argument as Gathering;
    call.argument = undefined;
    this.lines[call.depth]?.waiting.remove(call);
    argument.abandon();
    argument.releaseCredit();
    if (argument.isAdmitted) this.budget.release(argument.bytes, call.depth);
    else this.budget.stopWaiting(argument);
    this.resumeSoon();
  }

  /** In a tick, since a handler must not run in the middle of a change. */
  resumeSoon(): void {
    if (this.resumeIsDue) return;
    this.resumeIsDue = true;
    nextTick(this.resume);
  }

  private readonly resume = (): void => {
    this.resumeIsDue = false;
    try {
      this.origin.run(() => this.lines.toReversed().forEach((line) => line && this.advance(line)));
    } catch (error) {
      this.owner.fail(error as Error);
    }
  };

  private addLine(depth: number): Line {
    const line = { waiting: new Queue<Incoming>(), inflow: new Inflow(this.outbox, Frame.CallCredit, depth) };
    this.lines[depth] = line;
    return line;
  }

  private advance({ waiting }: Line): void {
    while (waiting.first !== undefined) {
      const call = waiting.first;
      const argument = call.argument as Gathering;
      if (!this.owner.isBackedUp)
        argument.admitWithin(this.budget, weightOf(call, argument.length), call.depth, this.resume);
      if (!argument.isAdmitted || !argument.isWhole) return;
      const value = argument.decode();
      waiting.take();
      call.argument = undefined;
      call.admittedBytes = argument.bytes;
      this.owner.run(call, value);
    }
  }
}
