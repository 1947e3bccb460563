import { EventEmitter } from 'node:events';
import {
  closedError,
  Deferred,
  diagnostics,
  flag,
  inspectAs,
  isTraced,
  knownOptions,
  markHandled,
  rejectAsHandled,
  type OnOutcome,
  type Origin,
  positiveDuration,
  Queue,
  trace,
  tracing,
  typeError,
} from '../../support';
import type { Transport } from '../../transport';
import {
  CALL_OPTIONS,
  type CallOptions,
  type Destination,
  notRunCopyOf,
  type Outgoing,
  startCall,
  startStream,
} from '../calls';
import { type Backing, MemorySlice, Right } from '../../memory';
import { encodeNumbers, Frame, leaseEndedError } from '../protocol';
import type { Session, Settings } from '../session';
import {
  type LocalBytes,
  type Plan,
  planTransfer,
  type ProgressOptions,
  type RangesOptions,
  type TransferOptions,
} from '../../transfer';
import { leaseOf, type Token } from '../transfers';
import { ANY_RECEIVER, type Payload } from '../values';
import { Lease, type LendOptions } from './lease';
import { type PeerStats, totalsOf, workloadOf } from './stats';
import type { CallArguments, CallName, ItemOf, ItemStream, ResultOf, StreamName, UnknownMethods } from './types';

/** What a method gets besides its argument. `Remote` is the caller's own methods, and `Item` what its input has. */
export interface Call<Remote = UnknownMethods, Item = unknown> {
  /** Who is calling. */
  readonly peer: Peer<Remote>;
  /**
   * Fires when the caller will not use the result, also after the method has returned. The `code` of its `reason` is
   * `ETIMEDOUT` for a timeout, `ABORT_ERR` for a cancel, and `ECONNRESET` or `ERR_RDMA_CLOSED` for a loss.
   */
  readonly signal: AbortSignal;
  /** Resolves once the caller has taken the result, or the signal has fired and the method has ended. */
  readonly finished: Promise<void>;
  /** What the caller gave as `metadata`. */
  readonly metadata: Readonly<Record<string, string>>;
  /** The items of the caller's `input`, if it gave one. It throws if they are cut short. */
  readonly input: AsyncIterableIterator<Item>;
  /** The milliseconds that are left of the caller's timeout, if it has one. */
  readonly remaining: () => number | undefined;
}

/** The events of a {@link Peer}. None needs a listener. */
export interface PeerEvents {
  /** Its server is closing. What is under way finishes, and new calls reject with `notRun`. */
  draining: [];
  /** With `reconnect`: its last rail has died, and its calls, transfers and leases have ended. */
  disconnect: [error: Error];
  /** With `reconnect`: a dial has failed, and it will try again. */
  reconnectError: [error: Error];
  /** With `reconnect`: it has connected again. */
  reconnect: [];
  /** It has ended for good, and so have its leases. There is an error unless one of the sides closed it. */
  close: [error: Error | undefined];
}

/** The other side, from `connect` or a server's `peer` event. Its methods never throw: a bad argument rejects. */
export class Peer<Remote = UnknownMethods> extends EventEmitter<PeerEvents> {
  /** What it sent in its handshake. */
  peerHandshake: Buffer = Buffer.alloc(0);
  /** Its address on the rail that was first to join. */
  remoteAddress = '';
  /** What the server's `handshake` gave to `identify`. */
  identity: unknown = undefined;
  // These are hidden at run time too, since loggers walk through an object's fields, and a session has a secret.
  #session!: Session;
  readonly #lifetime = new AbortController();
  /** The calls that wait for it to reconnect, and the leases. */
  readonly #waitingCalls = new Queue<Outgoing>();
  readonly #sleepers = new Set<() => void>();
  readonly #destination: { -readonly [Name in keyof Destination]: Destination[Name] };
  readonly #released = new Deferred();
  readonly #origin: Origin;

  static {
    inspectAs(this, (peer) => ({ remoteAddress: peer.remoteAddress, transport: peer.transport, closed: peer.closed }));
  }

  /** @internal */
  constructor({ origin, budget }: Settings, isClient: boolean) {
    super();
    this.#origin = origin;
    this.#destination = {
      optionNames: CALL_OPTIONS,
      budget,
      refusesPastBudget: isClient,
      receiver: ANY_RECEIVER,
      peer: this,
      submit: (call, payload) => this.submit(call, payload),
    };
    // A handshake often holds a password.
    Object.defineProperties(this, { peerHandshake: { enumerable: false }, identity: { enumerable: false } });
  }

  /**
   * The latest, which may have ended.
   * @internal
   */
  get session(): Session {
    return this.#session;
  }

  /**
   * Fires when it is closed, with the error that later calls get.
   * @internal
   */
  get lifetime(): AbortSignal {
    return this.#lifetime.signal;
  }

  /** Whether it has ended for good. */
  get closed(): boolean {
    return this.#lifetime.signal.aborted;
  }

  /** What carries it, or did last. */
  get transport(): Transport {
    return this.session.terms.transport;
  }

  /** Calls one of its methods, at most once. The argument is copied before this returns. */
  call<Name extends CallName<Remote>>(
    name: Name,
    ...rest: CallArguments<Remote[Name], CallOptions>
  ): Promise<ResultOf<Remote[Name]>>;
  call(name: string, argument?: unknown, options?: CallOptions): Promise<unknown> {
    return startCall(this.#destination, name, argument, options);
  }

  /** The same for a method that returns an async iterable. One that is cut short gives what arrived, and then throws. */
  stream<Name extends StreamName<Remote>>(
    name: Name,
    ...rest: CallArguments<Remote[Name], CallOptions>
  ): ItemStream<ItemOf<Remote[Name]>>;
  stream(name: string, argument?: unknown, options?: CallOptions): ItemStream<unknown> {
    return startStream(this.#destination, name, argument, options);
  }

  /** Opens exactly these bytes to this peer, until the lease ends. */
  lend(memory: MemorySlice, options: LendOptions): Promise<Lease> {
    const lending: Promise<Lease> = this.openLease(memory, options).catch((error: Error) => {
      if (error === this.session.reason || error === this.lifetime.reason) markHandled(lending);
      throw error;
    });
    return lending;
  }

  /** Fills `local`, or blocks of it, from a lease of the peer's. Once it has settled, `local` is left alone. */
  read(local: LocalBytes, token: Token, options?: TransferOptions): Promise<void>;
  /** The same for uneven pieces of several memories. */
  read(token: Token, options: RangesOptions): Promise<void>;
  read(first: unknown, second: unknown, options?: TransferOptions): Promise<void> {
    return this.transfer(false, first, second, options);
  }

  /** Writes `local`, or blocks of it, to a lease of the peer's. Once it has resolved, the bytes are there. */
  write(local: LocalBytes, token: Token, options?: TransferOptions): Promise<void>;
  /** The same for uneven pieces of several memories. */
  write(token: Token, options: RangesOptions): Promise<void>;
  write(first: unknown, second: unknown, options?: TransferOptions): Promise<void> {
    return this.transfer(true, first, second, options);
  }

  /** Gives a lease of the peer's back, which then ends as if it had been revoked. It resolves once the peer has heard. */
  async release(token: Token): Promise<void> {
    const id = leaseOf(token);
    const { ended, outbox, barrier, borrower } = this.session;
    if (ended) return;
    borrower.report();
    outbox.send(Frame.Release, 0, encodeNumbers(id));
    await new Promise<void>((resolve) => barrier.pass(resolve));
  }

  /** What is under way, what has moved, and the state of each rail. */
  stats(): PeerStats {
    const { session } = this;
    const workload = workloadOf(session);
    workload.outgoingCalls += this.#waitingCalls.size;
    return { ...workload, ...totalsOf(session), rails: session.rails.stats.map((rail) => ({ ...rail })) };
  }

  /** Ends it at once: calls and transfers under way reject. It resolves when its leases have ended. */
  close(): Promise<void> {
    this.finish(undefined);
    this.session.close();
    return this.#released.promise;
  }

  /** Starts to close it, for `using`. */
  [Symbol.dispose](): void {
    void this.close();
  }

  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  adopt(session: Session, peerHandshake: Buffer, remoteAddress: string): void {
    this.#session = session;
    this.peerHandshake = peerHandshake;
    this.remoteAddress = remoteAddress;
    this.#destination.receiver = session.terms.peer;
    session.onDraining = () => this.emitSoon('draining');
    for (const call of this.#waitingCalls.takeAll()) session.caller.submit(call, call.kept as Payload);
    diagnostics.peerConnect.publish({ peer: this, side: session.terms.isClient ? 'client' : 'server' });
    this.wakeSleepers();
  }

  /**
   * There will be no other session.
   * @internal
   */
  finish(error: Error | undefined, reason = error ?? closedError('peer')): void {
    if (this.closed) return;
    this.#lifetime.abort(reason);
    for (const call of this.#waitingCalls.takeAll()) call.failWithPeer(notRunCopyOf(reason));
    this.wakeSleepers();
    void this.session.released.promise.then(() => {
      this.#released.resolve();
      this.emitSoon('close', error);
    });
  }

  /** @internal */
  emitSoon<Name extends keyof PeerEvents>(name: Name, ...values: PeerEvents[Name]): void {
    this.#origin.emitSoon(this as EventEmitter, name, values);
  }

  private submit(call: Outgoing, payload: Payload): void {
    const { session } = this;
    if (!session.ended) return session.caller.submit(call, payload);
    if (this.closed) return call.failWithPeer(notRunCopyOf(this.lifetime.reason));
    call.keep(payload);
    this.#waitingCalls.add(call);
  }

  private check(backing: Backing, stores: boolean): void {
    backing.check(stores, this.transport === 'tcp');
  }

  private async openLease(memory: MemorySlice, options: LendOptions): Promise<Lease> {
    const part = MemorySlice.partOf('memory', memory);
    const { read, write, timeout } = knownOptions(options, ['read', 'write', 'timeout']);
    const rights = (flag('read', read) ? Right.Read : 0) | (flag('write', write) ? Right.Write : 0);
    if (rights === 0) throw typeError('options', '{ read: true }, { write: true } or both', options);
    if (timeout !== undefined) positiveDuration('timeout', timeout);
    if (part.length === 0) throw new RangeError('Expected the lent memory to be at least 1 byte long, but it is empty');
    while (this.session.ended) {
      this.lifetime.throwIfAborted();
      await new Promise<void>((resolve) => this.#sleepers.add(resolve));
    }
    this.check(part.backing, write === true);
    return new Lease(await this.session.lender.lend(part, rights, timeout));
  }

  private wakeSleepers(): void {
    for (const wake of this.#sleepers) wake();
    this.#sleepers.clear();
  }

  private transfer(
    writes: boolean,
    first: unknown,
    second: unknown,
    third: TransferOptions | undefined,
  ): Promise<void> {
    try {
      const { plan, options } = planTransfer(writes, first, second, third, leaseOf);
      if (!isTraced(tracing.transfer)) return this.startTransfer(plan, options, undefined);
      let transfer!: Promise<void>;
      trace(tracing.transfer, { peer: this, direction: plan.direction, bytes: plan.bytes }, (onOutcome) => {
        transfer = this.startTransfer(plan, options, onOutcome);
      });
      return transfer;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** It never throws. A subscriber of the trace may have closed the peer or the memory just now. */
  private startTransfer(plan: Plan, options: ProgressOptions, onOutcome: OnOutcome | undefined): Promise<void> {
    const { session } = this;
    try {
      for (const backing of plan.backings) this.check(backing, !plan.writes);
    } catch (error) {
      onOutcome?.(error);
      return Promise.reject(error);
    }
    if (session.ended) {
      const reason = this.closed ? this.lifetime.reason : leaseEndedError();
      onOutcome?.(reason);
      return rejectAsHandled(reason);
    }
    session.rails.noteActivity();
    return session.transfers.start(plan, options, onOutcome);
  }
}
