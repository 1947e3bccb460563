import type { DestinationOptions } from '../../cm';
import { Deferred, ignore, MAX_DURATION, putWord, wordAt } from '../../support';
import { type Run, runsOf, type Slice, SliceLimit, type Stoppable } from '../../transfer';
import { dial, type TcpLink, writeAll } from '../../transport';
import { Right } from '../../memory';
import { checkRange, encodeNumbers, Fields, greet, lostError, protocolError, Size } from '../protocol';
import type { LaneConnection, LaneContext } from './connection';
import { LinkPipe, type Pipe } from './pipes';

const enum Type {
  Read = 1,
  Write,
  Answer,
}

const HEADER_BYTES = 4;
const REQUEST_BYTES = Size.Number + 4;
const RANGE_BYTES = Size.Number + 4;
const MAX_BODY_BYTES = REQUEST_BYTES + SliceLimit.Blocks * RANGE_BYTES + SliceLimit.Bytes;
/** Twice what the peer may ask for, since it can ask again before this side hears that an answer has left. */
const MAX_OWED_ANSWERS = 2 * SliceLimit.InFlight;
const MAX_OWED_BYTES = 2 * SliceLimit.Window * SliceLimit.Bytes;

function messageOf(type: Type, bodyBytes: number): Buffer {
  const message = Buffer.allocUnsafe(HEADER_BYTES + bodyBytes);
  putWord(message, 0, (type << 24) | bodyBytes);
  return message;
}

/** A lane over TCP. It does what a device does for a queue pair: it copies, and it checks the peer's requests. */
export class TcpLane implements LaneConnection {
  onLost: LaneConnection['onLost'] = ignore;
  broken = false;
  readonly readsLate = false;
  readonly needsConfirming = false;
  readonly hasUnposted = false;
  readonly waitingSlices = 0;
  readonly maxSliceBytes = 0;
  readonly scratch = undefined;
  private readonly asked: { slice: Slice; runs: Run[]; done: Deferred }[] = [];
  private readonly header = Buffer.alloc(HEADER_BYTES);
  /** The header or the body that is arriving. */
  private incoming: Buffer = this.header;
  private filled = 0;
  /** Keeps the answers in order while a file is read. */
  private answering: Promise<unknown> = Promise.resolve();
  private owedAnswers = 0;
  private owedBytes = 0;

  constructor(
    private readonly pipe: Pipe,
    private readonly context: LaneContext,
  ) {
    pipe.onBytes = (bytes) => this.receive(bytes);
    pipe.onEnd = (error) => this.fail(error);
  }

  static async dial(destination: DestinationOptions, opening: Buffer, context: LaneContext): Promise<TcpLane> {
    // The signal has the time limit.
    const { link } = await dial('tcp', { destination, timeout: MAX_DURATION, signal: context.signal });
    await greet(link, opening, context.signal);
    return new TcpLane(new LinkPipe(link as TcpLink), context);
  }

  static async accept(link: TcpLink, welcome: Buffer, context: LaneContext): Promise<TcpLane> {
    await writeAll(link, welcome);
    return new TcpLane(new LinkPipe(link), context);
  }

  async begin(): Promise<void> {}

  /** The peer answers a write only once it has copied it. */
  async confirm(): Promise<void> {}

  async move(slice: Slice, _: unknown, transfer: Stoppable): Promise<void> {
    const { writes, backing, lease, bytes } = slice;
    const runs = runsOf(slice);
    const listBytes = REQUEST_BYTES + runs.length * RANGE_BYTES;
    const request = messageOf(writes ? Type.Write : Type.Read, listBytes + (writes ? bytes : 0));
    let at = HEADER_BYTES;
    const put = (number: number, word: number): void => {
      at = request.writeUInt32BE(word, at + encodeNumbers(number).copy(request, at));
    };
    put(lease, runs.length);
    for (const { remote, length } of runs) put(remote, length);
    const reading = writes ? backing.gather(runs, request.subarray(at)) : undefined;
    if (reading !== undefined) await transfer.unlessStopped(reading);
    if (this.broken) throw lostError('The lane was closed.');
    const done = new Deferred();
    this.asked.push({ slice, runs, done });
    this.pipe.send(request, ignore);
    return done.promise;
  }

  close(reason: Error = lostError('The lane was closed.')): void {
    this.broken = true;
    this.pipe.close();
    for (const { done } of this.asked.splice(0)) done.reject(reason);
  }

  private fail(error: Error): void {
    if (this.broken) return;
    this.close(error);
    this.onLost(error);
  }

  private receive(bytes: Buffer): void {
    const { header } = this;
    try {
      for (let at = 0; !this.broken;) {
        const { incoming } = this;
        const copied = bytes.copy(incoming, this.filled, at);
        at += copied;
        this.filled += copied;
        if (this.filled < incoming.length) break;
        this.filled = 0;
        if (incoming === header) {
          this.incoming = Buffer.allocUnsafe(
            checkRange('slice length', wordAt(header, 0) & 0xff_ffff, 0, MAX_BODY_BYTES),
          );
        } else {
          this.incoming = header;
          if (checkRange('slice type', header[0], Type.Read, Type.Answer) === Type.Answer) this.takeAnswer(incoming);
          else this.serve(header[0] === Type.Write, new Fields(incoming));
        }
      }
    } catch (error) {
      this.fail(error as Error);
    }
  }

  private takeAnswer(body: Buffer): void {
    if (this.asked.length === 0) throw protocolError('it answered a slice that nobody asked for');
    const [{ slice, runs, done }] = this.asked;
    const expected = slice.writes ? 0 : slice.bytes;
    checkRange('answer length', body.length, expected, expected);
    this.asked.shift();
    try {
      if (!slice.writes) slice.backing.scatter(runs, body);
      done.resolve();
    } catch (error) {
      // The buffer has been detached, which is no fault of the lane's.
      done.reject(error as Error);
    }
  }

  private serve(writes: boolean, fields: Fields): void {
    const part = this.context.findLease(fields.number(), writes ? Right.Write : Right.Read);
    const ranges = Array.from({ length: checkRange('count of ranges', fields.word(), 1, SliceLimit.Blocks) }, () => ({
      start: fields.number(),
      length: fields.word(),
    }));
    const total = ranges.reduce((sum, { length }) => sum + length, 0);
    checkRange('slice length', total, 1, SliceLimit.Bytes);
    if (part === undefined || ranges.some(({ start, length }) => start + length > part.length)) {
      throw lostError('The peer asked for bytes that are not lent to it.');
    }
    const runs = ranges.map(({ start, length }) => ({ local: part.offset + start, remote: 0, length }));
    const bytes = writes ? 0 : total;
    this.owedAnswers = checkRange('count of slices under way', this.owedAnswers + 1, 0, MAX_OWED_ANSWERS);
    this.owedBytes = checkRange('count of bytes under way', this.owedBytes + bytes, 0, MAX_OWED_BYTES);
    const answer = messageOf(Type.Answer, bytes);
    if (writes) part.backing.scatter(runs, fields.bytes(total));
    const copying = writes ? undefined : part.backing.gather(runs, answer.subarray(HEADER_BYTES));
    const onSent = (): void => {
      this.owedAnswers--;
      this.owedBytes -= bytes;
    };
    this.answering = Promise.all([copying, this.answering]).then(
      () => this.broken || this.pipe.send(answer, onSent),
      (error) => this.fail(error),
    );
  }
}
