import { createHash } from 'node:crypto';
import { EventEmitter } from 'node:events';
import {
  backOff,
  closedError,
  Deferred,
  inspectAs,
  integer,
  knownOptions,
  pause,
  Queue,
  typeError,
} from '../../support';
import {
  CALL_OPTIONS,
  type CallOptions,
  type Destination,
  notRunCopyOf,
  type Outgoing,
  startCall,
  startStream,
} from '../calls';
import { RefusedError } from '../protocol';
import type { Route, Settings } from '../session';
import { ANY_RECEIVER, type Payload } from '../values';
import {
  ADDRESS_OPTIONS,
  CLIENT_OPTIONS,
  type ConnectOptions,
  FIRST_RECONNECT_PAUSE,
  openPeer,
  type RailAddress,
  routeFrom,
} from './connect';
import { settingsFrom } from './options';
import type { Peer } from './peer';
import type { CallArguments, CallName, ItemOf, ItemStream, ResultOf, StreamName, UnknownMethods } from './types';

const MAX_SERVERS = 4096;
/** For so long at most, a key waits for the first dial of its own server. */
const FIRST_DIAL_WAIT = 5000;

/** One of a pool's servers. With `hosts` it has several rails. */
export interface PoolServer extends RailAddress, Pick<ConnectOptions, 'hosts'> {}

/** Options of `connectPool`: those of `connect` that hold for every server. */
export interface PoolOptions extends Omit<ConnectOptions, 'host' | 'hosts' | 'reconnect' | 'timeout' | 'signal'> {
  /** Each is a host, which has the `port` beside it, or an address of its own. */
  servers: readonly (string | PoolServer)[];
}

/** Options of a pool's `call` and `stream`. */
export interface PoolCallOptions extends CallOptions {
  /** Calls with one key go to one server while that is up, from every pool that lists the servers in the same words. */
  key?: string;
}

/** The events of a {@link Pool}. None needs a listener. */
export interface PoolEvents<Remote = UnknownMethods> {
  /** It has connected to a server. */
  peer: [peer: Peer<Remote>];
  /** A dial has failed, and it will try again. The error has the server's `address` and `port`, where those are known. */
  connectError: [error: Error];
}

interface Member {
  readonly route: Route;
  /** What its rank for a key is made from. */
  readonly seed: number;
  /** Its latest, which may be draining or closed. */
  peer: Peer | undefined;
  /** Present while its latest dial was turned away by its `handshake`. */
  refusal: Error | undefined;
  /** Fires once its first dial has an outcome, or has taken too long. Until then it keeps its keys. */
  readonly started: AbortController;
}

const hashOf = (text: string): number => createHash('sha256').update(text).digest().readUInt32BE();

/** Mixes two hashes, so that each server's rank for a key has nothing to do with another's. */
function rankOf(seed: number, keyHash: number): number {
  const mixed = Math.imul(seed ^ keyHash, 0x9e37_79b1);
  return Math.imul(mixed ^ (mixed >>> 15), 0x85eb_ca6b) >>> 0;
}

const isUp = ({ peer }: Member): boolean => peer !== undefined && !peer.session.ended && !peer.session.isDraining;

/** Spreads calls over several servers, from `connectPool`. Its methods never throw: a bad argument rejects. */
export class Pool<Remote = UnknownMethods> extends EventEmitter<PoolEvents<Remote>> {
  readonly #settings: Settings;
  readonly #members: Member[];
  readonly #destination: Destination<PoolCallOptions>;
  /** The calls that wait for a server to be up, and the hash of each call's key. */
  readonly #waiting = new Queue<Outgoing>();
  readonly #keys = new WeakMap<Outgoing, number>();
  /** Also those that are draining. */
  readonly #open = new Set<Peer>();
  readonly #lifetime = new AbortController();
  readonly #dialing: Promise<void>[];
  /** Where the search for the least busy server starts, so that equal ones take turns. */
  #turn = 0;

  static {
    inspectAs(this, (pool) => ({ servers: pool.#members.length, up: pool.peers.length, closed: pool.closed }));
  }

  /** @internal */
  constructor(settings: Settings, routes: Route[]) {
    super();
    this.#settings = settings;
    this.#members = routes.map((route) => {
      const [{ host, port }] = route.targets;
      const seed = hashOf(`${host.toLowerCase()} ${port}`);
      return { route, seed, peer: undefined, refusal: undefined, started: new AbortController() };
    });
    this.#destination = {
      optionNames: [...CALL_OPTIONS, 'key'],
      budget: settings.budget,
      refusesPastBudget: true,
      receiver: ANY_RECEIVER,
      peer: undefined,
      submit: (call, payload, options) => this.#submit(call, payload, options?.key),
    };
    this.#dialing = this.#members.map((member) => this.#keepConnected(member));
  }

  /** The peers that take calls now. */
  get peers(): Peer<Remote>[] {
    return this.#members.filter(isUp).map(({ peer }) => peer as Peer<Remote>);
  }

  /** Whether `close` has been called. */
  get closed(): boolean {
    return this.#lifetime.signal.aborted;
  }

  /** Calls a method of one server, at most once. While no server is up, it waits. */
  call<Name extends CallName<Remote>>(
    name: Name,
    ...rest: CallArguments<Remote[Name], PoolCallOptions>
  ): Promise<ResultOf<Remote[Name]>>;
  call(name: string, argument?: unknown, options?: PoolCallOptions): Promise<unknown> {
    return startCall(this.#destination, name, argument, options);
  }

  /** The same for a method that returns an async iterable. */
  stream<Name extends StreamName<Remote>>(
    name: Name,
    ...rest: CallArguments<Remote[Name], PoolCallOptions>
  ): ItemStream<ItemOf<Remote[Name]>>;
  stream(name: string, argument?: unknown, options?: PoolCallOptions): ItemStream<unknown> {
    return startStream(this.#destination, name, argument, options);
  }

  /** Ends it at once: calls under way reject. It resolves when its peers have closed. */
  async close(): Promise<void> {
    this.#lifetime.abort();
    this.#dispatchWaiting();
    await Promise.all([...[...this.#open].map((peer) => peer.close()), ...this.#dialing]);
  }

  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #submit(call: Outgoing, payload: Payload, key: unknown): void {
    if (key !== undefined && typeof key !== 'string') throw typeError('key', 'a string', key);
    if (key !== undefined) this.#keys.set(call, hashOf(key));
    call.keep(payload);
    call.resend = this.#dispatch;
    this.#dispatch(call);
  }

  readonly #dispatch = (call: Outgoing): void => {
    const member = this.closed ? undefined : this.#choose(this.#keys.get(call));
    if (member !== undefined && isUp(member)) return member.peer?.session.caller.submit(call, call.kept as Payload);
    const allRefuse = this.#members.every(({ refusal }) => refusal !== undefined);
    if (!this.closed && !allRefuse) return this.#waiting.add(call);
    call.resend = undefined;
    call.failWithPeer(notRunCopyOf(this.closed ? closedError('pool') : (this.#members[0].refusal as Error)));
  };

  #dispatchWaiting(): void {
    for (const call of this.#waiting.takeAll()) this.#dispatch(call);
  }

  /** Of the servers that are up: the one that ranks highest for the key, so that one which goes moves only its own keys, or else the least busy. */
  #choose(keyHash: number | undefined): Member | undefined {
    const members = this.#members;
    let best: Member | undefined;
    let bestScore = -Infinity;
    this.#turn = (this.#turn + 1) % members.length;
    for (let step = 0; step < members.length; step++) {
      const member = members[(this.#turn + step) % members.length];
      if (!isUp(member) && (keyHash === undefined || member.started.signal.aborted)) continue;
      const score = keyHash === undefined ? -(member.peer as Peer).session.caller.count : rankOf(member.seed, keyHash);
      if (score <= bestScore) continue;
      best = member;
      bestScore = score;
    }
    return best;
  }

  async #awaitStart({ started }: Member): Promise<void> {
    await pause(FIRST_DIAL_WAIT, started.signal);
    started.abort();
    this.#dispatchWaiting();
  }

  /** A server that drains is dialled again at once, since another worker may have its port. */
  async #keepConnected(member: Member): Promise<void> {
    const { signal } = this.#lifetime;
    void this.#awaitStart(member);
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        await this.#use(member, await openPeer(this.#settings, member.route, false, { signal }));
        failures = 0;
      } catch (error) {
        member.started.abort();
        if (signal.aborted) return;
        member.refusal = error instanceof RefusedError ? error : undefined;
        if (member.refusal !== undefined) this.#dispatchWaiting();
        this.#settings.origin.emitSoon(this as EventEmitter, 'connectError', [error]);
      }
      if (!signal.aborted) await backOff(FIRST_RECONNECT_PAUSE, failures, signal);
    }
  }

  /** Resolves once the peer takes no more calls. */
  async #use(member: Member, peer: Peer): Promise<void> {
    member.started.abort();
    if (this.closed) return peer.close();
    const retired = new Deferred<unknown>();
    member.peer = peer;
    member.refusal = undefined;
    this.#open.add(peer);
    peer.once('draining', () => retired.resolve(undefined)).once('close', retired.resolve);
    void peer.session.released.promise.then(() => this.#open.delete(peer));
    this.#settings.origin.emitSoon(this as EventEmitter, 'peer', [peer]);
    this.#dispatchWaiting();
    if (isUp(member)) await retired.promise;
  }
}

/** Makes a pool, which dials its servers in the background. `Remote` is the type of their `methods`. */
export function connectPool<Remote = UnknownMethods>(options: PoolOptions): Pool<Remote> {
  const { servers, ...common } = knownOptions(options, [...CLIENT_OPTIONS, 'servers']);
  if (!Array.isArray(servers)) throw typeError('servers', 'an array', servers);
  integer('the length of servers', servers.length, 1, MAX_SERVERS);
  const routes = Array.from(servers, (server: string | PoolServer) => {
    const own = typeof server === 'string' ? { host: server } : knownOptions(server, [...ADDRESS_OPTIONS, 'hosts']);
    return routeFrom({ ...common, ...own });
  });
  return new Pool(settingsFrom(common), routes);
}
