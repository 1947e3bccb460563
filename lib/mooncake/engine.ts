import { EventEmitter } from 'node:events';
import { keptDevice } from '../cm';
import { Domain, type DomainKind, MemorySlice, Right } from '../memory';
import {
  allOf,
  checkWaitOptions,
  closedError,
  flag,
  inspectAs,
  knownOptions,
  Origin,
  RdmaError,
  typeError,
  WAIT_OPTIONS,
  type WaitOptions,
  withDeadline,
} from '../support';
import type { OwnCard } from '../transport';
import { cardsFor, describeCard } from './cards';
import { Dialer, type Segment, Targets } from './initiator';
import { type EngineOptions, type Settings, settingsFrom } from './options';
import { type Caller, type Exposed, Exposures, Listener, type ListenerOwner, Peers } from './responder';
import {
  decodeHandshake,
  encodeDescriptor,
  encodeHandshake,
  type Fields,
  type Message,
  nameOf,
  placeFrom,
  textIn,
} from './wire';

/** What a peer has sent with `notify`. */
export interface Notification {
  /** The name that it gave, which may be anything. */
  readonly name: string;
  /** Its text. */
  readonly message: string;
  /** The IP address that it came from. */
  readonly remoteAddress: string;
}

/** The events of an {@link Engine}. None needs a listener. */
export interface EngineEvents {
  /** A peer has sent a notification. */
  notify: [notification: Notification];
  /** A peer's request has failed, and the engine carries on. */
  handshakeError: [error: Error, remoteAddress: string];
}

/** Options of `expose`. One right at least must be given. */
export interface ExposeOptions {
  /** Lets peers read it. */
  read?: boolean;
  /** Lets peers write it. */
  write?: boolean;
}

/** An engine's `stats()`. */
export interface EngineStats {
  /** How many connections peers have to it, one for each pair of cards. */
  peers: number;
  /** How many of its segments are open. */
  segments: number;
  /** How many bytes it has exposed. */
  exposedBytes: number;
}

/** One party to Mooncake's protocol, from `createEngine`. It both reaches other engines' memory, and exposes its own. */
export class Engine extends EventEmitter<EngineEvents> {
  #name = '';
  readonly #settings: Settings;
  readonly #cards: OwnCard[];
  readonly #origin = new Origin();
  readonly #lifetime = new AbortController();
  /** All that it must give back. */
  readonly #domains: Domain[] = [];
  readonly #listeners: Listener[] = [];
  #peers: Peers | undefined = undefined;
  #exposures: Exposures | undefined = undefined;
  #targets: Targets | undefined = undefined;
  #closing: Promise<void> | undefined = undefined;

  static {
    inspectAs(this, (engine) => ({ name: engine.name, ...engine.stats(), closed: engine.closed }));
  }

  private constructor(settings: Settings) {
    super();
    this.#settings = settings;
    this.#cards = cardsFor(settings.host, settings.devices, settings.mtuBytes);
  }

  /** @internal */
  static async create(options: EngineOptions): Promise<Engine> {
    const engine = new Engine(settingsFrom(options));
    try {
      await engine.#start();
      return engine;
    } catch (error) {
      await engine.close();
      throw error;
    }
  }

  /** `host:port`, which is what peers open. */
  get name(): string {
    return this.#name;
  }

  /** Whether `close` has been called. */
  get closed(): boolean {
    return this.#lifetime.signal.aborted;
  }

  /** Connects to the engine at `host:port`, and resolves once one pair of cards has answered. */
  async open(name: string, options: WaitOptions = {}): Promise<Segment> {
    const place = placeFrom('name', name);
    const limit = knownOptions(options, WAIT_OPTIONS);
    checkWaitOptions(limit);
    const open = (signal: AbortSignal): Promise<Segment> => (this.#targets as Targets).open(place, signal);
    return withDeadline(limit, `Opening ${nameOf(place)}`, open, this.#lifetime.signal);
  }

  /** Lets every caller that is admitted reach the memory, with these rights. It is pinned once for each card. */
  async expose(memory: MemorySlice, options: ExposeOptions): Promise<Exposed> {
    const part = MemorySlice.partOf('memory', memory);
    const { read, write } = knownOptions(options, ['read', 'write']);
    const rights = (flag('read', read) ? Right.Read : 0) | (flag('write', write) ? Right.Write : 0);
    if (rights === 0) throw typeError('options', '{ read: true }, { write: true } or both', options);
    if (part.length === 0)
      throw new RangeError('Expected the exposed memory to be at least 1 byte long, but it is empty');
    this.#lifetime.signal.throwIfAborted();
    part.backing.check(write === true, false);
    return (this.#exposures as Exposures).add(part, rights);
  }

  /** What it holds. */
  stats(): EngineStats {
    const exposures = [...(this.#exposures?.all ?? [])];
    return {
      peers: this.#peers?.count ?? 0,
      segments: this.#targets?.segments.size ?? 0,
      exposedBytes: exposures.reduce((sum, { part }) => sum + part.length, 0),
    };
  }

  /** Stops listening, drops its peers, and closes its segments and all that is exposed. It resolves once no device can reach that memory. */
  close(): Promise<void> {
    this.#closing ??= this.#end();
    return this.#closing;
  }

  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /**
   * Mooncake would send its own transfers over the queue pairs that this side has asked for, where nothing is exposed. So
   * this side asks under a second name. That needs a port too, since older engines call back for the descriptor.
   */
  async #start(): Promise<void> {
    const [settings, cards] = [this.#settings, this.#cards];
    const exposing = this.#domainsOf('own');
    const peers = new Peers(cards, exposing, settings);
    this.#peers = peers;
    this.#exposures = new Exposures(exposing, () => void this.close());
    const secondName: string = await this.#listen(0, async ({ kind }) =>
      kind === 'descriptor' ? encodeDescriptor(secondName, cards.map(describeCard), []) : undefined,
    );
    this.#targets = new Targets(new Dialer(secondName, cards, this.#domainsOf('posting'), settings));
    this.#name = await this.#listen(settings.port, (...request) => this.#answer(...request));
  }

  #domainsOf(kind: DomainKind): Domain[] {
    return this.#cards.map(({ deviceKey }) => {
      const domain = Domain.on(keptDevice(deviceKey), kind);
      this.#domains.push(domain);
      return domain;
    });
  }

  /** Gives the name. */
  async #listen(port: number, answer: ListenerOwner['answer']): Promise<string> {
    const { host, handshakeTimeout, isBlocked, admit = () => true } = this.#settings;
    const listener = new Listener({
      origin: this.#origin,
      handshakeTimeout,
      isBlocked,
      async answer(request, caller, signal) {
        const isAdmitted = (await admit(caller)) === true;
        return isAdmitted && !signal.aborted ? answer(request, caller, signal) : undefined;
      },
      onError: (error, address) => this.closed || this.#emitSoon('handshakeError', error, address),
    });
    this.#listeners.push(listener);
    return nameOf({ host, port: await listener.listen(host, port) });
  }

  async #answer({ kind, fields }: Message, { remoteAddress }: Caller, signal: AbortSignal): Promise<string> {
    if (kind === 'descriptor')
      return encodeDescriptor(this.#name, this.#cards.map(describeCard), (this.#exposures as Exposures).entries);
    if (kind === 'probe') return JSON.stringify({ status: 'success' });
    if (kind === 'connect') return JSON.stringify(await this.#connect(fields, remoteAddress, signal));
    const notification = { name: textIn('name', fields.name), message: textIn('notify_msg', fields.notify_msg) };
    this.#emitSoon('notify', { ...notification, remoteAddress });
    return JSON.stringify({ name: '', notify_msg: 'success' });
  }

  async #connect(fields: Fields, remoteAddress: string, signal: AbortSignal): Promise<Fields> {
    // This only says that the caller has connected the queue pairs of an earlier answer.
    if (fields.ready_ack === true) return encodeHandshake({});
    try {
      const connect = (either: AbortSignal): ReturnType<Peers['connect']> =>
        (this.#peers as Peers).connect(decodeHandshake(fields), remoteAddress, either);
      return encodeHandshake(await withDeadline({ signal }, 'Connecting', connect, this.#lifetime.signal));
    } catch (error) {
      if (!signal.aborted && !this.closed) this.#emitSoon('handshakeError', error as Error, remoteAddress);
      const isForCaller = error instanceof RdmaError && error.address === undefined;
      return encodeHandshake({ refusal: isForCaller ? error.message : 'The engine could not connect.' });
    }
  }

  async #end(): Promise<void> {
    this.#lifetime.abort(closedError('engine'));
    for (const listener of this.#listeners) listener.close();
    this.#peers?.close();
    const segments = [...(this.#targets?.segments ?? [])].map((segment) => segment.close());
    await allOf([...segments, this.#exposures?.close() ?? Promise.resolve()]);
    await allOf(this.#domains.map((domain) => domain.leave()));
  }

  #emitSoon<Name extends keyof EngineEvents>(name: Name, ...values: EngineEvents[Name]): void {
    this.#origin.emitSoon(this as EventEmitter, name, values);
  }
}

/** Starts an engine, which listens on `host`. It exposes nothing until it is asked to. */
export function createEngine(options: EngineOptions): Promise<Engine> {
  return Engine.create(options);
}
