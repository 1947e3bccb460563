import { EventEmitter } from 'node:events';
import {
  closedError,
  Deadline,
  Deferred,
  diagnostics,
  flag,
  inspectAs,
  knownOptions,
  markHandled,
  now,
  type Origin,
  positiveDuration,
  typeError,
} from '../../support';
import type { Transport } from '../../transport';
import { encode, encodeName, encodingOf } from '../calls';
import { MemorySlice, type Part } from '../memory';
import { checkWaitOptions, type Encoding, leaseEndedError, Right, WAIT_OPTIONS, type WaitOptions } from '../protocol';
import type { RailStats, Session } from '../session';
import { Plan, type Token, TRANSFER_OPTIONS, type TransferOptions } from '../transfers';
import { Lease, type LendOptions } from './lease';
import type { ArgumentOf, ResultOf, UnknownMethods } from './types';

/** Whether the peer left just before a call or just after is chance, so neither may end the process. */
function rejectAsHandled(reason: Error): Promise<never> {
  const rejection = Promise.reject(reason);
  markHandled(rejection);
  return rejection;
}

/** What a method gets besides its argument. `Remote` is the caller's own methods, for calling back. */
export interface Call<Remote = UnknownMethods> {
  /** Who is calling. */
  readonly peer: Peer<Remote>;
  /** Fires when the caller has given up, or is lost. */
  readonly signal: AbortSignal;
}

/** The events of a {@link Peer}. None needs a listener. */
export interface PeerEvents {
  /** With `reconnect`: its last rail has died, and its calls, transfers and leases have ended. */
  disconnect: [error: Error];
  /** With `reconnect`: it has connected again. */
  reconnect: [];
  /** It has ended for good, and so have its leases. There is an error unless one of the sides closed it. */
  close: [error: Error | undefined];
}

/** A peer's `stats()`. They start afresh when it reconnects. */
export interface PeerStats {
  /** This side's calls that wait for their turn or their result. */
  outgoingCalls: number;
  /** The peer's calls that this side has not answered. */
  incomingCalls: number;
  /** This side's reads and writes that have not settled. */
  transfers: number;
  /** The leases to the peer that have not ended. */
  leases: number;
  /** The bytes that those cover. */
  lentBytes: number;
  /** In the order of the client's `hosts`. */
  rails: RailStats[];
}

/** The other side, from `connect` or a server's `peer` event. Its methods never throw: a bad argument rejects. */
export class Peer<Remote = UnknownMethods> extends EventEmitter<PeerEvents> {
  /** What it sent in its handshake. */
  peerHandshake: Buffer = Buffer.alloc(0);
  /** Its address on the rail that was first to join. */
  remoteAddress = '';
  // These are hidden at run time too, since loggers walk through an object's fields, and a session has a secret.
  #session!: Session;
  readonly #lifetime = new AbortController();
  /** What waits for it to reconnect. */
  readonly #sleepers = new Set<() => void>();
  readonly #released = new Deferred();
  readonly #origin: Origin;

  static {
    inspectAs(this, (peer) => ({ remoteAddress: peer.remoteAddress, transport: peer.transport, closed: peer.closed }));
  }

  /** @internal */
  constructor(origin: Origin) {
    super();
    this.#origin = origin;
    // A handshake often holds a password.
    Object.defineProperty(this, 'peerHandshake', { enumerable: false });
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

  /** Calls one of its methods, at most once. The argument is bytes or a JSON value, and is copied before this returns. */
  call<Name extends keyof Remote & string>(
    name: Name,
    ...rest: undefined extends ArgumentOf<Remote[Name]>
      ? [argument?: ArgumentOf<Remote[Name]>, options?: WaitOptions]
      : [argument: ArgumentOf<Remote[Name]>, options?: WaitOptions]
  ): Promise<ResultOf<Remote[Name]>>;
  call(name: string, argument?: unknown, options?: WaitOptions): Promise<unknown> {
    try {
      const nameBytes = encodeName(name);
      const encoding = encodingOf(argument);
      const body = encode(encoding, argument);
      const limit = options === undefined ? undefined : knownOptions(options, WAIT_OPTIONS);
      if (limit !== undefined) checkWaitOptions(limit);
      const { session } = this;
      if (!session.ended) return session.caller.call(nameBytes, encoding, body, limit);
      return this.callLater(nameBytes, encoding, Buffer.from(body), limit ?? {});
    } catch (error) {
      return Promise.reject(error);
    }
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
  read(local: MemorySlice, token: Token, options?: TransferOptions): Promise<void> {
    return this.transfer(false, local, token, options);
  }

  /** Writes `local`, or blocks of it, to a lease of the peer's. Once it has resolved, the bytes are there. */
  write(local: MemorySlice, token: Token, options?: TransferOptions): Promise<void> {
    return this.transfer(true, local, token, options);
  }

  /** What is under way, and the state of each rail. */
  stats(): PeerStats {
    const { caller, callee, transfers, lender, rails } = this.session;
    return {
      outgoingCalls: caller.count,
      incomingCalls: callee.count,
      transfers: transfers.all.size,
      leases: lender.loans.size,
      lentBytes: lender.lentBytes,
      rails: rails.stats.map((rail) => ({ ...rail })),
    };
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
    diagnostics.peerConnect.publish({ peer: this, side: session.terms.isClient ? 'client' : 'server' });
    for (const wake of this.#sleepers) wake();
  }

  /**
   * There will be no other session.
   * @internal
   */
  finish(error: Error | undefined, reason = error ?? closedError('peer')): void {
    if (this.closed) return;
    this.#lifetime.abort(reason);
    for (const wake of this.#sleepers) wake();
    void this.session.released.promise.then(() => {
      this.#released.resolve();
      this.emitSoon('close', error);
    });
  }

  /** @internal */
  emitSoon<Name extends keyof PeerEvents>(name: Name, ...values: PeerEvents[Name]): void {
    this.#origin.emitSoon(this as EventEmitter, name, values);
  }

  private check({ backing }: Part, stores: boolean): void {
    backing.check(stores, this.transport === 'tcp');
  }

  private async openLease(memory: MemorySlice, options: LendOptions): Promise<Lease> {
    const part = MemorySlice.partOf('memory', memory);
    const { read, write, timeout } = knownOptions(options, ['read', 'write', 'timeout']);
    const rights = (flag('read', read) ? Right.Read : 0) | (flag('write', write) ? Right.Write : 0);
    if (rights === 0) throw typeError('options', '{ read: true }, { write: true } or both', options);
    if (timeout !== undefined) positiveDuration('timeout', timeout);
    if (part.length === 0) throw new RangeError('Expected the lent memory to be at least 1 byte long, but it is empty');
    const lendNow = (): ReturnType<Session['lender']['lend']> => {
      this.check(part, write === true);
      return this.session.lender.lend(part, rights, timeout);
    };
    return new Lease(await (this.session.ended ? this.whenConnected('Lending', {}, lendNow) : lendNow()));
  }

  private transfer(
    writes: boolean,
    local: MemorySlice,
    token: Token,
    given: TransferOptions | undefined,
  ): Promise<void> {
    try {
      const options = given === undefined ? {} : knownOptions(given, TRANSFER_OPTIONS);
      const plan = new Plan(writes, MemorySlice.partOf('local', local), token, options);
      checkWaitOptions(options);
      this.check(plan.local, !writes);
      const { session } = this;
      if (session.ended) return rejectAsHandled(this.closed ? this.lifetime.reason : leaseEndedError());
      session.rails.noteActivity();
      return session.transfers.start(plan, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private callLater(name: Buffer, encoding: Encoding, body: Buffer, options: WaitOptions): Promise<unknown> {
    const { signal, timeout } = options;
    const began = now();
    return this.whenConnected('The call', options, () => {
      const left = timeout === undefined ? undefined : Math.max(Math.ceil(timeout - (now() - began)), 1);
      return this.session.caller.call(name, encoding, body, { signal, timeout: left });
    });
  }

  /** Runs `action` as soon as there is a new session. */
  private whenConnected<Result>(what: string, options: WaitOptions, action: () => Promise<Result>): Promise<Result> {
    if (this.closed) return rejectAsHandled(this.lifetime.reason);
    const { promise, resolve, reject } = new Deferred<Result>();
    const deadline = new Deadline(options, what, (error) => {
      this.#sleepers.delete(wake);
      reject(error);
    });
    const wake = async (): Promise<void> => {
      this.#sleepers.delete(wake);
      deadline.cancel();
      try {
        this.lifetime.throwIfAborted();
        resolve(await action());
      } catch (error) {
        if (this.session.ended) markHandled(promise);
        reject(error as Error);
      }
    };
    this.#sleepers.add(wake);
    return promise;
  }
}
