import { Deadline, markHandled, Queue, type QueueItem, type RdmaError } from '../../support';
import {
  type Allowance,
  Encoding,
  Frame,
  Limit,
  limitError,
  type Outbox,
  protocolError,
  type WaitOptions,
} from '../protocol';
import type { Recipient } from './message-reader';
import type { Message, MessageWriter } from './message-writer';
import { callChannel, observe } from './observing';
import { decode, errorOf } from './values';

let resolveNew: (value: unknown) => void;
let rejectNew: (error: Error) => void;

/** One executor for all promises spares a closure for each. */
function capture(resolve: typeof resolveNew, reject: typeof rejectNew): void {
  resolveNew = resolve;
  rejectNew = reject;
}

class Outgoing implements QueueItem {
  queue: object | undefined = undefined;
  ahead: this | undefined = undefined;
  behind: this | undefined = undefined;
  readonly promise = new Promise(capture);
  resolve = resolveNew;
  reject = rejectNew;
  slot = -1;
  /** Kept while it waits for a slot. */
  body: Uint8Array | undefined = undefined;
  /** Set while it waits for room in the stream. */
  message: Message | undefined = undefined;
  deadline: Deadline | undefined = undefined;

  constructor(
    readonly name: Buffer,
    readonly encoding: Encoding,
    /** Its length if it is large, and otherwise 0. */
    readonly largeBytes: number,
  ) {}

  /** A server that is closing ends a call no differently than one that has closed. */
  rejectWith(failure: RdmaError): void {
    if (failure.code === 'ERR_RDMA_CLOSED') markHandled(this.promise);
    this.reject(failure);
  }

  reportTo(onOutcome: (error?: Error) => void): void {
    const { resolve, reject } = this;
    this.resolve = (value) => {
      onOutcome();
      resolve(value);
    };
    this.reject = (error) => {
      onOutcome(error);
      reject(error);
    };
  }
}

/** This side's calls to the peer. */
export class Caller implements Recipient {
  /** How many have a slot. An abandoned call keeps its own until the peer has answered. */
  private running = 0;
  private largeBytes = 0;
  private readonly slots: (Outgoing | undefined)[] = [];
  private readonly freeSlots: number[] = [];
  private readonly small = new Queue<Outgoing>();
  private readonly large = new Queue<Outgoing>();

  constructor(
    private readonly outbox: Outbox,
    private readonly writer: MessageWriter,
    private readonly allowance: Allowance,
    private readonly peer: unknown,
  ) {}

  get count(): number {
    return this.running + this.small.size + this.large.size;
  }

  call(name: Buffer, encoding: Encoding, body: Uint8Array, options: WaitOptions | undefined): Promise<unknown> {
    const { maxMessageBytes } = this.allowance;
    const { length } = body;
    if (length > maxMessageBytes) {
      throw limitError(`An argument of ${length} bytes`, "the peer's maxMessageBytes", maxMessageBytes);
    }
    const call = new Outgoing(name, encoding, length > Limit.Piece ? length : 0);
    if (callChannel.hasSubscribers) call.reportTo(observe(this.peer, name.toString(), 'outgoing'));
    if (options !== undefined) call.deadline = new Deadline(options, 'The call', (why) => this.abandon(call, why));
    const queue = call.largeBytes > 0 ? this.large : this.small;
    if (queue.size === 0 && this.fits(call)) {
      this.start(call, body, encoding === Encoding.Bytes);
    } else {
      call.body = encoding === Encoding.Bytes ? Buffer.from(body) : body;
      queue.add(call);
    }
    return call.promise;
  }

  expect(slot: number): void {
    const call = this.slots[slot];
    if (call === undefined || call.message !== undefined) throw protocolError('it answered a call that was not made');
  }

  deliver(slot: number, _: string, encoding: Encoding, bytes: Buffer, start: number, end: number): void {
    const call = this.slots[slot];
    if (call === undefined || call.message !== undefined) throw protocolError('it answered a call twice');
    const value = decode(encoding, bytes, start, end);
    if (encoding === Encoding.Failure) call.rejectWith(errorOf(value, call.name));
    else call.resolve(value);
    call.deadline?.cancel();
    this.free(call);
  }

  end(reason: Error): void {
    const calls = [...this.slots.splice(0), ...this.small.takeAll(), ...this.large.takeAll()];
    this.running = 0;
    for (const call of calls) {
      if (call === undefined) continue;
      call.deadline?.cancel();
      markHandled(call.promise);
      call.reject(reason);
    }
  }

  private fits({ largeBytes }: Outgoing): boolean {
    const { maxCalls, maxMessageBytes } = this.allowance;
    return this.running < maxCalls && this.largeBytes + largeBytes <= maxMessageBytes;
  }

  /** A `borrowed` body is the user's, who may change it as soon as `call` has returned. */
  private start(call: Outgoing, body: Uint8Array, borrowed: boolean): void {
    const { name, encoding } = call;
    const slot = this.freeSlots.pop() ?? this.running;
    call.slot = slot;
    this.slots[slot] = call;
    this.running++;
    this.largeBytes += call.largeBytes;
    if (!this.writer.writeNow(Frame.Call, slot, encoding, name, body)) {
      this.enqueue(call, borrowed ? Buffer.from(body) : body);
    }
  }

  private enqueue(call: Outgoing, body: Uint8Array): void {
    const { slot, name, encoding } = call;
    const onWritten = (): void => (call.message = undefined);
    call.message = { type: Frame.Call, slot, encoding, name, body, written: 0, onWritten };
    this.writer.enqueue(call.message);
  }

  private free(call: Outgoing): void {
    this.slots[call.slot] = undefined;
    this.freeSlots.push(call.slot);
    this.running--;
    this.largeBytes -= call.largeBytes;
    if (this.large.size > 0) this.startWaiting(this.large);
    if (this.small.size > 0) this.startWaiting(this.small);
  }

  private startWaiting(queue: Queue<Outgoing>): void {
    while (queue.first !== undefined && this.fits(queue.first)) {
      const call = queue.take() as Outgoing;
      this.start(call, call.body as Uint8Array, false);
      call.body = undefined;
    }
  }

  private abandon(call: Outgoing, error: Error): void {
    const { message } = call;
    call.deadline?.cancel();
    call.reject(error);
    if (this.small.remove(call)) return;
    if (this.large.remove(call)) return this.startWaiting(this.large);
    call.message = undefined;
    if (message !== undefined) this.writer.withdraw(message);
    if (message?.written === 0) this.free(call);
    else this.outbox.send(Frame.Cancel, call.slot);
  }
}
